"""Positions in the MongoDB collection `cdc_engine.offsets`."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pymongo
from pymongo.collection import Collection
from pymongo.errors import DuplicateKeyError, NotPrimaryError, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from cdc_engine.errors import (
    CDCError,
    ConfigurationError,
    OffsetStoreError,
    OffsetStoreUnavailable,
    SourceUnavailable,
)
from cdc_engine.offsets.base import STORE_TIMEOUT, Record, SharedStore
from cdc_engine.sources.mongodb.transport import Address, Client, Password, grant, is_forbidden
from cdc_engine.tables import OWN_NAMESPACE

_ELSEWHERE = 'keep the position elsewhere, as with offsets="sqlite:///offsets.db"'


class MongoDBStore(SharedStore):
    """Writes count once a majority has them on disk, so no election takes one back."""

    def __init__(
        self,
        url: str,
        *,
        password: Password = None,
        client_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._address = Address(url, password, client_options)
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._worked = False

    def __repr__(self) -> str:
        return f"MongoDBStore({str(self._address)!r})"

    def read(self, key: str) -> Record | None:
        with self._offsets() as offsets:
            found = offsets.find_one({"_id": key})
        if found is None:
            return None
        state, version = found.get("state"), found.get("version")
        if not isinstance(state, bytes) or not isinstance(version, str):
            raise OffsetStoreError(
                f"The document {key!r} in {OWN_NAMESPACE}.offsets is damaged. Restore it, or "
                "delete it to start over."
            )
        return Record(state, version)

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        document = {"_id": key, "version": record.version, "state": record.value}
        with self._offsets() as offsets:
            if expected is not None:
                stored = {"_id": key, "version": expected}
                return offsets.replace_one(stored, document).matched_count == 1
            try:
                offsets.insert_one(document)
            except DuplicateKeyError:
                return False
            return True

    def delete(self, key: str) -> None:
        with self._offsets() as offsets:
            offsets.delete_one({"_id": key})

    def close(self) -> None:
        with self._lock:
            client, self._client, self._worked = self._client, None, False
        if client is not None:
            with pymongo.timeout(1):
                client.close()

    @contextmanager
    def _offsets(self) -> Iterator[Collection[dict[str, Any]]]:
        try:
            with self._lock:
                client = self._client = self._client or self._address.client()
            try:
                with pymongo.timeout(STORE_TIMEOUT):
                    yield client[OWN_NAMESPACE].get_collection(
                        "offsets",
                        read_preference=pymongo.ReadPreference.PRIMARY,
                        read_concern=ReadConcern("majority"),
                        write_concern=pymongo.WriteConcern("majority", j=True),
                    )
                self._worked = True
            except PyMongoError as error:
                explained = self._explain(error, client)
                if isinstance(error, OperationFailure):
                    self.close()  # The next client asks for the password again.
                raise explained from None
        except SourceUnavailable as error:
            raise OffsetStoreUnavailable(f"The offset store at {error}") from None

    def _explain(self, error: PyMongoError, client: Client) -> CDCError:
        if is_forbidden(error):
            fix = grant("readWrite", OWN_NAMESPACE, client)
            return ConfigurationError(
                f"This user may not keep positions in the database {OWN_NAMESPACE} of "
                f"{self._address}. Run {fix}, or {_ELSEWHERE}."
            )
        if isinstance(error, NotPrimaryError) and client.options.direct_connection:
            servers = client.topology_description.server_descriptions().values()
            if any(server.primary not in (None, server.me) for server in servers):
                return ConfigurationError(
                    f"{self._address} is a secondary, which cannot store positions. Remove "
                    f"directConnection from the URL, or {_ELSEWHERE}."
                )
        return self._address.explain(error, self._worked)

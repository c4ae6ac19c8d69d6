"""MongoDB's options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.mongodb import positions
from cdc_engine.sources.mongodb.reader import MongoDBReader
from cdc_engine.sources.mongodb.transport import Address, Link, Password


class MongoDBSource(Source):
    """A replica set or sharded cluster.

    `password` replaces the URL's, and may be a function, which is called on every reconnect.
    `pre_images` and `post_images` say whether to use the images that collections store.
    `catch_up_timeout` is how many seconds the server may search for the next change or document.
    `allow_split_transactions` accepts that a transaction across shards can come in parts.
    `client_options` go to `pymongo.MongoClient`.
    """

    kind = "mongodb"

    def __init__(
        self,
        url: str,
        *,
        password: Password = None,
        pre_images: bool = True,
        post_images: bool = True,
        catch_up_timeout: float = 3600,
        allow_split_transactions: bool = False,
        client_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not catch_up_timeout >= 1:
            raise ConfigurationError("catch_up_timeout is a number of seconds, at least 1.")
        self._address = Address(url, password, client_options)
        self._store_options = (url, password, client_options)
        self._timeout = catch_up_timeout
        self._allow_splits = allow_split_transactions
        wanted = {"fullDocumentBeforeChange": pre_images, "fullDocument": post_images}
        self._images = {option: "whenAvailable" for option, on in wanted.items() if on}

    def __repr__(self) -> str:
        return f"MongoDBSource({str(self._address)!r})"

    def connect(self, context: Context) -> Reader:
        link = Link(self._address, self._timeout, context.stopping)
        try:
            return MongoDBReader(link, context, self._images, self._allow_splits)
        except BaseException:
            link.close()
            raise

    def default_store(self) -> OffsetStore:
        from cdc_engine.offsets.mongodb import MongoDBStore  # It imports this package.

        url, password, client_options = self._store_options
        return MongoDBStore(url, password=password, client_options=client_options)

    def describe_position(self, position: Json) -> str:
        return positions.describe(position)

"""MongoDB as a target. Documents are copied as bytes, so every BSON type stays what it is.

The position is stored after the writes, not with them. Each write replaces or deletes a whole
document, so making it again after a crash does no harm.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Final

import bson
from bson import ObjectId, json_util
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteOne, ReadPreference, ReplaceOne, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, ConfigurationError, OperationFailure, PyMongoError

from cdc_engine.commits import Op
from cdc_engine.errors import OffsetStoreUnavailable, SourceUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.offsets.mongodb import MongoDBStore
from cdc_engine.sinks.replication.comparison import Comparison, Fingerprint, compare
from cdc_engine.sinks.replication.peers import Peer
from cdc_engine.sinks.replication.replica import Job, Replica, TargetError, digest
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mongodb.transport import Address, Client, is_forbidden
from cdc_engine.tables import OWN_NAMESPACE, TableName

_RAW: Final = rows.OPTIONS.with_options(document_class=RawBSONDocument)
# Not its validator, which documents that are older than it need not satisfy.
_COPIED_OPTIONS: Final = ("capped", "size", "max", "collation", "changeStreamPreAndPostImages")
_DUPLICATE: Final = 11000
_SWEPT_AT_ONCE: Final = 1000

Documents = Collection[Any]


class MongoDBPeer(Peer):
    def __init__(self, address: Address) -> None:
        self.address = address

    @contextmanager
    def connect(self) -> Iterator[Client]:
        try:
            with self.address.client() as client:
                yield client
        except PyMongoError as error:
            raise self.address.explain(error) from None

    def database(self) -> str | None:
        with self.address.client(connect=False) as client:
            try:
                name = client.get_default_database().name
            except ConfigurationError:
                return None
        return None if name == "admin" else name

    def _identify(self) -> str:
        with self.connect() as client:
            hosts = client.admin.command("hello").get("hosts") or map(str, client.nodes)
        return f"{','.join(sorted(hosts))}/{self.database()}"

    def stored(self, namespace: str, key: str) -> bytes | None:
        with self.connect() as client:
            try:
                found = client[OWN_NAMESPACE].offsets.find_one({"_id": key})
            except PyMongoError as error:
                if not is_forbidden(error):
                    raise
                return None
        return found["state"] if found else None

    def definition(self, table: TableName) -> tuple[dict[str, Any], list[Any]]:
        """The collection's options, and its indexes."""
        with self.connect() as client:
            collection = client[table.namespace][table.name]
            options = {k: v for k, v in collection.options().items() if k in _COPIED_OPTIONS}
            return options, _indexes(collection)


class _Store(MongoDBStore):
    """Its client serves the writes too, and closes with the engine."""

    def client(self) -> Client:
        with self._lock:
            self._client = self._client or self._address.client()
            return self._client


class MongoDBReplica(Replica):
    store: _Store

    def __init__(self, url: str, job: Job) -> None:
        assert isinstance(job.peer, MongoDBPeer)
        self._source = job.peer
        self._target = MongoDBPeer(Address(url, None, None))
        self._names: dict[TableName, TableName] = {}
        self._sweeping: dict[TableName, bool] = {}
        super().__init__(job, _Store(url), self._target)

    def check(self, tables: list[TableName]) -> None:
        for table in tables:
            with self._explained(table):
                if _has_documents(self._collection(table)):
                    self.check_claim(self.store, table, self._name_for(table), True)

    def forget(self) -> None:
        self._sweeping.clear()

    def write(self, events: list[ChangeEvent]) -> None:
        by_table: dict[TableName, list[ChangeEvent]] = defaultdict(list)
        for event in events:
            by_table[event.shape.name].append(event)
        for table, changes in by_table.items():
            with self._explained(table):
                if table not in self._sweeping:
                    self._open(table, False)
                self._write_collection(table, changes)

    def begin_snapshot(self, table: TableName) -> None:
        with self._explained(table):
            collection, stale = self._collection(table), self._stale(table)
            has_rows = _has_documents(collection)
            self._open(table, has_rows)
            if has_rows:
                output = {"db": stale.database.name, "coll": stale.name}
                collection.aggregate([{"$project": {"_id": 1}}, {"$out": output}])
                self._sweeping[table] = True

    def end_snapshot(self, table: TableName) -> None:
        with self._explained(table):
            stale = self._stale(table)
            ids = (_id_of(document.raw) for document in stale.find())
            while some := list(itertools.islice(ids, _SWEPT_AT_ONCE)):
                _delete(self._collection(table), some)
            stale.drop()
            self._sweeping.pop(table, None)

    def caught_up(self, tables: Callable[[], list[TableName]]) -> None:
        """The stream does not show new indexes."""
        with self._target.connect() as client:
            for table in tables():
                with self._explained(table):
                    self._copy_definition(table, self._collection(table, client))

    def compare(self, table: TableName, chunks: Iterable[list[ChangeEvent]]) -> Comparison:
        with self._target.connect() as client:
            collection = self._collection(table, client)
            source = (_fingerprint(_document(event)) for events in chunks for event in events)
            result = compare(table, source, (_fingerprint(d.raw) for d in collection.find()))
            lacking = _lacking(self._source.definition(table)[1], collection)
        return replace(result, absent=tuple(f"the index {index['name']}" for index in lacking))

    def _open(self, table: TableName, replaces_rows: bool) -> None:
        self.claim(self.store, table, self._name_for(table), replaces_rows)
        self._copy_definition(table, self._collection(table))
        self._sweeping[table] = _has_documents(self._stale(table))

    def _copy_definition(self, table: TableName, collection: Documents) -> None:
        options, indexes = self._source.definition(table)
        database = collection.database.with_options(rows.OPTIONS)
        if not database.list_collection_names(filter={"name": collection.name}):
            database.create_collection(collection.name, check_exists=False, **options)
        if lacking := _lacking(indexes, collection):
            database.command("createIndexes", collection.name, indexes=lacking)

    def _write_collection(self, table: TableName, events: list[ChangeEvent]) -> None:
        collection = self._collection(table)
        latest: dict[rows.Value, bytes | None] = {}
        for event in events:
            if event.op is Op.TRUNCATE:
                latest.clear()
                collection.delete_many({})
            elif event.after is not None:
                document = _document(event)
                latest[_id_of(document)] = document
            elif event.op is Op.DELETE:  # An update with no document is followed by its delete.
                latest[_deleted_id(event)] = None
        documents = {id: document for id, document in latest.items() if document}
        _delete(collection, [id for id in latest if id not in documents])
        if _replace(collection, documents):
            # They may have traded the values of a unique index, which no order of writes can.
            _delete(collection, list(documents))
            while collisions := _replace(collection, documents):
                self._evict(table, collection, collisions)
        if self._sweeping[table]:
            _delete(self._stale(table), list(documents))

    def _evict(self, table: TableName, collection: Documents, collisions: list[Any]) -> None:
        """Where the source has that unique index too, the other document is of another moment."""
        unique = [list(i["key"]) for i in self._source.definition(table)[1] if i.get("unique")]
        ids = []
        for collision in collisions:
            wanted = {path: {"$eq": v} for path, v in collision.get("keyValue", {}).items()}
            others = list(collection.find(wanted, {"_id": 1})) if list(wanted) in unique else []
            if not others or self.job.transforms:
                raise TargetError(
                    f"The target refuses a change to {table}: {collision['errmsg']}. Drop that "
                    "index there and in the source, or fix the document, and start again."
                )
            ids += [other.raw for other in others]
        values = [rows.load(raw)["_id"] for raw in ids]
        storable = all(type(value) in (ObjectId, str, int) for value in values)
        self.job.read_again(table, {"_id": values} if storable else None)
        _delete(collection, list(map(_id_of, ids)))

    def _name_for(self, table: TableName) -> TableName:
        if table not in self._names:
            home = self._target.database() if table.namespace == self._source.database() else None
            self._names[table] = TableName(home or table.namespace, table.name)
        return self._names[table]

    def _collection(self, table: TableName, client: Client | None = None) -> Documents:
        return _documents(client or self.store.client(), self._name_for(table))

    def _stale(self, table: TableName) -> Documents:
        name = f"stale_{digest(self.job.name, *self._name_for(table))}"
        return _documents(self.store.client(), TableName(OWN_NAMESPACE, name))

    @contextmanager
    def _explained(self, table: TableName) -> Iterator[None]:
        try:
            yield
        except PyMongoError as error:
            failure = self._target.address.explain(error)
            if isinstance(failure, SourceUnavailable):
                raise OffsetStoreUnavailable(f"The target at {failure}") from None
            raise TargetError(f"The target refuses a change to {table}: {failure}") from None


def _documents(client: Client, name: TableName) -> Documents:
    concern = WriteConcern("majority", j=True)
    database = client.get_database(name.namespace, _RAW, ReadPreference.PRIMARY, concern)
    return database[name.name]


def _has_documents(collection: Documents) -> bool:
    return collection.find_one({}, {"_id": 1}) is not None


def _indexes(collection: Documents) -> list[Any]:
    found = map(dict, collection.list_indexes())
    return [index for index in found if list(index["key"]) != ["_id"] or index["key"]["_id"] != 1]


def _lacking(indexes: list[Any], collection: Documents) -> list[Any]:
    names = {index["name"] for index in _indexes(collection)}
    # An index with no collation would otherwise take the collection's.
    return [
        index if "textIndexVersion" in index else {"collation": {"locale": "simple"}} | index
        for index in indexes
        if index["name"] not in names
    ]


def _document(event: ChangeEvent) -> bytes:
    if not event.transformed:
        return bytes(
            event.detail.document or rows.element_at(event.detail.change, "fullDocument")[1]
        )
    if "_id" not in (event.after or {}):
        raise TargetError(f"A transform removed _id from {event.shape.name}. Keep it, or hash it.")
    return bson.encode(event.after or {}, codec_options=rows.OPTIONS)


def _id_of(document: bytes | memoryview) -> rows.Value:
    return rows.element_at(bytes(document), "_id")


def _deleted_id(event: ChangeEvent) -> rows.Value:
    if event.transformed:
        return _id_of(bson.encode(event.key, codec_options=rows.OPTIONS))
    id: rows.Value = event.detail.id_value()
    return id


def _fingerprint(document: bytes | memoryview) -> Fingerprint:
    id = rows.load(rows.pack({"_id": _id_of(document)}))["_id"]
    return json_util.dumps(id), bytes(document)


def _delete(collection: Documents, ids: Sequence[rows.Value]) -> None:
    if ids:
        _send(collection, [DeleteOne({"_id": rows.operator("$eq", id)}) for id in ids])


def _replace(collection: Documents, documents: dict[rows.Value, bytes]) -> list[Any]:
    writes: list[Any] = [
        ReplaceOne({"_id": rows.operator("$eq", id)}, RawBSONDocument(document, _RAW), upsert=True)
        for id, document in documents.items()
    ]
    return _send(collection, writes) if writes else []


def _send(collection: Documents, writes: Sequence[Any]) -> list[Any]:
    """Returns the errors of the writes that a unique index refused."""
    try:
        collection.bulk_write(writes, ordered=False)
    except BulkWriteError as error:
        failed = list(error.details["writeErrors"])
        if error.details["writeConcernErrors"] or not failed:
            raise OffsetStoreUnavailable("The target did not confirm a write.") from None
        if other := next((each for each in failed if each["code"] != _DUPLICATE), None):
            raise OperationFailure(
                other["errmsg"], other["code"], {"code": other["code"]}
            ) from None
        return failed
    return []

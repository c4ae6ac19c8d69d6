"""pgoutput, protocol 1, in text mode: bytes in, events out.

Each row message takes three ordinals whatever becomes of it, so that ordinals are the same on every
redelivery: one for a delete, one for a row that shares the deleted key, and one for the new row.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from cdc_engine.commits import Json, Op
from cdc_engine.errors import DecodeError
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message
from cdc_engine.sources.base import Batch
from cdc_engine.sources.postgres.commit import Origin, PostgresCommit
from cdc_engine.sources.postgres.rows import Layout
from cdc_engine.values import UNAVAILABLE

POSTGRES_EPOCH_US: Final = 946_684_800_000_000

_CREATE: Final = Op.CREATE
_UPDATE: Final = Op.UPDATE
_DELETE: Final = Op.DELETE
_BODY: Final = 25  # Behind the XLogData header.
_ROW_HEAD: Final[Any] = struct.Struct("!xQ16xxI").unpack_from
_BEGIN: Final[Any] = struct.Struct("!17xqxQqI").unpack_from
_COMMIT: Final[Any] = struct.Struct("!35xQ").unpack_from
_BEHIND_US: Final = 20_000
_LATEST_US: Final = 2**63 // 1000  # Events also give their time in 64 bits of nanoseconds.
_LARGE_TRANSACTION: Final = 300

# Message types, as numbers because that is what indexing bytes gives.
_XLOG_DATA: Final = 119  # w
_INSERT_TAG: Final = 73  # I
_UPDATE_TAG: Final = 85  # U
_DELETE_TAG: Final = 68  # D
_BEGIN_TAG: Final = 66  # B
_COMMIT_TAG: Final = 67  # C
_NEW_ROW: Final = 78  # N
_WHOLE_OLD_ROW: Final = 79  # O
_TEXT: Final = 116  # t
_NULL: Final = 110  # n
_UNCHANGED: Final = 117  # u


class Attribute(NamedTuple):
    name: str
    type_oid: int
    typmod: int
    is_identity: bool


class Relation(NamedTuple):
    oid: int
    namespace: str
    name: str
    identity: str
    attributes: tuple[Attribute, ...]


class Incomplete(NamedTuple):
    """An event whose `refetched` columns must be read from the table."""

    event: ChangeEvent
    layout: Layout
    is_guess: bool
    """It stands for a row that may not exist at all."""


class Decoder:
    def __init__(
        self,
        origin: Origin,
        position: Json,
        describe: Callable[[Relation], Layout | None],
        messages: bool,
    ) -> None:
        self.lsn: int = position["lsn"]
        self.reply_requested = False
        self.in_backlog = False
        self.size = 0
        self.incomplete: list[Incomplete] = []
        self.xids: list[int] = []
        self.base_types: dict[int, str] = {}
        self._origin = origin
        self._describe = describe
        self._wants_messages = messages
        self._layouts: dict[int, Layout | None] = {}
        self._items: list[Any] = []
        self._commit: Any = None
        self._ordinal = 0
        self._done = 0  # The open transaction's ordinals up to here were handled before.
        self._resumed_final: int = position.get("open", (0, 0))[0]
        self._resumed_done: int = position.get("open", (0, 0))[1]
        self._at = 0
        self._texts: dict[str, bytes] | None = None
        self._has_unchanged = False

    def feed(self, messages: list[bytes]) -> None:
        try:
            for data in messages:
                if data[0] != _XLOG_DATA:
                    self._keepalive(data)
                    continue
                tag = data[_BODY]
                if tag in (_INSERT_TAG, _UPDATE_TAG, _DELETE_TAG):
                    self._row_message(data, tag)
                elif tag == _BEGIN_TAG:
                    self._begin(data)
                elif tag == _COMMIT_TAG:
                    self._note_visibility_needed()
                    self._commit = None
                    self.lsn = max(self.lsn, _COMMIT(data)[0])
                else:
                    self._rare_message(data, chr(tag))
        except (struct.error, IndexError, KeyError, ValueError) as error:
            raise DecodeError(
                f"A malformed pgoutput message follows LSN {self.lsn}: {type(error).__name__}."
            ) from None

    def is_in_transaction(self) -> bool:
        return self._commit is not None

    def has_items(self) -> bool:
        return bool(self._items)

    def take(self) -> Batch:
        """All that was decoded since the last call. `xids` and `incomplete` go with it."""
        self._note_visibility_needed()
        commit = self._commit
        if commit is not None:
            position = commit.position_after(max(self._ordinal, self._done))
        elif self.lsn <= self._resumed_final:
            position = self._origin.position(self.lsn, self._resumed_final, self._resumed_done)
        else:
            position = self._origin.position(self.lsn)
        batch = Batch(self._items, position, self.size, commit is not None or "open" in position)
        self._items, self.size = [], 0
        return batch

    def _note_visibility_needed(self) -> None:
        if self._items and self._items[-1].commit is self._commit:
            self.xids.append(self._commit.xid)

    def _keepalive(self, data: bytes) -> None:
        kind, lsn, _, reply = struct.unpack("!cQq?", data)
        if kind != b"k":
            raise ValueError("unknown message")
        self.reply_requested = self.reply_requested or reply
        self.in_backlog = False
        if self._commit is None:
            self.lsn = max(self.lsn, lsn)

    def _begin(self, data: bytes) -> None:
        sent, final_lsn, committed, xid = _BEGIN(data)
        at_us = committed + POSTGRES_EPOCH_US
        if abs(at_us) > _LATEST_US:
            raise ValueError("a commit time out of range")
        self._commit = PostgresCommit(self._origin, self.lsn, final_lsn, xid, at_us)
        self._ordinal = 0
        self._done = self._resumed_done if final_lsn == self._resumed_final else 0
        self.in_backlog = sent - committed > _BEHIND_US

    def _row_message(self, data: bytes, tag: int) -> None:
        lsn, oid = _ROW_HEAD(data)
        if self._commit is None:
            raise ValueError("a row outside a transaction")
        layout = self._layouts[oid]
        self._ordinal += 3
        if self._ordinal == _LARGE_TRANSACTION:
            self.in_backlog = True
        if layout is None or self._ordinal <= self._done:
            return
        size = layout.row_bytes + len(data) * layout.text_weight
        self._at = _BODY + 5
        before: dict[str, Any] | None = None
        old_texts: dict[str, bytes] | None = None
        kind = data[self._at]
        if kind != _NEW_ROW:
            before = self._tuple(data, layout)
            old_texts = self._texts
            size += layout.row_bytes
            if kind != _WHOLE_OLD_ROW or not layout.whole_old_rows:
                before = _only(before, layout.identity)
            if tag == _DELETE_TAG:
                self._delete(before, old_texts, layout, lsn, size)
                return
        after = self._tuple(data, layout)
        op = _CREATE if tag == _INSERT_TAG else _UPDATE
        event = ChangeEvent(op, before, after, layout.table, self._commit, self._ordinal, lsn, size)
        if layout.keeps_text:
            event.exact_before, event.exact_after = old_texts, self._texts
        if self._has_unchanged:
            _fill_from_old_row(event, after, layout)
        if before is not None and _has_new_key(before, after, layout):
            self._delete(before, old_texts, layout, lsn, size)
            event.op, event.before, event.exact_before = _CREATE, None, None
        if self._has_unchanged and event.refetched:
            self.incomplete.append(Incomplete(event, layout, False))
        self._items.append(event)
        self.size += size

    def _tuple(self, data: bytes, layout: Layout) -> dict[str, Any]:
        names, loaders = layout.names, layout.loaders
        at = self._at + 3
        if data[at - 2] * 256 + data[at - 1] != len(names):
            raise ValueError("wrong column count")
        row = layout.nulls.copy()
        texts: dict[str, bytes] | None = {} if layout.keeps_text else None
        self._has_unchanged = False
        index = 0
        for name in names:
            kind = data[at]
            if kind == _TEXT:
                start = at + 5
                if data[at + 3] or data[at + 2] or data[at + 1]:
                    at = start + int.from_bytes(data[at + 1 : start], "big")
                else:
                    at = start + data[at + 4]
                try:
                    row[name] = loaders[index](data[start:at])
                except Exception:
                    row[name] = layout.load(index, data[start:at])
                if texts is not None and layout.kept[index]:
                    texts[name] = data[start:at]
            elif kind == _NULL:
                at += 1
            elif kind == _UNCHANGED:
                row[name] = UNAVAILABLE
                self._has_unchanged = True
                at += 1
            else:
                raise ValueError("unknown column kind")
            index += 1  # noqa: SIM113 (faster than enumerate when not compiled)
        if at > len(data):
            raise ValueError("truncated")
        self._at = at
        self._texts = texts
        return row

    def _delete(
        self,
        before: dict[str, Any],
        texts: dict[str, bytes] | None,
        layout: Layout,
        lsn: int,
        size: int,
    ) -> None:
        ordinal = self._ordinal - 2
        event = ChangeEvent(_DELETE, before, None, layout.table, self._commit, ordinal, lsn, size)
        event.exact_before = texts
        if ordinal > self._done:
            self._items.append(event)
            self.size += size
        if layout.deferrable and ordinal + 1 > self._done:
            # Two rows can share a deferrable key for a while, and this delete would take the other
            # out of a keyed copy too. If one is there, an update that changes nothing restores it.
            row = {n: before[n] if n in layout.key else UNAVAILABLE for n in layout.names}
            twin = event.replace(op=_UPDATE, after=row, exact_after=dict(texts or {}))
            twin.ordinal, twin.refetched = ordinal + 1, tuple(layout.names)
            self._items.append(twin)
            self.incomplete.append(Incomplete(twin, layout, True))

    def _rare_message(self, data: bytes, tag: str) -> None:
        self._at = _BODY + 1
        if tag == "R":
            relation = self._relation(data)
            self._layouts[relation.oid] = self._describe(relation)
        elif tag == "T":
            self._truncate(data)
        elif tag == "M":
            self._message(data)
        elif tag == "O" and self._commit is not None:
            self._commit.replayed_lsn = self._unpack("!Q", data)[0]
            self._commit.replayed_from = self._string(data)
        elif tag == "Y":
            oid = self._unpack("!I", data)[0]
            namespace, name = self._string(data), self._string(data)
            self.base_types[oid] = "" if namespace else name
        else:
            raise ValueError("unknown message")

    def _relation(self, data: bytes) -> Relation:
        oid = self._unpack("!I", data)[0]
        namespace, table = self._string(data) or "pg_catalog", self._string(data)
        identity, count = self._unpack("!cH", data)
        attributes = []
        for _ in range(count):
            flags, name = self._unpack("!B", data)[0], self._string(data)
            type_oid, typmod = self._unpack("!Ii", data)
            attributes.append(Attribute(name, type_oid, typmod, bool(flags & 1)))
        return Relation(oid, namespace, table, identity.decode(), tuple(attributes))

    def _truncate(self, data: bytes) -> None:
        if self._commit is None:
            raise ValueError("a truncate outside a transaction")
        lsn, count = _ROW_HEAD(data)
        self._at += 5
        for _ in range(count):
            layout = self._layouts[self._unpack("!I", data)[0]]
            self._ordinal += 3
            if layout is not None and self._ordinal > self._done:
                table, size = layout.table, layout.row_bytes
                self._items.append(
                    ChangeEvent(
                        Op.TRUNCATE, None, None, table, self._commit, self._ordinal, lsn, size
                    )
                )
                self.size += size

    def _message(self, data: bytes) -> None:
        transactional, lsn = self._unpack("!?Q", data)
        prefix = self._string(data)
        length = self._unpack("!I", data)[0]
        content = data[self._at :]
        if len(content) != length or transactional != (self._commit is not None):
            raise ValueError("malformed logical message")
        if transactional:
            self._ordinal += 3
            if self._wants_messages and self._ordinal > self._done:
                self._items.append(Message(prefix, content, True, self._commit, self._ordinal))
        else:
            sent_us = struct.unpack_from("!17xq", data)[0] + POSTGRES_EPOCH_US
            commit = PostgresCommit(self._origin, lsn, lsn, 0, sent_us)
            if self._wants_messages:
                self._items.append(Message(prefix, content, False, commit, 0))
            self.lsn = max(self.lsn, lsn)
        self.size += len(data) + 300 if self._wants_messages else 0

    def _unpack(self, format: str, data: bytes) -> Any:
        values = struct.unpack_from(format, data, self._at)
        self._at += struct.calcsize(format)
        return values

    def _string(self, data: bytes) -> str:
        start = self._at
        self._at = data.index(b"\0", start) + 1
        return data[start : self._at - 1].decode()


def _only(row: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: row[name] for name in names}


def _fill_from_old_row(event: ChangeEvent, after: dict[str, Any], layout: Layout) -> None:
    """Unchanged TOAST values are not sent. Those that the old row lacks too are `refetched`."""
    before, old_texts = event.before or {}, event.exact_before or {}
    missing = []
    for index, name in enumerate(layout.names):
        if after[name] is not UNAVAILABLE:
            continue
        if before.get(name, UNAVAILABLE) is UNAVAILABLE:
            missing.append(name)
        elif name in old_texts and event.exact_after is not None:
            # Loaded again, so that editing one row's JSON does not edit the other's.
            after[name] = layout.load(index, old_texts[name])
            event.exact_after[name] = old_texts[name]
        else:
            after[name] = before[name]
    event.refetched = tuple(missing)


def _has_new_key(before: dict[str, Any], after: dict[str, Any], layout: Layout) -> bool:
    for name in layout.key:
        if before[name] != after[name] and repr(before[name]) != repr(after[name]):
            return True
    return False

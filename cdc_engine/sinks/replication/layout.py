"""How the rows of one shape become the target's. Converters are chosen here, once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from cdc_engine.commits import same_value
from cdc_engine.events import Row
from cdc_engine.sinks.replication.kinds import NUMBERS, Kind, rounding_test
from cdc_engine.sinks.replication.replica import TargetError
from cdc_engine.sinks.replication.target import Field, SqlTarget, TargetTable
from cdc_engine.tables import Column
from cdc_engine.values import dump_json

Encode = Callable[[Any, bytes | None], Any]


class Pair:
    """A source's column, and the target's column for it."""

    def __init__(self, name: str, column: Column | None, kind: Kind, field: Field) -> None:
        self.name = name
        self.reload = column.reload if column else None
        self.kind = kind
        self.field = field


class Layout:
    def __init__(
        self,
        target: SqlTarget,
        table: TargetTable,
        pairs: Sequence[Pair],
        key: Sequence[str],
        transformed: bool,
    ) -> None:
        self.table = table
        self.fields = [pair.field for pair in pairs]
        names = [pair.name for pair in pairs]
        self._indexes = [names.index(name) for name in key]
        self.key = [self.fields[index] for index in self._indexes]
        self.has_unique_key = frozenset(field.name for field in self.key) in table.keys
        self._pairs = pairs
        self._values = _getter(names)
        self._key_values = _getter(self._indexes)
        self._encoders = [
            (index, pair.name, encode)
            for index, pair in enumerate(pairs)
            if (encode := _encoder(target, pair, transformed))
        ]
        self._key_may_be_nan = any(
            pairs[index].kind.family in ("decimal", "float32", "float64") for index in self._indexes
        )

    def row(self, values: Row, texts: dict[str, bytes] | None) -> Sequence[Any]:
        row = self._values(values)
        if not self._encoders:
            return row
        encoded = list(row)
        try:
            for index, name, encode in self._encoders:
                encoded[index] = encode(row[index], texts.get(name) if texts else None)
        except ValueError as error:
            field = self.fields[index]
            key = {self._pairs[at].name: row[at] for at in self._indexes}
            raise TargetError(
                f"The target's column {self.table.name.name}.{field.name} ({field.type}) cannot "
                f"hold the value{f' of the row {key}' if key else ''}: {error}. Change its type, "
                "or fix the value with a transform, and start again. Nothing is lost."
            ) from None
        return encoded

    def key_of(self, row: Sequence[Any]) -> tuple[Any, ...]:
        key = self._key_values(row)
        if self._key_may_be_nan:  # Which equals itself in SQL.
            return tuple([value if value == value else "NaN" for value in key])
        return key


def _getter(items: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    return itemgetter(*items) if len(items) > 1 else lambda row: tuple([row[i] for i in items])


def _encoder(target: SqlTarget, pair: Pair, transformed: bool) -> Encode | None:
    reload, field = pair.reload, pair.field
    trusted = pair.kind == field.kind and not transformed
    if trusted and not reload and target.takes_as_it_is(field.kind):
        return None
    adapt, check_text = target.adapter(field), target.check_text(field)
    rounds = None if trusted else rounding_test(field.kind)
    is_json = pair.kind.family.startswith("json")
    # The text of money has its currency sign.
    if field.kind.family in NUMBERS or pair.kind.family == "money" != field.kind.family:
        reload = None

    def encode(value: Any, text: bytes | None) -> Any:
        if rounds and value is not None and rounds(value):
            raise ValueError("it would be rounded or cut")
        if text is not None and reload and (not transformed or same_value(reload(text), value)):
            value = text.decode()
        elif value is None:
            return None
        elif is_json:
            value = dump_json(value).decode()
        value = adapt(value)
        if check_text and isinstance(value, str):
            check_text(value)
        return value

    return encode

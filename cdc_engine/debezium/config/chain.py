"""A connector's `transforms`, and its keys for the form of its records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from cdc_engine.commits import Op
from cdc_engine.debezium.config.keys import Keys, regex
from cdc_engine.debezium.fields import _CHOICES, Modes
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.outbox import Outbox
from cdc_engine.runtime.plan import Transform
from cdc_engine.selection import Listing
from cdc_engine.tables import Table, TableName
from cdc_engine.transforms import flatten, route
from cdc_engine.transforms.base import Step, TableTransform
from cdc_engine.transforms.wire import with_form

_MODE_KEYS: Final = {
    "decimal": "decimal.handling.mode",
    "time": "time.precision.mode",
    "binary": "binary.handling.mode",
}
_CONVERTERS: Final = {
    "json": False,
    "org.apache.kafka.connect.json.jsonconverter": False,
    "org.apache.kafka.connect.storage.stringconverter": True,
}
_DELETES: Final = {
    **{mode: mode for mode in ("tombstone", "drop", "rewrite", "rewrite-with-tombstone")},
    "delete-to-tombstone": "tombstone",
}
_OUTBOX_COLUMNS: Final = {
    "id": "table.field.event.id",
    "aggregatetype": "route.by.field",
    "aggregateid": "table.field.event.key",
    "type": "table.field.event.type",
    "payload": "table.field.event.payload",
}


class Records(TableTransform):
    """The value modes, converters, tombstones and skipped operations."""

    def __init__(self, keys: Keys, connector: str, has_outbox: bool) -> None:
        super().__init__(None)
        defaults = Modes(time="adaptive_time_microseconds") if connector == "mysql" else Modes()
        modes = {
            name: keys.choice(key, {mode: mode for mode in _CHOICES[name]}, getattr(defaults, name))
            for name, key in _MODE_KEYS.items()
        }
        both = keys.flag("converter.schemas.enable", False) | keys.flag("schemas.enable", False)
        parts = ("key", "value")
        as_text = {part for part in parts if keys.choice(f"{part}.converter", _CONVERTERS, "json")}
        if as_text and not has_outbox:
            raise ConfigurationError(
                f"{min(as_text)}.converter is StringConverter, which is supported only with the "
                "outbox transform. Use org.apache.kafka.connect.json.JsonConverter."
            )
        with_schema = {p for p in parts if keys.flag(f"{p}.converter.schemas.enable", both)}
        self._form: dict[str, Any] = {
            "modes": Modes(**modes),
            "tombstones": keys.flag("tombstones.on.delete", True),
            "with_schema": frozenset(with_schema - as_text),
            "as_text": frozenset(as_text),
        }
        self._skipped = {op.lower() for op in keys.items("skipped.operations", "t")} - {"none"}
        if not self._skipped <= set(Op) - {Op.READ}:
            raise ConfigurationError("skipped.operations lists some of c, u, d and t, or is none.")

    def plan(self, table: Table) -> Step:
        shape = with_form(table, **self._form)
        return Step(shape, lambda event: None if event.op in self._skipped else event)


class _AnyOutbox(Outbox):
    """Debezium's router takes every captured table for an outbox."""

    def check(self, tables: list[Table], listing: Listing) -> list[Table]:
        return [self.plan(table).shape for table in tables]

    def covers(self, table: TableName) -> bool:
        return True


def message_transforms(keys: Keys, connector: str) -> list[Transform]:
    chain = list(_chain(keys, connector))
    return [Records(keys, connector, any(isinstance(step, Outbox) for step in chain)), *chain]


def _chain(keys: Keys, connector: str) -> Iterator[Transform]:
    for name in keys.items("transforms"):
        prefix = f"transforms.{name}."
        kind = keys.require(f"{prefix}type")
        build = _BUILDERS.get(kind.rpartition(".")[2])
        if build is None or (connector == "mongodb" and build is not _regex_router):
            raise ConfigurationError(
                f"{prefix}type={kind} is not supported. Remove it, and pass a function that does "
                "the same as transforms=."
            )
        yield build(keys, prefix)


def _unwrap(keys: Keys, prefix: str) -> Transform:
    older = {"drop": "drop", "none": "tombstone", "rewrite": "rewrite", "": "tombstone"}
    deletes = keys.choice(f"{prefix}delete.handling.mode", older, "")
    if not keys.flag(f"{prefix}drop.tombstones", True):
        deletes = {"rewrite": "rewrite-with-tombstone"}.get(deletes, "tombstone")
    keys.ignore(f"{prefix}replace.null.with.default")
    return flatten(
        deletes=keys.choice(f"{prefix}delete.tombstone.handling.mode", _DELETES, deletes),
        add_fields=keys.items(f"{prefix}add.fields"),
        prefix=keys.literal(f"{prefix}add.fields.prefix", "__"),
    )


def _outbox(keys: Keys, prefix: str) -> Transform:
    headers = {}
    key = f"{prefix}table.fields.additional.placement"
    for item in keys.items(key):
        column, place, alias = [*item.split(":"), "", ""][:3]
        if place != "header":
            raise ConfigurationError(f"{key}: {item} is not supported. Use column:header[:name].")
        headers[alias or column] = column
    keys.choice(f"{prefix}table.op.invalid.behavior", {"warn": 0, "error": 0}, "warn")
    keys.choice(f"{prefix}route.tombstone.on.empty.payload", {"false": 0}, "false")
    return _AnyOutbox(
        columns={
            name: keys.get(prefix + key, default=name) for name, key in _OUTBOX_COLUMNS.items()
        },
        topic=_replacer(
            keys,
            (f"{prefix}route.topic.regex", "(?<routedByValue>.*)"),
            (f"{prefix}route.topic.replacement", "outbox.event.${routedByValue}"),
        ),
        headers=headers,
        expand_json=keys.flag(f"{prefix}table.expand.json.payload", False),
    )


def _regex_router(keys: Keys, prefix: str) -> Transform:
    rename = _replacer(keys, (f"{prefix}regex", ""), (f"{prefix}replacement", ""))

    def topic(event: ChangeEvent) -> str:
        return rename(event.topic)

    return route(topic)


def _replacer(keys: Keys, search: tuple[str, str], by: tuple[str, str]) -> Callable[[str], str]:
    """Each pair is a key and its default."""
    text, replacement = keys.literal(*search), keys.literal(*by)
    if not text or not replacement:
        raise ConfigurationError(f"The configuration has no {by[0] if text else search[0]}.")
    pattern = regex(search[0], text)
    template = re.sub(r"\$(?:\{(\w+)\}|(\d))", lambda m: rf"\g<{m[1] or m[2]}>", replacement)
    try:
        pattern.sub(template, "")
    except (re.error, IndexError) as error:
        raise ConfigurationError(f"{by[0]} does not fit {search[0]}: {error}.") from None
    return lambda name: match.expand(template) if (match := pattern.fullmatch(name)) else name


_BUILDERS: Final = {
    "ExtractNewRecordState": _unwrap,
    "UnwrapFromEnvelope": _unwrap,
    "EventRouter": _outbox,
    "RegexRouter": _regex_router,
}

"""An event's Debezium forms, recorded so that they need neither the source nor its catalog.

The default form is kept whole, and each other mode as its differences from that. A column obeys
only one of the three kinds of mode, so those differences combine.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import orjson

from cdc_engine.commits import Json, same_value
from cdc_engine.debezium.envelope import as_it_is
from cdc_engine.debezium.fields import _CHOICES, Modes
from cdc_engine.events import ChangeEvent, Row


def record(event: ChangeEvent) -> tuple[Json, Json]:
    """The payloads of value and key, and their schemas, each under every mode."""
    default = _texts(event)
    recorded: list[Json] = [{"default": part, "modes": {}} for part in _forms(*default)]
    for option, choices in _CHOICES.items():
        for choice in choices:
            if (texts := _texts(event, **{option: choice})) == default:
                continue
            for part, other in zip(recorded, _forms(*texts), strict=True):
                if changes := list(_differences(part["default"], other, [])):
                    part["modes"][f"{option}={choice}"] = changes
    return recorded[0], recorded[1]


def under(recorded: Json, modes: Modes) -> Json:
    """One of the two results of `record`, as `{"value": ..., "key": ...}`."""
    forms = copy.deepcopy(recorded["default"])
    for option, choice in modes._asdict().items():
        for (*path, last), value in recorded["modes"].get(f"{option}={choice}", ()):
            parent = forms
            for step in path:
                parent = parent[step]
            parent[last] = copy.deepcopy(value)
    return forms


def following(encoded: Any, original: Row | None, row: Row | None) -> Any:
    """The recorded form of a row, but for what a handler has changed in the row since."""
    if same_value(row, original):
        return encoded
    if row is None:
        return None
    if isinstance(encoded, str):
        from cdc_engine.sources.mongodb.extended_json import DOCUMENTS

        return DOCUMENTS.write(row)
    known = (original or {}).keys() & (encoded or {}).keys()
    return {
        name: encoded[name]
        if original and name in known and same_value(original[name], value)
        else as_it_is(value)
        for name, value in row.items()
    }


def _texts(event: ChangeEvent, **modes: str) -> tuple[bytes, bytes]:
    return event.to_json(schema=True, **modes), event.key_json(schema=True, **modes) or b"{}"


def _forms(value_text: bytes, key_text: bytes) -> list[Json]:
    value, key = orjson.loads(value_text), orjson.loads(key_text)
    return [{"value": value.get(part), "key": key.get(part)} for part in ("payload", "schema")]


def _differences(old: Json, new: Json, path: list[Any]) -> Iterator[list[Any]]:
    if orjson.dumps(old) == orjson.dumps(new):  # Unlike ==, this tells 1 from 1.0.
        return
    if isinstance(old, dict) and isinstance(new, dict) and list(old) == list(new):
        steps: Any = old
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        steps = range(len(old))
    else:
        yield [path, new]
        return
    for step in steps:
        yield from _differences(old[step], new[step], [*path, step])

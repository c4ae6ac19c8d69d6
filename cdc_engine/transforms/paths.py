"""Dotted paths into JSON values and documents."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from functools import cache
from typing import Any, Final

from cdc_engine.errors import ConfigurationError
from cdc_engine.values import dump_json, load_json

REMOVED: Final = object()

_ALIKE: Final = 0.8


class Path:
    """Edits copies. An array on the way stands for each of its items, and `*` for every field."""

    def __init__(self, text: str, change: Callable[[Any], Any], optional: bool) -> None:
        self.text = text
        self.optional = optional
        self._change = change
        # Documents have no schema. Until the path is first found, a similar field is an error.
        self._trusted = optional

    def edit(self, row: dict[str, Any]) -> dict[str, Any]:
        return self._in_fields(row, self.text)

    def _within(self, value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return self._in_fields(value, path)
        if isinstance(value, list):
            step = path.partition(".")[0]
            if step != "*" and not step.isdecimal():
                return [self._within(item, path) for item in value]
            items = self._in_fields({str(index): item for index, item in enumerate(value)}, path)
            return list(items.values())
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            try:  # MariaDB's JSON, and JSON that an application keeps in a text column.
                parsed = load_json(value.encode())
            except ValueError:
                raise ConfigurationError(
                    f"The path {self.text!r} leads into text that is no valid JSON. Name the whole "
                    "column or field instead."
                ) from None
            return dump_json(self._within(parsed, path)).decode()
        if hasattr(value, "as_doc"):  # pymongo reads a document with $ref and $id as a DBRef.
            return self._in_fields(dict(value.as_doc()), path)
        return value

    def _in_fields(self, fields: dict[str, Any], path: str) -> dict[str, Any]:
        edited, found = dict(fields), False
        for step, rest in _first_steps(path):
            for name in fields if step == "*" else [step] if step in fields else ():
                found = True
                self._trusted = self._trusted or not rest
                value = self._within(edited[name], rest) if rest else self._change(edited[name])
                if value is REMOVED:
                    del edited[name]
                else:
                    edited[name] = value
        if not found and not self._trusted:
            first = path.partition(".")[0]
            spellings = {name.lower(): name for name in fields}
            if close := difflib.get_close_matches(first.lower(), spellings, 1, _ALIKE):
                raise ConfigurationError(
                    f"There is no field {first!r} for {self.text!r}. Did you mean "
                    f"{spellings[close[0]]!r}? If the name is right, pass optional=True."
                )
        return edited


@cache
def _first_steps(path: str) -> list[tuple[str, str]]:
    """Each way to cut off a first step, since a field's own name can hold dots."""
    parts = path.split(".")
    return [(".".join(parts[:cut]), ".".join(parts[cut:])) for cut in range(1, len(parts) + 1)]

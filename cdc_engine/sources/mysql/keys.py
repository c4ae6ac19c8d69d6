"""Column values in SQL conditions, and in the JSON of cursors. Only the server compares them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.mysql.connection import quoted, text_literal
from cdc_engine.sources.mysql.definitions import FIXED_BINARIES, INTEGER_WIDTHS, Definition, Spec

_EXACT_NUMBERS: Final = {*INTEGER_WIDTHS, "decimal", "year", "bit"}


def to_json(value: Any) -> Json:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, datetime):
        value = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return value.isoformat(" ", "microseconds")
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        clock = (datetime.min + rest).strftime("%M:%S.%f")
        return f"{'-' * (value.days < 0)}{hours:02}:{clock}"
    return value if isinstance(value, int | float | str) else str(value)


def literal(spec: Spec, value: Json) -> str:
    """SQL that sorts against the column as the value does."""
    try:
        return _literal(spec, value)
    except (ArithmeticError, ValueError, TypeError, KeyError):
        raise ConfigurationError(
            f"{value!r} is no value for the column {spec.name}, which is {spec.spelled}."
        ) from None


def _literal(spec: Spec, value: Json) -> str:
    if spec.type in _EXACT_NUMBERS or spec.type in ("float", "double"):
        number = Decimal(int(value) if isinstance(value, bool) else str(value))
        if not number.is_finite() or abs(number.adjusted()) > 324:
            raise ValueError("out of range")
        if spec.type in _EXACT_NUMBERS:
            return format(number, "f")
        code = "<f" if spec.type == "float" else "<d"
        return format(struct.unpack(code, struct.pack(code, float(number)))[0], ".17e")
    if isinstance(value, dict):
        return f"_binary X'{bytes.fromhex(value['hex']).hex()}'"
    if spec.type == "enum":
        return str(spec.labels.index(value) + 1 if value or value in spec.labels else 0)
    if spec.type == "set":
        return str(sum(1 << spec.labels.index(label) for label in str(value).split(",") if label))
    if spec.type in ("datetime", "timestamp"):
        with suppress(ValueError):
            value = to_json(datetime.fromisoformat(value))
    text = text_literal(str(value))
    if spec.type == "time" or spec.type in FIXED_BINARIES:
        return f"CAST({text} AS {'TIME(6)' if spec.type == 'time' else spec.type})"
    return text


def key_specs(table: Definition) -> list[Spec]:
    specs = {spec.name: spec for spec in table.columns}
    return [specs[name] for name in table.key]


def _operand(spec: Spec) -> str:
    # Through an index, servers compare these types with a number only for equality.
    return quoted(spec.name) + (" + 0" if spec.type in ("enum", "set") else "")


def _equals(spec: Spec, value: Json) -> str:
    return f"{quoted(spec.name)} " + ("IS NULL" if value is None else f"= {literal(spec, value)}")


def after(specs: Sequence[Spec], cursor: Mapping[str, Json]) -> str:
    """Spelled out, because servers use no index for a comparison of whole rows."""
    cases = []
    for index, spec in enumerate(specs):
        equal = [_equals(earlier, cursor[earlier.name]) for earlier in specs[:index]]
        cases.append([*equal, f"{_operand(spec)} > {literal(spec, cursor[spec.name])}"])
    return _any_of(" AND ".join(case) for case in cases)


def among(specs: Sequence[Spec], keys: Iterable[Sequence[Any]]) -> str:
    rows = (zip(specs, map(to_json, key), strict=True) for key in keys)
    return _any_of(" AND ".join(_equals(*pair) for pair in row) for row in rows)


def matching(table: Definition, where: Mapping[str, Json]) -> list[str]:
    specs = {spec.name.lower(): spec for spec in table.columns}
    conditions = []
    for name, wanted in where.items():
        if name.lower() not in specs:
            known = ", ".join(spec.name for spec in table.columns)
            raise ConfigurationError(f"where= names {name!r}, but the columns are {known}.")
        choices = wanted if isinstance(wanted, list | tuple) else [wanted]
        conditions.append(_any_of(_equals(specs[name.lower()], choice) for choice in choices))
    return conditions


def comparable(specs: Sequence[Spec], key: Sequence[Json], collations: Mapping[str, str]) -> str:
    """A row of constants that compares with another as the table's keys do."""
    parts = []
    for spec, value in zip(specs, key, strict=True):
        part = literal(spec, value)
        if spec.charset and not spec.labels:
            part = f"CONVERT({part} USING {spec.charset}) COLLATE {quoted(collations[spec.name])}"
        parts.append(part)
    return f"({', '.join(parts)})"


def _any_of(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 'FALSE'})"

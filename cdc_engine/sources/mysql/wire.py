"""How Debezium's MySQL connector writes each type."""

from __future__ import annotations

import struct
from datetime import datetime, timedelta
from typing import Any, Final

from cdc_engine.debezium import fields, temporal
from cdc_engine.debezium.fields import Field, Modes, WireType, base64, fixed, member, named
from cdc_engine.sources.mysql.definitions import BLOBS, GEOMETRIES, Spec

# Signed, and unsigned.
_INTEGERS: Final = {
    "tinyint": (fields.INT16, fields.INT16),
    "smallint": (fields.INT16, fields.INT32),
    "mediumint": (fields.INT32, fields.INT32),
    "int": (fields.INT32, fields.INT64),
    "bigint": (fields.INT64, fields.INT64),
}
_SHAPE_FIELDS: Final = [member("wkb", "bytes", False), member("srid", "int32")]


def _geometry(value: bytes) -> dict[str, Any]:
    return {"wkb": base64(value[4:]), "srid": int.from_bytes(value[:4], "little") or None}


def _point(value: bytes) -> dict[str, Any]:
    if len(value) != 25:
        raise ValueError("not a point")
    x, y = struct.unpack_from("<dd" if value[4] else ">dd", value, 9)
    return {"x": x, "y": y, **_geometry(value)}


def _time(modes: Modes) -> Field:
    field = temporal.time_of_day(6)(modes)
    encode = field.encode
    if modes.time != "isostring" or encode is None:
        return field

    def as_clock(span: timedelta) -> Any:
        if span.days == 0:
            return encode((datetime.min + span).time())
        hours, rest = divmod(abs(span), timedelta(hours=1))
        return f"{'-' * (span.days < 0)}{hours:02}{as_clock(rest)[2:]}"

    return Field(field.schema, as_clock)


_PLAIN: Final[dict[str, WireType]] = {
    **dict.fromkeys(("binary", "varbinary", *BLOBS), fields.binary),
    **dict.fromkeys(
        GEOMETRIES,
        fixed(
            {
                **named("struct", "io.debezium.data.geometry.Geometry"),
                "fields": _SHAPE_FIELDS,
                "doc": "Geometry",
            },
            _geometry,
        ),
    ),
    "point": fixed(
        {
            **named("struct", "io.debezium.data.geometry.Point"),
            "fields": [
                member("x", "double", False),
                member("y", "double", False),
                member("wkb", "bytes"),
                member("srid", "int32"),
            ],
            "doc": "Geometry (POINT)",
        },
        _point,
    ),
    "float": fields.FLOAT32,
    "double": fields.FLOAT64,
    "year": fixed(named("int32", "io.debezium.time.Year")),
    "date": temporal.calendar_date,
    "time": _time,
    "json": fields.JSON,
    "uuid": fields.UUID,
    **dict.fromkeys(("inet4", "inet6"), fixed({"type": "string"}, str)),
    "vector": fixed(
        {
            **named("array", "io.debezium.data.FloatVector"),
            "items": {"type": "float", "optional": False},
        }
    ),
}


def wire_type(spec: Spec) -> WireType:
    match spec.type:
        case type if type in _INTEGERS:
            return _INTEGERS[type][spec.unsigned]
        case "decimal":
            return fields.decimal(*spec.size)
        case "datetime":
            return temporal.timestamp(spec.size[0])
        case "timestamp":
            return temporal.zoned_timestamp(spec.size[0])
        case "enum":
            return fields.enum([label.replace(",", "\\,") for label in spec.labels])
        case "set":
            return fixed(named("string", "io.debezium.data.EnumSet", allowed=",".join(spec.labels)))
        case "bit" if spec.size == (1,):
            return fields.BOOLEAN
        case "bit":
            length = (spec.size[0] + 7) // 8
            schema = named("bytes", "io.debezium.data.Bits", length=spec.size[0])
            return fixed(schema, lambda value: base64(value.to_bytes(length, "little")))
    return _PLAIN.get(spec.type, fields.STRING)

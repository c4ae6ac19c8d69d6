"""For each PostgreSQL type: how its text becomes a Python value, and that value Debezium's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final

from psycopg import postgres, pq
from psycopg.adapt import AdaptersMap, Transformer

from cdc_engine.debezium import fields, temporal
from cdc_engine.debezium.fields import WireType
from cdc_engine.sources.postgres import values, wire
from cdc_engine.sources.postgres.connection import Connection
from cdc_engine.sources.postgres.values import Loader, lossless
from cdc_engine.tables import Column
from cdc_engine.values import load_json

_TYPE: Final = """
SELECT format_type(t.oid, %(typmod)s), t.typname, t.typtype::text,
       t.typnamespace = 'pg_catalog'::regnamespace, t.typbasetype, t.typtypmod,
       CASE WHEN t.typoutput = 'array_out'::regproc THEN t.typelem END, t.typdelim::text,
       (SELECT CASE WHEN rngtypid = t.oid THEN rngsubtype ELSE rngtypid END
          FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)),
       ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
       t.typrelid
  FROM pg_type t WHERE t.oid = %(oid)s::oid
"""
_FIELDS: Final = """
SELECT attname::text, atttypid, atttypmod FROM pg_attribute
 WHERE attrelid = %s::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_PSYCOPG_READS: Final[Mapping[str, WireType]] = {
    "bool": fields.BOOLEAN,
    "int2": fields.INT16,
    "int4": fields.INT32,
    "int8": fields.INT64,
    "oid": fields.INT64,
    "float4": fields.FLOAT32,
    "float8": fields.FLOAT64,
    "bytea": fields.binary,
    "uuid": fields.UUID,
    "date": temporal.calendar_date,
    "timetz": temporal.ZONED_TIME,
}
_TEXT_WIRES: Final[Mapping[str, WireType]] = {
    "xml": wire.XML,
    "ltree": wire.LTREE,
    "tsvector": wire.TSVECTOR,
    "point": wire.POINT,
}


@dataclass(frozen=True)
class PgType:
    load: Loader = bytes.decode
    wire: WireType = fields.STRING
    keeps_text: bool = False
    """The Python value alone does not give back the server's text."""
    name: str = "unknown"

    def column(self, name: str, optional: bool) -> Column:
        reload = lossless(self.load) if self.keeps_text else None
        return Column(name, self.name, self.wire, optional, reload)


class Types:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[tuple[int, int], PgType] = {}
        # Not psycopg's global map, which the application may have changed.
        adapters = AdaptersMap(types=postgres.types)
        postgres.register_default_adapters(adapters)
        self._loaders = Transformer(adapters)

    def get(self, oid: int, typmod: int, base_name: str = "") -> PgType:
        """`base_name` serves for a domain that has been dropped since."""
        if (oid, typmod) not in self._known:
            self._known[oid, typmod] = self._look_up(oid, typmod, base_name)
        return self._known[oid, typmod]

    def forget_user_types(self) -> None:
        self._known = {key: found for key, found in self._known.items() if key[0] < 16384}

    def _look_up(self, oid: int, typmod: int, base_name: str) -> PgType:
        rows = self._connection.rows(_TYPE, {"oid": oid, "typmod": typmod})
        if not rows:
            return self._built_in(base_name, typmod)
        spelled, name, kind, built_in, base, base_typmod, element, delimiter = rows[0][:8]
        subtype, labels, table = rows[0][8:]
        if kind == "d":
            found = self.get(base, base_typmod)
        elif element:
            item = self.get(element, typmod)
            load = values.array_of(item.load, delimiter.encode())
            found = PgType(load, wire.array(item.wire, delimiter.encode()), True)
        elif kind in "rm":
            parser = values.range_of if kind == "r" else values.multirange_of
            found = PgType(parser(lossless(self.get(subtype, -1).load)), wire.TEXT_FORM, True)
        elif kind == "c":
            members = self._connection.rows(_FIELDS, [table])
            loaders = [(field, lossless(self.get(*type).load)) for field, *type in members]
            found = PgType(values.record_of(loaders), wire.TEXT_FORM, True)
        elif kind == "e":
            found = PgType(wire=fields.enum(labels))
        elif name == "hstore":
            found = PgType(values.load_hstore, wire.HSTORE, True)
        else:
            found = self._built_in(name, typmod) if built_in or name == "ltree" else PgType()
        return replace(found, name=spelled)

    def _built_in(self, name: str, typmod: int) -> PgType:
        precision = 6 if typmod < 0 else typmod
        match name:
            case _ if name in _PSYCOPG_READS:
                return PgType(self._psycopg(name), _PSYCOPG_READS[name])
            case "numeric" if typmod < 4:
                return PgType(self._psycopg(name), fields.decimal(None, None))
            case "numeric":
                scale = ((typmod - 4 & 0x7FF) ^ 0x400) - 0x400  # Eleven bits, signed.
                return PgType(self._psycopg(name), fields.decimal(typmod - 4 >> 16, scale))
            case "money":
                scale = self._connection.value("SELECT scale(0::money::numeric)")
                return PgType(values.money_with(scale), fields.decimal(None, scale), True)
            case "time":
                return PgType(self._psycopg(name), temporal.time_of_day(precision))
            case "timestamp":
                return PgType(self._psycopg(name), temporal.timestamp(precision))
            case "timestamptz":
                return PgType(self._psycopg(name), temporal.zoned_timestamp(precision))
            case "interval":
                return PgType(values.load_interval, temporal.INTERVAL, True)
            case "json" | "jsonb":
                return PgType(load_json, fields.JSON, True)
            case "inet" | "cidr":
                return PgType(self._psycopg(name), wire.TEXT_FORM, True)
            case "bit" | "varbit":
                return PgType(wire=wire.bits(typmod))
        return PgType(wire=_TEXT_WIRES.get(name, fields.STRING))

    def _psycopg(self, name: str) -> Loader:
        return self._loaders.get_loader(postgres.types[name].oid, pq.Format.TEXT).load

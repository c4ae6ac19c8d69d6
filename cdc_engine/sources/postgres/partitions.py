"""Whether rows came or went with a partition, which neither the log nor triggers show."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any, Final

import psycopg

from cdc_engine.commits import Json
from cdc_engine.sources.base import Drift
from cdc_engine.sources.postgres.connection import Connection, quote
from cdc_engine.tables import TableName

logger = logging.getLogger("cdc_engine")

# Of the table `c`, if it is partitioned: each partition's file, which a truncation replaces.
FILES: Final = """
CASE c.relkind WHEN 'p' THEN (
    SELECT coalesce(json_object_agg(leaf.oid, leaf.relfilenode::bigint), '{}')
      FROM pg_partition_tree(c.oid) tree JOIN pg_class leaf ON leaf.oid = tree.relid
     WHERE tree.isleaf) END
"""
# The transaction that last linked the partition to its root, and whether that one also created it.
_LINK: Final = """
SELECT coalesce(pg_get_partition_constraintdef(c.oid), 'true'), link.xmin::text, link.xmin = t.xmin
  FROM pg_class c JOIN pg_type t ON t.oid = c.reltype,
       LATERAL (SELECT xmin FROM pg_inherits
                 WHERE inhrelid IN (SELECT pg_partition_ancestors(c.oid))
                 ORDER BY age(xmin) LIMIT 1) link
 WHERE c.oid = %s::oid
"""


def tokens(rows: Iterable[Any]) -> dict[TableName, Json]:
    """From rows of a schema, a name, the token's own parts, and `FILES`."""
    return {
        TableName(namespace, name): token if files is None else [*token, files]
        for namespace, name, *token, files in rows
    }


def drift(connection: Connection, table: TableName, old: Json, new: Json, reload: bool) -> Drift:
    """`old` and `new` are results of `FILES`."""
    added = (_brought_rows(connection, table, int(oid)) for oid in new.keys() - old.keys())
    if old.items() <= new.items() and not any(added):
        return "harmless"
    logger.warning("The partitions of %s changed, and their rows get no events for that.", table)
    return "reload" if reload else "harmless"


def _brought_rows(connection: Connection, table: TableName, oid: int) -> bool:
    try:
        for bounds, link, born_there in connection.rows(_LINK, [oid]):
            unlogged = f"age(xmin) >= age('{int(link)}'::xid)" if born_there else "true"
            # Through the root, since a grant on it does not cover its partitions.
            rows = f"SELECT FROM {quote(*table)} WHERE {bounds} AND tableoid = {oid} AND {unlogged}"
            return bool(connection.value(f"SELECT EXISTS ({rows})"))
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedTable):
        pass
    return True

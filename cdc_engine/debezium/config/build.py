"""Puts the parts of a connector's configuration together."""

from __future__ import annotations

import re
from typing import Any, Final

from cdc_engine.debezium.config import connections
from cdc_engine.debezium.config.chain import message_transforms
from cdc_engine.debezium.config.columns import column_transforms, field_transforms
from cdc_engine.debezium.config.files import Config, load
from cdc_engine.debezium.config.keys import Keys
from cdc_engine.debezium.config.lists import ListedTables, NameList
from cdc_engine.debezium.config.offsets import position_from
from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError

_CONNECTORS: Final = {
    "PostgresConnector": "postgresql",
    "MySqlConnector": "mysql",
    "MariaDbConnector": "mysql",
    "MongoDbConnector": "mongodb",
}
# The source, and what the lists call a namespace and a table.
_PARTS: Final = {
    "postgresql": (connections.postgres, "schema", "table"),
    "mysql": (connections.mysql, "database", "table"),
    "mongodb": (connections.mongodb, "database", "collection"),
}
_SNAPSHOTS: Final = {
    **dict.fromkeys(("initial", "exported"), "initial"),
    **dict.fromkeys(("no_data", "never", "schema_only", "recovery"), "never"),
    "schema_only_recovery": "never",
    "when_needed": "when_needed",
}


def engine_from(config: Config, **overrides: Any) -> Engine:
    """An engine that delivers what that connector would. `overrides` go to `Engine`.

    `start_at` also takes Debezium's offset, its offsets file, or `"slot"`. `transforms` run behind
    those of the configuration.
    """
    keys = Keys(load(config))
    class_name = keys.require("connector.class")
    connector = _CONNECTORS.get(class_name.rpartition(".")[2])
    if connector is None:
        known = ", ".join(_CONNECTORS)
        raise ConfigurationError(f"connector.class={class_name} is not supported. Use {known}.")
    connect, namespace, table = _PARTS[connector]
    prefix = keys.get("topic.prefix") or keys.get("database.server.name", "mongodb.name")
    keys.ignore("database.server.name", "mongodb.name")  # topic.prefix replaced them.
    if not re.fullmatch(r"[\w.\-]+", prefix or keys.require("topic.prefix"), re.ASCII):
        raise ConfigurationError(f"topic.prefix={prefix} may hold only letters, digits and ._-")
    start_at = overrides.pop("start_at", None)
    options: dict[str, Any] = {
        "source": connect(keys, start_at is not None),
        "name": keys.get("name", default=prefix),
        "topic_prefix": prefix,
        "tables": _tables(NameList(keys, namespace), NameList(keys, table)),
        "snapshot": keys.choice("snapshot.mode", _SNAPSHOTS, "initial"),
    }
    if start_at is not None:
        options["start_at"] = position_from(start_at, connector, prefix)
    hiding = field_transforms(keys) if connector == "mongodb" else column_transforms(keys)
    own = overrides.pop("transforms", ())
    transforms: list[Any] = [*hiding, *message_transforms(keys, connector)]
    transforms += [own] if callable(own) else own
    keys.refuse_the_rest()
    engine = Engine(**options | overrides, transforms=transforms)
    if connector == "postgresql":
        options["source"].stored = engine.offsets.load
    return engine


def _tables(namespaces: NameList, tables: NameList) -> list[str]:
    # One plain database needs fewer privileges on MongoDB than the whole deployment.
    plain = [p.pattern for p in namespaces.included if re.fullmatch(r"[a-z0-9_\-]+", p.pattern)]
    narrow = tables.kind == "collection" and len(plain) == len(namespaces.included) == 1
    return [ListedTables(f"{plain[0]}.*" if narrow else "*.*", namespaces, tables)]

import json
from urllib.parse import unquote, urlsplit

from cdc_engine import Engine
from tests.support.helpers import PATIENCE

# For tests that only build an engine, which opens no connection.
UNCONNECTED = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "database.hostname": "127.0.0.1",
    "database.user": "app",
    "database.password": "hunter2",
    "database.dbname": "shop",
    "topic.prefix": "shop",
}


def connector(db):
    address = urlsplit(db.url)
    return UNCONNECTED | {
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": unquote(address.password or ""),
        "database.dbname": db.name,
        "plugin.name": "pgoutput",
    }


def as_properties(config):
    return "".join(f"{key}={value}\n" for key, value in config.items()).replace("\\", "\\\\")


def drain(config, **options):
    engine, events = Engine.from_debezium(config, **options), []
    engine.on_change(events.append)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    return events


def offsets_file(offsets):
    """The file store's Java serialization of a HashMap, for offsets by topic prefix."""
    head = bytes.fromhex("aced0005737200116a6176612e7574696c2e486173684d6170")
    parts = [
        json.dumps(part).encode()
        for prefix, offset in offsets.items()
        for part in (["engine", {"server": prefix}], offset)
    ]
    return head + b"".join(b"uq\0~\0\2" + len(part).to_bytes(4) + part for part in parts) + b"x"

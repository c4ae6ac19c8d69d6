"""Records what the real Debezium makes of the samples: python -m tests.mongodb.record_debezium"""

import json
from itertools import islice
from pathlib import Path

from pymongo import MongoClient

from tests.mongodb import samples
from tests.mongodb.server import ReplicaSet
from tests.support import debezium

RECORDING = Path(__file__).with_name("debezium.json")
DATABASE = "differential"
PREFIX = "shop"


def record(url):
    properties = {
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
        "mongodb.connection.string": url,
        "topic.prefix": PREFIX,
        "database.include.list": DATABASE,
        "capture.mode": "change_streams_update_full_with_pre_image",
        "tombstones.on.delete": "false",
        "converter.schemas.enable": "true",
    }
    with MongoClient(url, uuidRepresentation="standard") as client:
        existing = samples.prepare(client[DATABASE])
        with debezium.records(properties) as stream:
            records = list(islice(stream, existing))
            for count in samples.changes(client[DATABASE]):
                records += islice(stream, count)
        client.drop_database(DATABASE)
    parts = ("key", "value")
    return {
        "schemas": {r["topic"]: {part: r[part]["schema"] for part in parts} for r in records},
        "records": [r | {part: r[part]["payload"] for part in parts} for r in records],
    }


if __name__ == "__main__":
    with ReplicaSet() as server:
        RECORDING.write_text(json.dumps(record(server.url()), indent=1) + "\n")

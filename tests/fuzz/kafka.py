"""Records that Debezium wrote, and our own with their headers."""

import json

import orjson

from cdc_engine.sinks.records import ID_HEADER, TYPES_HEADER, Encoder
from cdc_engine.sources.kafka.envelopes import Envelopes, Progress
from tests.fuzz import postgres
from tests.fuzz.target import Target, written
from tests.mongodb.record_debezium import RECORDING
from tests.postgres.record_debezium import RECORDINGS


class Message:
    """The part of confluent-kafka's that is read."""

    def __init__(self, key=None, value=None, id=None, types=None, *_):
        headers = [(ID_HEADER, id), (TYPES_HEADER, types)]
        self.key, self.value = lambda: key, lambda: value
        self.headers = lambda: [header for header in headers if header[1]]
        self.topic, self.partition, self.offset = lambda: "fuzz.public.t", lambda: 0, lambda: 5

    def __len__(self):
        return len(self.value())


def event_in(parts):
    return written([Envelopes("fuzz").event_in(Message(*parts), Progress({}))])


def _own_records():
    values = next(target for target in postgres.targets() if target.name == "postgres-values")
    for index, (decode, texts) in enumerate(values.seeds):
        for record in Encoder(index % 4 == 0, False, {}).records(decode(texts)):
            headers = dict(record.headers)
            yield [record.key, record.value, headers[ID_HEADER], headers[TYPES_HEADER]]


def targets():
    lines = [
        line for path in sorted(RECORDINGS.iterdir()) for line in path.read_text().splitlines()
    ]
    records = [*map(json.loads, lines), *json.loads(RECORDING.read_text())["records"]]
    recorded = [[orjson.dumps(r["key"]), orjson.dumps(r["value"])] for r in records if r["value"]]
    yield Target("kafka-debezium", [(event_in, parts) for parts in recorded], text=True)
    yield Target("kafka-own", [(event_in, parts) for parts in _own_records()], text=True)

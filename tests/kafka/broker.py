"""librdkafka's mock cluster. Its controls have no Python binding, so they are called by ctypes."""

import ctypes
import json
import secrets
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition, cimpl

from tests.support.helpers import PATIENCE

PRODUCE, OFFSET_COMMIT = 0, 8  # The protocol's numbers for these requests.
# The mock takes nearly a whole session timeout for each rebalance.
QUICK = "session.timeout.ms=1500&heartbeat.interval.ms=100&fetch.wait.max.ms=20"

_LIBRARY = ctypes.CDLL(cimpl.__file__)


def _call(name, *arguments, returns=None):
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


class Record(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None
    headers: dict

    @property
    def op(self):
        return self.value and json.loads(self.value)["op"]


class Broker:
    def __enter__(self):
        config = _call("conf_new", returns=c_void_p)
        for name, value in {b"test.mock.num.brokers": b"1", b"log_level": b"0"}.items():
            _call("conf_set", config, name, value, None, c_size_t(0))
        self._owner = _call("new", 0, config, None, c_size_t(0), returns=c_void_p)
        self._mock = _call("handle_mock_cluster", self._owner, returns=c_void_p)
        _call("mock_group_initial_rebalance_delay_ms", self._mock, 0)
        self.address = _call("mock_cluster_bootstraps", self._mock, returns=c_char_p).decode()
        self.url = f"kafka://{self.address}"
        self._producer = Producer({"bootstrap.servers": self.address, "log_level": 0})
        return self

    def __exit__(self, *exception):
        del self._producer
        _call("destroy", self._owner)

    def source(self, prefix="shop"):
        return f"{self.url}/{prefix}?{QUICK}"

    def stop(self):
        _call("mock_broker_set_down", self._mock, 1)

    def start(self):
        _call("mock_broker_set_up", self._mock, 1)

    def refuse(self, request, *codes):
        """Answer the next requests of that kind with these errors."""
        errors = (c_int * len(codes))(*codes)
        _call("mock_push_request_errors_array", self._mock, request, c_size_t(len(codes)), errors)

    def create(self, topic, partitions=1):
        assert not _call(
            "mock_topic_create", self._mock, topic.encode(), partitions, 1, returns=c_int
        )

    def send(self, topic, records, **options):
        """Each record is a key and a value: bytes, None, or what JSON can hold."""
        for record in records:
            key, value = (
                part if isinstance(part, bytes | None) else json.dumps(part) for part in record
            )
            self._producer.produce(topic, value, key, **options)
        assert self._producer.flush(PATIENCE) == 0

    def topics(self):
        return set(self._producer.list_topics(timeout=PATIENCE).topics)

    def records(self, topic):
        with self._consumer(secrets.token_hex(4)) as consumer:
            unfinished = self._partitions(topic)
            consumer.assign(unfinished)
            found, ends = [], 0
            while ends < len(unfinished):
                message = consumer.poll(PATIENCE)
                if message.error():
                    ends += 1
                else:
                    headers = dict(message.headers() or ())
                    found.append(
                        Record(message.partition(), message.key(), message.value(), headers)
                    )
            return found

    def committed(self, group, topic):
        """How many of the topic's records the group is done with."""
        with self._consumer(group) as consumer:
            found = consumer.committed(self._partitions(topic), PATIENCE)
            return sum(max(partition.offset, 0) for partition in found)

    def commit(self, group, topic, offset):
        with self._consumer(group) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)

    def _partitions(self, topic):
        numbers = self._producer.list_topics(topic, PATIENCE).topics[topic].partitions
        return [TopicPartition(topic, number, OFFSET_BEGINNING) for number in numbers]

    def _consumer(self, group):
        return Consumer(
            {
                "bootstrap.servers": self.address,
                "group.id": group,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
            }
        )


def change(key, op="c", **row):
    """The key and value of a small record, as Debezium writes one with no schema."""
    source = {"connector": "postgresql", "ts_ms": 1, "table": "orders"}
    return {"id": key}, {"before": None, "after": {"id": key, **row}, "source": source, "op": op}

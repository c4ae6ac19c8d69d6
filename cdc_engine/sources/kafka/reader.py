"""Kafka's side of the `Reader` interface. A position maps partitions to their next offsets."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Final

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from cdc_engine.commits import Json
from cdc_engine.errors import (
    AlreadyRunning,
    CDCError,
    ConfigurationError,
    DecodeError,
    SourceUnavailable,
)
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Context, Reader, Scan
from cdc_engine.sources.kafka.cluster import TIMEOUT
from cdc_engine.sources.kafka.envelopes import Envelopes, Progress
from cdc_engine.sources.kafka.member import (
    Member,
    OffsetGone,
    offsets_in,
    partitions_at,
    place_of,
    raise_errors,
)
from cdc_engine.tables import Table, TableName

if TYPE_CHECKING:
    from cdc_engine.sources.kafka.source import KafkaSource

_DEFAULTS: Final = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.queue.backoff.ms": 10,
}
# Under group.protocol=consumer the brokers choose these, and the client refuses them.
_CLASSIC_GROUP: Final = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 15_000,
}
_GROUP_IN_USE: Final = (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION)
_ASK_GROUP_SECONDS: Final = 0.25
_TAIL: Final = 20


class KafkaReader(Reader):
    def __init__(self, source: KafkaSource, context: Context) -> None:
        self._source = source
        self._cluster = cluster = source.cluster
        self._context = context
        group = f"cdc_engine-{os.urandom(8).hex()}" if context.ephemeral else context.name
        self._settings = {**_DEFAULTS, "group.id": group}
        if cluster.config.get("group.protocol") != "consumer":
            self._settings |= _CLASSIC_GROUP
        # For questions only. A consumer serves one thread at a time, so the member has its own.
        self._consumer = cluster.client(Consumer, self._settings)
        self._envelopes = Envelopes(cluster.path)
        self._partitions: dict[str, list[int]] = {}
        self._topics: list[str] = []
        self._next: Mapping[str, int] = {}
        self._delivered: dict[str, int] = {}
        self._confirmed: Mapping[str, int] = {}
        self._rewound: set[str] = set()
        self._member: Member | None = None
        self._failure: CDCError | None = None
        self._of_group: dict[str, int] = {}
        self._ask_group_at = 0.0

    def list_tables(self) -> Listing:
        try:
            with self._explained():
                topics = self._consumer.list_topics(timeout=TIMEOUT).topics
        except SourceUnavailable as error:
            self._failure = self._failure or error  # Polling a dead cluster only looks quiet.
            raise
        self._partitions = {name: list(topic.partitions) for name, topic in topics.items()}
        return Listing(sorted(filter(None, map(self._envelopes.table_of, topics))))

    def check(self, capture: Capture) -> None:
        return

    def describe(self, table: TableName) -> Table:
        return Table(table, (), (), self._topic_of(table))

    def columns_now(self, table: TableName) -> Table:
        """Those of the newest row. Older records may be from before a column was added."""
        ranges = self._ranges([self._topic_of(table)]).items()
        starts = {place: max(first, end - _TAIL) for place, (first, end) in ranges if end > first}
        newest: ChangeEvent | None = None
        tail: Any = self._cluster.client(Consumer, self._settings)
        with closing(tail), self._explained():
            tail.assign(partitions_at(starts))
            while starts:
                if (message := tail.poll(TIMEOUT)) is None:
                    raise SourceUnavailable(f"{self._cluster} sends no records of {table}.")
                if error := message.error():
                    if error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    starts.pop(place_of(message.topic(), message.partition()), None)
                    continue
                with suppress(DecodeError):  # The stream reports it, in its place.
                    event = self._envelopes.event_in(message, Progress({}))
                    if (
                        event
                        and event.after
                        and (not newest or _time_of(event) >= _time_of(newest))
                    ):
                        newest = event
        return newest.shape if newest else self.describe(table)

    def create(self, capture: Capture, start_at: Any) -> Json:
        if start_at is not None:
            raise ConfigurationError("On Kafka, set the group's offsets instead of start_at=.")
        topics = list(map(self._topic_of, capture.tables))
        if self._context.ephemeral:
            return {"next": {place: end for place, (_, end) in self._ranges(topics).items()}}
        if self._source.lost_place is None:
            return {"next": {}}
        self._rewound, self._source.lost_place = {self._source.lost_place}, None
        return {"next": {place: first for place, (first, _) in self._ranges(topics).items()}}

    def open(self, capture: Capture, position: Json) -> None:
        self._next = position["next"]
        in_group = not self._context.ephemeral
        consumer = self._cluster.client(Consumer, self._settings)
        self._member = Member(consumer, self._cluster, self._next, self._rewound, in_group)

    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        assert self._member
        self._topics = list(map(self._topic_of, capture.tables))
        self._member.follow({topic: self._partitions.get(topic, []) for topic in self._topics})
        return dict.fromkeys(capture.tables)

    def read(self, timeout: float) -> Batch | None:
        assert self._member
        if self._failure:
            self._fail_once_settled(self._failure, timeout)
            return None
        try:
            messages = self._member.take(timeout)
        except CDCError as error:
            self._failure = error
            return None
        progress, events = Progress(self._next), []
        for message in messages:
            place = place_of(message.topic(), message.partition())
            if message.error():  # The end of a partition, which may lie behind its last message.
                progress.steps.append((place, message.offset()))
                continue
            try:
                event = self._envelopes.event_in(message, progress)
            except CDCError as error:
                self._failure = error  # What came before it is still delivered.
                break
            progress.steps.append((place, message.offset() + 1))
            if event:
                events.append(event)
                self._delivered[place] = message.offset() + 1
        if not progress.steps:
            return None
        position = progress.position_after(len(progress.steps))
        self._next = position["next"]
        return Batch(list(events), position, sum(event.size for event in events))

    def confirm(self, position: Json) -> None:
        self._confirmed = position["next"]
        if self._member:
            self._member.confirm(self._confirmed)

    def mark(self) -> Json:
        ranges = self._ranges(self._topics)
        return {place: end for place, (first, end) in ranges.items() if end > first}

    def reached(self, mark: Json) -> bool:
        """Partitions that other members read count once the group has committed them."""
        behind = {place: end for place, end in mark.items() if self._next.get(place, 0) < end}
        if behind and monotonic() > self._ask_group_at and not self._context.ephemeral:
            with self._explained():
                committed = self._consumer.committed(partitions_at(behind), TIMEOUT)
                self._of_group |= offsets_in(p for p in committed if self._exists(p, behind))
            self._ask_group_at = monotonic() + _ASK_GROUP_SECONDS
        return all(self._of_group.get(place, 0) >= end for place, end in behind.items())

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        raise ConfigurationError("Kafka has no rows to read again. Ask the producing engine.")

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return [False] * len(events)

    def drop(self) -> None:
        """Put the group back to the oldest records."""
        topics = list(map(self._topic_of, self.list_tables().tables))
        firsts = {place: first for place, (first, _) in self._ranges(topics).items()}
        if not firsts:
            return
        with self._explained():
            try:
                done = self._consumer.commit(offsets=partitions_at(firsts), asynchronous=False)
                raise_errors(done)
            except KafkaException as error:
                if error.args[0].code() not in _GROUP_IN_USE:
                    raise
                raise AlreadyRunning(
                    f"The group {self._context.name!r} still has members. Stop them first."
                ) from None

    def close(self) -> None:
        if self._member:
            self._member.close()
        with suppress(KafkaException):
            self._consumer.close()

    def _fail_once_settled(self, failure: CDCError, timeout: float) -> None:
        """Raising closes this reader, and then no one could commit what is still being handled."""
        if isinstance(failure, SourceUnavailable) or all(
            self._confirmed.get(place, 0) >= offset for place, offset in self._delivered.items()
        ):
            if isinstance(failure, OffsetGone):
                self._source.lost_place = failure.place
            raise failure
        self._context.stopping.wait(timeout)

    def _exists(self, committed: TopicPartition, ends: Mapping[str, int]) -> bool:
        """An offset beyond the end is left from a topic that was recreated, and is no progress."""
        if committed.offset <= ends[place_of(committed.topic, committed.partition)]:
            return True
        return bool(committed.offset <= self._consumer.get_watermark_offsets(committed, TIMEOUT)[1])

    def _topic_of(self, table: TableName) -> str:
        return f"{self._cluster.path}.{table}"

    def _ranges(self, topics: list[str]) -> dict[str, tuple[int, int]]:
        ranges = {}
        with self._explained():
            for topic in topics:
                for number in self._partitions.get(topic, ()):
                    partition = TopicPartition(topic, number)
                    found = self._consumer.get_watermark_offsets(partition, TIMEOUT)
                    ranges[place_of(topic, number)] = found
        return ranges

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # Polling serves the callbacks that renew a token and that tell an error's cause.
        try:
            self._consumer.poll(0)
            yield
        except KafkaException as error:
            self._consumer.poll(0)
            raise self._cluster.explain(error.args[0]) from None


def _time_of(event: ChangeEvent) -> int:
    return event.commit.committed_us

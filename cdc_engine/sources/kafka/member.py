"""One member of the consumer group, on a thread of its own.

It must poll however slow the handlers are, and it gives up a partition only once all that it has
handed out from it is handled and committed. Otherwise the next owner would repeat those changes
while this one is still applying them, out of order.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, Final

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from cdc_engine.errors import CDCError, PositionLost, SourceUnavailable
from cdc_engine.sources.base import BATCH_BYTES
from cdc_engine.sources.kafka.cluster import TIMEOUT, Cluster

_TICK_SECONDS: Final = 0.05
_MOST_MESSAGES: Final = 1000
# Pausing discards what was fetched ahead, so it waits for a real hold-up.
_PAUSE_SECONDS: Final = 1.0
_LAST_COMMIT_SECONDS: Final = 3.0
_GIVEN_AWAY: Final = (KafkaError._MAX_POLL_EXCEEDED, KafkaError.UNKNOWN_TOPIC_OR_PART)

Offsets = Mapping[str, int]
"""The next offset of each partition, by `place_of`."""


def place_of(topic: str, partition: int) -> str:
    return f"{topic}:{partition}"


def partitions_at(offsets: Offsets) -> list[TopicPartition]:
    split = ((*place.rpartition(":"), offset) for place, offset in offsets.items())
    return [TopicPartition(topic, int(number), offset) for topic, _, number, offset in split]


def offsets_in(partitions: Iterable[Any]) -> dict[str, int]:
    return {place_of(p.topic, p.partition): p.offset for p in partitions}


def raise_errors(partitions: Iterable[Any]) -> None:
    """The client raises only for a request that failed as a whole."""
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)


class OffsetGone(PositionLost):
    place: str


class Member:
    """`start` holds where it is ahead of the group's offsets, and for the `rewound` in any case."""

    def __init__(
        self, consumer: Any, cluster: Cluster, start: Offsets, rewound: set[str], in_group: bool
    ) -> None:
        self._consumer = consumer
        self._cluster = cluster
        self._in_group = in_group
        self._changed = threading.Condition()
        self._fetched: list[Any] = []
        self._pending: list[Any] = []  # Polled, and not yet among the fetched.
        self._handed_out: dict[str, int] = {}
        self._handled: Offsets = {}
        self._committed: dict[str, int] = {}
        self._start = start
        self._rewound = rewound
        self._owned: set[str] = set()
        self._topics: Mapping[str, list[int]] = {}
        self._error: BaseException | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="cdc-kafka", daemon=True)
        self._thread.start()

    def follow(self, topics: Mapping[str, list[int]]) -> None:
        """Each topic comes with the numbers of its partitions."""
        self._topics = topics

    def take(self, timeout: float) -> list[Any]:
        """Messages and end-of-partition marks, in order for each partition."""
        with self._changed:
            self._changed.wait_for(lambda: self._fetched or self._error, timeout)
            taken, self._fetched = self._fetched, []
            if not taken and self._error:
                raise self._error
            for message in taken:
                if message.value() is not None and not message.error():
                    place = place_of(message.topic(), message.partition())
                    self._handed_out[place] = message.offset() + 1
            self._changed.notify_all()
            return taken

    def confirm(self, handled: Offsets) -> None:
        with self._changed:
            self._handled = handled
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(TIMEOUT)

    def _run(self) -> None:
        try:
            self._poll_until_closed()
        except BaseException as error:
            explained = isinstance(error, KafkaException) and self._cluster.explain(error.args[0])
            with self._changed:
                self._error = explained or error
                self._changed.notify_all()
        with self._changed:
            self._changed.wait_for(lambda: self._closing)
        with suppress(KafkaException, CDCError):
            deadline = monotonic() + _LAST_COMMIT_SECONDS
            while not self._commit() and monotonic() < deadline:
                self._consumer.poll(_TICK_SECONDS)  # A rebalance only ends if it is served.
        with suppress(KafkaException, CDCError):
            self._consumer.close()

    def _poll_until_closed(self) -> None:
        consumer, paused, taken_at = self._consumer, False, monotonic()
        subscribed: Mapping[str, list[int]] = {}
        while not self._closing:
            if self._topics != subscribed:
                subscribed = self._topics
                self._subscribe(subscribed)
            self._commit()
            with self._changed:
                has_room = self._changed.wait_for(
                    lambda: not self._fetched or self._closing, _TICK_SECONDS
                )
            if has_room:
                if paused:
                    consumer.resume(consumer.assignment())
                paused, taken_at = False, monotonic()
                self._fetch()
            elif monotonic() - taken_at > _PAUSE_SECONDS:
                paused = True
                consumer.pause(consumer.assignment())
                self._fetch()

    def _fetch(self) -> None:
        message, size, messages = self._consumer.poll(_TICK_SECONDS), 0, []
        try:
            while message is not None:
                error = message.error()
                if error is None or error.code() == KafkaError._PARTITION_EOF:
                    messages.append(message)
                    size += len(message) * 4
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    place = place_of(message.topic(), message.partition())
                    gap = OffsetGone(f"The partition {place} no longer holds the group's offset.")
                    gap.place = place
                    raise gap
                elif error.code() not in _GIVEN_AWAY:
                    raise self._cluster.explain(error)
                if size >= BATCH_BYTES or len(messages) >= _MOST_MESSAGES:
                    break
                self._pending = messages
                message = self._consumer.poll(0)
        finally:
            with self._changed:
                self._fetched += messages
                self._pending = []
                self._changed.notify_all()

    def _subscribe(self, topics: Mapping[str, list[int]]) -> None:
        if not self._in_group:
            places = {place_of(topic, number) for topic in topics for number in topics[topic]}
            added = places - offsets_in(self._consumer.assignment()).keys()
            starts = {place: self._start.get(place, OFFSET_BEGINNING) for place in added}
            self._consumer.incremental_assign(partitions_at(starts))
        elif topics:
            callbacks = {"on_assign": self._assign, "on_revoke": self._revoke}
            self._consumer.subscribe(list(topics), on_lost=self._forget, **callbacks)
        else:
            self._consumer.unsubscribe()

    def _assign(self, consumer: Any, partitions: list[Any]) -> None:
        found = consumer.committed(partitions, TIMEOUT) if partitions else []
        raise_errors(found)  # Such a partition would look new, and be read from its start.
        committed = offsets_in(found)
        committed |= dict.fromkeys(self._rewound & committed.keys(), -1)
        self._rewound -= committed.keys()
        starts = {}
        for place, offset in committed.items():
            # What this process read before a reconnect is still on its way to the handlers.
            known = max(offset, self._start.get(place, -1))
            starts[place] = known if known >= 0 else OFFSET_BEGINNING
        self._committed |= committed
        self._owned |= starts.keys()
        consumer.incremental_assign(partitions_at(starts))

    def _revoke(self, consumer: Any, partitions: list[Any]) -> None:
        places = offsets_in(partitions).keys()

        def is_handled(place: str) -> bool:
            return self._handled.get(place, 0) >= self._handed_out.get(place, 0)

        with self._changed:
            self._discard(places)
            self._changed.wait_for(lambda: self._closing or all(map(is_handled, places)))
        self._commit()
        self._forget(consumer, partitions)

    def _forget(self, consumer: Any, partitions: list[Any]) -> None:
        places = offsets_in(partitions).keys()
        with self._changed:
            self._discard(places)
            self._owned -= places

    def _discard(self, places: Iterable[str]) -> None:
        for held in (self._fetched, self._pending):
            held[:] = [m for m in held if place_of(m.topic(), m.partition()) not in places]

    def _commit(self) -> bool:
        """Whether nothing is left to commit."""
        due = {
            place: offset
            for place, offset in self._handled.items()
            if place in self._owned and offset > self._committed[place]
        }
        if not due:
            return True
        try:
            done = self._consumer.commit(offsets=partitions_at(due), asynchronous=False)
        except KafkaException as error:
            if isinstance(refusal := self._cluster.explain(error.args[0]), SourceUnavailable):
                return False  # As during a rebalance. The next round tries again.
            raise refusal from None
        self._committed |= offsets_in(partition for partition in done if not partition.error)
        return not any(partition.error for partition in done)

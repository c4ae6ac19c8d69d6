import threading

import pytest
from confluent_kafka import KafkaError

from cdc_engine import (
    AlreadyRunning,
    ConfigurationError,
    DecodeError,
    Engine,
    HandlerError,
    PositionLost,
)
from cdc_engine.sources.kafka import reader
from cdc_engine.sources.kafka.member import Member
from cdc_engine.transforms import mask
from tests.kafka.broker import OFFSET_COMMIT, change
from tests.support.helpers import PATIENCE, collecting, drain, wait_until

ORDERS, ITEMS = "shop.public.orders", "shop.public.items"


def keys(events):
    return [event.key["id"] for event in events]


@pytest.fixture
def orders(broker):
    broker.create(ORDERS)
    broker.send(ORDERS, map(change, range(5)))


def test_a_group_resumes_where_it_stopped_and_another_starts_afresh(broker, orders):
    assert keys(drain(broker.source())) == [0, 1, 2, 3, 4]
    assert broker.committed("test", ORDERS) == 5
    broker.send(ORDERS, [change(5), ({"id": 5}, None)])
    assert keys(drain(broker.source())) == [5]
    assert broker.committed("test", ORDERS) == 7
    assert keys(drain(broker.source(), "other")) == [0, 1, 2, 3, 4, 5]


def test_a_stop_in_the_middle_commits_just_what_was_handled(broker, orders):
    engine = Engine(broker.source(), name="test")
    engine.on_change(lambda event: event.key["id"] == 2 and engine.stop())
    engine.run(timeout=PATIENCE)
    assert broker.committed("test", ORDERS) == 3


def test_a_commit_that_is_refused_at_the_stop_is_tried_again(broker, orders):
    engine = Engine(broker.source(), name="test")

    @engine.on_change
    def stop_at_once(event):
        broker.refuse(OFFSET_COMMIT, *[KafkaError.REBALANCE_IN_PROGRESS] * 3)
        engine.stop()

    engine.run(timeout=PATIENCE)
    assert broker.committed("test", ORDERS) == 1


@pytest.mark.parametrize("bad", [0, 3])
def test_a_failing_handler_commits_nothing_from_its_event_on(broker, orders, bad):
    engine = Engine(broker.source(), name="test")
    engine.on_change(lambda event: 1 / (event.key["id"] - bad))
    with pytest.raises(HandlerError):
        engine.run(until_caught_up=True, timeout=PATIENCE)
    assert broker.committed("test", ORDERS) == bad
    assert keys(drain(broker.source())) == list(range(bad, 5))


@pytest.mark.parametrize(
    "value",
    [
        b"\0\0\0\0\1private",
        b"",
        b"[]",
        {"id": 1, "body": "private"},
        change(1)[1] | {"op": "x"},
        change(1)[1] | {"after": None},
        change(1)[1] | {"after": "private"},
    ],
    ids=["avro", "empty", "list", "flat", "op", "no row", "text row"],
)
def test_a_record_that_is_no_envelope_stops_the_stream_there(broker, orders, value):
    broker.send(ORDERS, [({"id": 1}, value), change(6)])
    engine, events = collecting(broker.source())
    with pytest.raises(DecodeError, match=f"offset 5 of {ORDERS}:0") as raised:
        engine.run(until_caught_up=True, timeout=PATIENCE)
    assert "private" not in str(raised.value)
    assert keys(events) == [0, 1, 2, 3, 4]
    assert broker.committed("test", ORDERS) == 5


def test_only_the_named_tables_of_the_prefix_are_read(broker, orders):
    for topic in (ITEMS, "shop", "shop.transaction", "shop2.public.orders"):
        broker.send(topic, [change(9)])
    assert {event.topic for event in drain(broker.source(), "all")} == {ORDERS, ITEMS}
    assert keys(drain(broker.source(), tables=["items"])) == [9]
    with pytest.raises(ConfigurationError, match="orders"):
        drain(broker.source(), tables=["ordres"])


def test_filters_and_transforms_work_as_on_a_database(broker):
    broker.create(ORDERS)
    old = {"before": {"id": 1, "n": 0, "phone": "1"}}
    updates = [change(1, "u", n=0, phone="2"), change(1, "u", n=1, phone="1")]
    broker.send(ORDERS, [(key, value | old) for key, value in updates])
    engine, events = Engine(broker.source(), name="test", transforms=[mask("phone")]), []
    engine.on_change("orders", columns=["n"])(events.append)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert [event.after for event in events] == [{"id": 1, "n": 1, "phone": "****"}]


def watching(broker, column):
    engine, events = Engine(broker.source(), name="test"), []
    engine.on_change("orders", columns=[column])(events.append)
    return engine, events


def update(**row):
    key, value = change(1, "u", **row)
    return key, value | {"before": {"id": 1, **dict.fromkeys(row)}}


def test_columns_are_checked_against_the_newest_row(broker):
    broker.create(ORDERS)
    broker.send(ORDERS, [update(n=1), update(n=1, status="paid"), ({"id": 1}, None)])
    with pytest.raises(ConfigurationError, match="'stauts'. Did you mean status"):
        watching(broker, "stauts")[0].run(until_caught_up=True, timeout=PATIENCE)
    engine, events = watching(broker, "status")
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert [event.after["status"] for event in events] == ["paid"]


def test_on_an_empty_topic_columns_are_checked_at_the_first_update(broker):
    broker.create(ORDERS)
    engine, _ = watching(broker, "stauts")
    engine.start()
    engine.wait_caught_up(PATIENCE)
    broker.send(ORDERS, [update(status="paid")])
    with pytest.raises(ConfigurationError, match="'stauts'. Did you mean status"):
        engine.wait(PATIENCE)
    assert broker.committed("test", ORDERS) == 0


def test_a_misspelt_mask_delivers_nothing(broker):
    broker.send(ORDERS, [change(1, phone="555-0100")])
    engine, events = collecting(broker.source(), transforms=[mask("phnoe")])
    with pytest.raises((ConfigurationError, HandlerError), match="phnoe"):
        engine.run(until_caught_up=True, timeout=PATIENCE)
    assert events == []


@pytest.mark.parametrize("options", [{}, {"ephemeral": True}], ids=["group", "ephemeral"])
def test_a_topic_that_appears_later_is_read_from_its_start(broker, orders, options):
    engine, events = collecting(broker.source(), **options)
    with engine:
        engine.wait_caught_up(PATIENCE)
        broker.send(ORDERS, [change(5)])
        wait_until(lambda: 5 in keys(events))
        broker.send(ITEMS, [change(6)])
        engine.wait_caught_up(15)
    assert keys(events) == ([5, 6] if options else list(range(7)))
    assert broker.committed("test", ORDERS) == (0 if options else 6)


def test_two_members_share_the_partitions_and_one_takes_over(broker, monkeypatch):
    broker.create(ORDERS, partitions=4)
    assign, owners = Member._assign, set()

    def note_owner(member, consumer, partitions):
        assign(member, consumer, partitions)
        if partitions:
            owners.add(member)

    monkeypatch.setattr(Member, "_assign", note_owner)

    def send(numbers):
        for n in numbers:
            broker.send(ORDERS, [change(n)], partition=n % 4)

    (first, by_first), (second, by_second) = (collecting(broker.source()) for _ in range(2))
    sent = 0

    def all_arrived():
        return len({*keys(by_first), *keys(by_second)}) == sent

    def send_until(condition):
        nonlocal sent
        while not condition():
            send(range(sent, sent + 4))
            sent += 4
            wait_until(all_arrived)

    with second:
        send_until(lambda: by_second)
        # The mock refuses commits while members join, and what is uncommitted then may repeat.
        wait_until(lambda: broker.committed("test", ORDERS) == sent)
        with first:
            wait_until(lambda: len(owners) == 2)
            send_until(lambda: by_first)
            first.wait_caught_up(PATIENCE)
            second.wait_caught_up(PATIENCE)
            counts = len(by_first), len(by_second)
            send(range(sent, sent + 8))
            first.wait_caught_up(PATIENCE)
            assert (len(by_first) - counts[0], len(by_second) - counts[1]) == (4, 4)
        send(range(sent + 8, sent + 12))
        second.wait_caught_up(PATIENCE)
    assert sorted(keys(by_first + by_second)) == list(range(sent + 12))


@pytest.mark.long
def test_a_partition_changes_hands_only_once_its_events_are_handled(broker):
    broker.create(ORDERS, partitions=2)
    for partition in (0, 1):
        broker.send(ORDERS, map(change, range(partition, 400, 2)), partition=partition)
    handled, busy = [], threading.Event()
    first, second = (Engine(broker.source(), name="test") for _ in range(2))
    second.on_change(handled.append)

    @first.on_change
    def slowly(event):
        busy.set()
        threading.Event().wait(0.01)  # So that the backlog outlasts the rebalance.
        handled.append(event)

    with first:
        assert busy.wait(PATIENCE)
        with second:
            second.wait_caught_up(PATIENCE)
            broker.send(ORDERS, [change(400)], partition=0)
            broker.send(ORDERS, [change(401)], partition=1)
            second.wait_caught_up(PATIENCE)
    assert second.status().events > 0
    for partition in (0, 1):
        assert [key for key in keys(handled) if key % 2 == partition] == [*range(partition, 402, 2)]


@pytest.mark.long
def test_a_slow_handler_keeps_its_partitions(broker):
    broker.create(ORDERS)
    broker.send(ORDERS, (change(n, body="x" * 2000) for n in range(2000)))
    engine, events = collecting(f"{broker.source()}&max.poll.interval.ms=2000")
    # The handler's slowness is what is tested, so here the clock is the condition.
    engine.on_change(lambda event: event.key["id"] == 0 and threading.Event().wait(5))
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert keys(events) == list(range(2000))
    assert broker.committed("test", ORDERS) == 2000


@pytest.mark.long
def test_an_outage_shows_in_the_status_and_nothing_is_lost_or_repeated(broker, orders, monkeypatch):
    monkeypatch.setattr(reader, "TIMEOUT", 1.0)
    engine, events = collecting(broker.source())
    with engine:
        engine.wait_caught_up(PATIENCE)
        broker.stop()
        wait_until(lambda: not engine.status().healthy, 20)
        broker.start()
        broker.send(ORDERS, [change(5)])
        engine.wait_caught_up(PATIENCE)
        assert engine.status().healthy
    assert keys(events) == list(range(6))


def expire_by_retention(broker):
    broker.commit("test", ORDERS, 1)
    for n in range(5, 13):  # The mock keeps 5 MB of a partition.
        broker.send(ORDERS, [change(n, body="x" * 900_000)])


def recreate_the_topic(broker):
    broker.commit("test", ORDERS, 100)


@pytest.mark.parametrize(
    "lose", [pytest.param(expire_by_retention, marks=pytest.mark.long), recreate_the_topic]
)
def test_a_gap_is_an_error_unless_starting_over_is_allowed(broker, orders, lose):
    broker.send(ITEMS, [change(-1)], partition=0)
    broker.commit("test", ITEMS, 1)
    lose(broker)
    with pytest.raises(PositionLost, match=f"{ORDERS}:0"):
        drain(broker.source())
    engine, events = collecting(broker.source(), snapshot="when_needed")
    engine.run(until_caught_up=True, timeout=15)
    assert [e.key_json() for e in events] == [
        record.key.replace(b" ", b"") for record in broker.records(ORDERS)
    ]
    assert engine.status().gaps == 1
    assert broker.committed("test", ORDERS) == events[-1].key["id"] + 1


def test_drop_puts_the_group_back_to_the_start(broker, orders):
    broker.commit("test", ORDERS, 4)
    Engine(broker.source(), name="test").drop()
    assert keys(drain(broker.source())) == [0, 1, 2, 3, 4]


def test_a_group_with_members_cannot_be_dropped(broker, orders):
    broker.refuse(OFFSET_COMMIT, KafkaError.UNKNOWN_MEMBER_ID)
    with pytest.raises(AlreadyRunning, match="still has members"):
        Engine(broker.source(), name="test").drop()


def test_the_group_protocol_of_kafka_4_works(broker, orders):
    url = f"{broker.url}/shop?group.protocol=consumer&fetch.wait.max.ms=20"
    assert keys(drain(url)) == [0, 1, 2, 3, 4]
    assert broker.committed("test", ORDERS) == 5


def test_what_kafka_cannot_offer_is_refused(broker, orders):
    with pytest.raises(ConfigurationError, match="start_at"):
        drain(broker.source(), start_at="0")
    engine = Engine(broker.source(), name="test")
    engine.on_transaction(print)
    with pytest.raises(ConfigurationError, match="on_batch"):
        engine.run(until_caught_up=True)

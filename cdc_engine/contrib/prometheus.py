"""A Prometheus collector. It reads `engine.status()` at each scrape and adds no work to events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cdc_engine.contrib.monitoring import worker
from cdc_engine.engine import Engine
from cdc_engine.runtime.status import State, Status

__all__ = ["EngineCollector"]

# For each metric: its kind, its help, and its labels beside `engine` and `worker`.
_METRICS: Final = {
    "healthy": (GaugeMetricFamily, "1 while the engine works or stands by.", ()),
    "state": (GaugeMetricFamily, "1 for the engine's current state.", ("state",)),
    "lag_seconds": (GaugeMetricFamily, "Age of the change being handled.", ()),
    "retained_log_bytes": (GaugeMetricFamily, "WAL or binlog behind the stored position.", ()),
    "snapshots_unfinished": (GaugeMetricFamily, "Tables that are still to be read.", ()),
    "events": (CounterMetricFamily, "Events delivered.", ("table", "op")),
    "handler_seconds": (CounterMetricFamily, "Time spent on transforms and handlers.", ()),
    "handler_errors": (CounterMetricFamily, "Handler calls that raised.", ()),
}


class EngineCollector(Collector):
    """Register one for all engines, as in `REGISTRY.register(EngineCollector(engine))`."""

    def __init__(self, *engines: Engine) -> None:
        self._engines = engines

    def collect(self) -> list[Metric]:
        families = {
            name: kind(f"cdc_engine_{name}", help, labels=["engine", "worker", *labels])
            for name, (kind, help, labels) in _METRICS.items()
        }
        for engine in self._engines:
            # Workers behind one port answer in turn, and their counters must not be mixed up.
            common = [engine.name, worker()]
            for name, value, labels in _samples(engine.status()):
                if value is not None:
                    families[name].add_metric([*common, *labels], float(value))
        return list(families.values())


def _samples(status: Status) -> Iterator[tuple[str, float | None, list[str]]]:
    yield "healthy", status.healthy, []
    for state in get_args(State):
        yield "state", state == status.state, [state]
    yield "lag_seconds", status.lag_seconds, []
    yield "retained_log_bytes", status.lag_bytes, []
    yield "snapshots_unfinished", sum(s.state != "done" for s in status.snapshots.values()), []
    for table, counts in status.counts.items():
        for op, count in counts.items():
            yield "events", count, [table, op]
    yield "handler_seconds", status.handler_seconds, []
    yield "handler_errors", status.handler_errors, []

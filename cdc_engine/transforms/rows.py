"""Filtering rows, and choosing their topics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cdc_engine.commits import Op
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.tables import Table
from cdc_engine.transforms.base import Step, Tables, TableTransform, reshaped


class where(TableTransform):
    """Deliver only the rows that pass `test`, so that a copy holds exactly those.

    An update that takes a row out of the set becomes a delete, and one that brings it in a create.
    Where the old row is unknown, it may have been in the set, so its delete is delivered.
    """

    def __init__(self, test: Callable[[dict[str, Any]], object], *, table: Tables = None) -> None:
        super().__init__(table)
        if not callable(test):
            raise ConfigurationError('where() takes a function, as in lambda row: row["paid"].')
        self._test = test

    def plan(self, table: Table) -> Step:
        return Step(reshaped(table), self._filter)

    def _filter(self, event: ChangeEvent) -> ChangeEvent | None:
        before, after, was_in = event.before, event.after, None
        if before is not None and _has_whole_old_row(event):
            was_in = bool(self._test(before))
        if after is None:
            return None if was_in is False else event
        if self._test(after):
            return event.replace(op=Op.CREATE, before=None) if was_in is False else event
        if event.op is not Op.UPDATE or was_in is False:
            return None
        if was_in is None:
            before = {name: after[name] for name in (k.partition(".")[0] for k in event.shape.key)}
            event.exact_before = None
        return event.replace(op=Op.DELETE, before=before, after=None, exact_after=None)


class route(TableTransform):
    """Set the topic: to a text with `{topic}`, `{namespace}` and `{table}`, or by a function."""

    def __init__(self, topic: str | Callable[[ChangeEvent], str], *, table: Tables = None) -> None:
        super().__init__(table)
        self._topic = topic if callable(topic) else _from_template(topic)

    def plan(self, table: Table) -> Step:
        return Step(reshaped(table), self._route)

    def _route(self, event: ChangeEvent) -> ChangeEvent:
        topic = self._topic(event)
        if not topic or not isinstance(topic, str):
            raise ConfigurationError("The function of route() must return a topic's name.")
        event.topic = topic
        return event


def _has_whole_old_row(event: ChangeEvent) -> bool:
    keys = {name.partition(".")[0] for name in event.shape.key}
    if event.shape.columns:
        return event.shape.old_rows_fix is None and len(event.before or ()) >= len(
            event.shape.columns
        )
    return not keys.issuperset(event.before or ())


def _from_template(template: str) -> Callable[[ChangeEvent], str]:
    try:
        template.format(topic="", namespace="", table="")
    except (LookupError, ValueError, AttributeError):
        raise ConfigurationError(
            f"route({template!r}) can only fill in {{topic}}, {{namespace}} and {{table}}."
        ) from None
    return lambda event: template.format(
        topic=event.topic, namespace=event.shape.name.namespace, table=event.table
    )

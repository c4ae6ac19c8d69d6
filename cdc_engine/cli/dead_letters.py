"""`dead-letters`: list, retry or discard the calls that an engine has set aside."""

from __future__ import annotations

import sys
from argparse import Namespace

import orjson

from cdc_engine.cli.output import printable
from cdc_engine.cli.targets import Target
from cdc_engine.dead_letters import DeadLetters, Letter
from cdc_engine.errors import ConfigurationError


def dead_letters(arguments: Namespace) -> int:
    target = Target(arguments)
    engine = target.engine
    letters = DeadLetters() if target.is_url else DeadLetters.of(engine)
    if arguments.retry:
        if not engine.handlers:
            raise ConfigurationError("A retry needs the handlers. Name the engine: module:engine.")
        outcome = letters.replay(engine, *([] if arguments.retry == ["all"] else arguments.retry))
        for id, error in outcome.failed.items():
            print(printable(f"{id} failed: {error}"))
        print(f"{len(outcome.succeeded)} succeeded, {len(outcome.failed)} failed.")
        return 1 if outcome.failed else 0
    # One at a time from the shelf: there can be more letters than fit in memory.
    with letters._shelf(engine) as shelf:
        if arguments.discard:
            ids = list(shelf.ids()) if arguments.discard == ["all"] else arguments.discard
            missing = [id for id in ids if not shelf.remove(id)]
            print(f"Discarded {len(ids) - len(missing)}.")
            if missing:
                raise ConfigurationError(f"There is no dead letter {', '.join(missing)}.")
            return 0
        count = 0
        for letter in filter(None, map(shelf.get, shelf.ids())):
            print(_as_json(letter) if arguments.json else _as_text(letter))
            count += 1
    print(f"{count} dead letter{'s' * (count != 1)}.", file=sys.stderr)
    return 0


def _as_text(letter: Letter) -> str:
    events, subject = letter.events, letter.kind
    if events:
        more = f" and {len(events) - 1} more" if len(events) > 1 else ""
        subject = f"{events[0].op} {events[0].shape.name} {events[0].key}{more}"
    heading = f"{letter.id} {letter.failed_at:%Y-%m-%d %H:%M:%S %Z} {letter.handler}: {subject}"
    return f"{printable(heading)}\n  {printable(letter.error)} (attempt {letter.attempts})"


def _as_json(letter: Letter) -> str:
    fields = {name: value for name, value in vars(letter).items() if name != "argument"}
    return orjson.dumps(fields | {"events": [e.to_dict() for e in letter.events]}).decode()

"""`tail` and `run`."""

from __future__ import annotations

import sys
import threading
from argparse import Namespace
from contextlib import closing

from cdc_engine.cli.output import print_diffs, print_json_lines, progress
from cdc_engine.cli.targets import Target, load
from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError
from cdc_engine.runtime.plan import Plan
from cdc_engine.sources.base import Context


def tail(arguments: Namespace) -> int:
    target = Target(arguments, default_name="tail")
    settings = target.engine._settings
    own = Plan(settings, target.engine._handlers).patterns
    engine = Engine(
        settings.source,
        # Transforms are checked against the tables that they name.
        tables=[*own, *target.tables] if settings.transforms else target.tables or own,
        transforms=settings.transforms,
        topic_prefix=settings.topic_prefix,
        ephemeral=True,
    )
    format = arguments.format or ("diff" if sys.stdout.isatty() else "json")
    show = print_diffs if format == "diff" else print_json_lines
    engine.on_batch(*target.tables, ops=arguments.ops, max_wait=0)(show)
    # An engine waits for a server that is down. Whoever typed the wrong port should be told.
    with closing(settings.source.connect(Context(engine.name, engine.name, ephemeral=True))):
        pass
    ended = threading.Event()
    threading.Thread(target=_announce, args=[engine, ended], daemon=True).start()
    try:
        engine.run()
    finally:
        ended.set()
    return 0


def _announce(engine: Engine, ended: threading.Event) -> None:
    while not ended.wait(0.02):
        if engine.status().state == "streaming":
            print("Listening for changes. Ctrl-C stops.", file=sys.stderr, flush=True)
            return


def run(arguments: Namespace) -> int:
    target = Target(arguments)
    target.refuse_tables_unless_url()
    engine = target.engine
    for reference in arguments.handlers:
        if ":" not in reference:
            raise ConfigurationError(f"Write --handler {reference}:FUNCTION.")
        handler = load(reference, "")
        engine.on_change()(handler)
    if not engine.handlers and not target.is_code:
        engine.on_batch(print_json_lines)

    def rows_read() -> dict[str, int]:
        snapshots = engine.status().snapshots.items()
        return {table: each.rows for table, each in snapshots if each.state != "done" and each.rows}

    with progress(rows_read, " rows"):
        engine.run(arguments.until_caught_up, arguments.timeout)
    if arguments.until_caught_up and engine._was_stopped:
        raise KeyboardInterrupt  # A script must not take this for having caught up.
    return 0

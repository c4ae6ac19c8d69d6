"""`cdc-engine replicate`: keep a copy of one database in another."""

from __future__ import annotations

import argparse
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final

from cdc_engine.cli.output import printable
from cdc_engine.cli.targets import PUBLICATION_HELP, source_at
from cdc_engine.errors import AlreadyRunning, CDCError, HandlerError

if TYPE_CHECKING:
    from cdc_engine.runtime.status import Status
    from cdc_engine.sinks.replication import Replication

_TERMINAL_SECONDS: Final = 0.5
_LOG_SECONDS: Final = 5.0


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("replicate", help="keep a copy of a database in another one")
    option = parser.add_argument
    option("source", metavar="SOURCE", help="a PostgreSQL, MySQL or MongoDB URL")
    option("target", metavar="TARGET", help="the same, or sqlite:///FILE")
    option("--name", required=True, help="identifies the position, which the target keeps")
    option("--publication", metavar="NAME", help=PUBLICATION_HELP)
    option("--tables", nargs="+", action="extend", metavar="TABLE", help="names or globs")
    option(
        "--snapshot",
        choices=["initial", "never", "when_needed"],
        default="initial",
        help="when to copy existing rows",
    )
    option("--resnapshot", action="store_true", help="read the tables again and sweep stale rows")
    option("--overwrite", action="store_true", help="replace rows that the target already has")
    option("--two-way", action="store_true", help="the opposite direction runs too (PostgreSQL)")
    option("--quiet", action="store_true", help="show no progress")
    ending = parser.add_mutually_exclusive_group().add_argument
    ending("--until-caught-up", action="store_true", help="exit once the target is up to date")
    ending("--verify", action="store_true", help="catch up, compare; exit with 1 on a difference")
    ending("--drop", action="store_true", help="remove the slot and the position; keep the rows")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from cdc_engine.sinks.replication import Replication

    copy = Replication(
        source_at(arguments.source, arguments.publication),
        arguments.target,
        name=arguments.name,
        tables=arguments.tables,
        snapshot=arguments.snapshot,
        overwrite=arguments.overwrite,
        two_way=arguments.two_way,
        on_error=lambda error: "stop",
    )
    if arguments.drop:
        copy.drop()
        print(f"Dropped {copy.name}. The target keeps its rows.")
        return 0
    if arguments.resnapshot:
        copy.snapshot()
    try:
        with _progress(copy, arguments.quiet):
            if arguments.verify:
                _catch_up(copy)
            else:
                copy.run(until_caught_up=arguments.until_caught_up)
    except HandlerError as error:
        # The user wrote no handler, so its name would only hide the cause.
        raise error.__cause__ if isinstance(error.__cause__, CDCError) else error from None
    if copy.interrupted and (arguments.verify or arguments.until_caught_up):
        raise KeyboardInterrupt  # A script must not take this for having caught up.
    return _verify(copy) if arguments.verify else 0


def _catch_up(copy: Replication) -> None:
    try:
        copy.run(until_caught_up=True)
    except AlreadyRunning:
        with copy:  # As a standby, which asks the running process.
            copy.wait_caught_up()


def _verify(copy: Replication) -> int:
    comparisons = copy.verify()
    for comparison in comparisons:
        print(printable(str(comparison)))
    if all(comparison.equal for comparison in comparisons):
        print("The source and the target are equal.")
        return 0
    print("They differ. If the source was not being written to, repair with --resnapshot.")
    return 1


@contextmanager
def _progress(copy: Replication, quiet: bool) -> Iterator[None]:
    """One line that is rewritten on a terminal, and elsewhere a line whenever there is news."""
    done, terminal, shown = threading.Event(), sys.stderr.isatty(), ""

    def show() -> None:
        nonlocal shown
        line = _describe(copy.status())
        if line != shown and not quiet:
            print(f"\r{line}\x1b[K" if terminal else f"{line}\n", end="", file=sys.stderr)
            sys.stderr.flush()
        shown = line

    def keep_showing() -> None:
        while not done.wait(_TERMINAL_SECONDS if terminal else _LOG_SECONDS):
            show()

    thread = threading.Thread(target=keep_showing, name="cdc-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        show()
        if terminal and not quiet:
            print(file=sys.stderr)


def _describe(status: Status) -> str:
    copied = sum(ops.get("r", 0) for ops in status.counts.values())
    parts = [f"{copied:,} rows copied", f"{status.events - copied:,} changes"]
    states = [snapshot.state for snapshot in status.snapshots.values()]
    if states.count("done") < len(states):
        parts.append(f"{states.count('done')} of {len(states)} tables done")
    if status.lag_seconds is not None:
        parts.append(f"lag {status.lag_seconds:.1f} s")
    if status.lag_bytes is not None:
        parts.append(f"{status.lag_bytes / 1e6:,.1f} MB behind")
    if status.waiting_for:
        parts.append(f"waiting for {status.waiting_for}")
    return f"{status.state}: {', '.join(parts)}"

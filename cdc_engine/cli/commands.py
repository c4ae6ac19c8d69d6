"""The commands that `cdc-engine` and `manage.py cdc` share, and how errors become exit codes."""

from __future__ import annotations

import logging
import os
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib import import_module
from typing import Any, Final

from cdc_engine.cli.output import ReaderLeft, printable
from cdc_engine.cli.targets import PUBLICATION_HELP, URL_VARIABLES, whereabouts
from cdc_engine.engine import Engine
from cdc_engine.errors import (
    AlreadyRunning,
    CDCError,
    ConfigurationError,
    HandlerError,
    OffsetStoreUnavailable,
    PositionLost,
    SourceUnavailable,
)
from cdc_engine.runtime.status import logger

_EXIT_CODES: Final = {
    ConfigurationError: 2,
    SourceUnavailable: 3,
    OffsetStoreUnavailable: 3,
    TimeoutError: 3,
    PositionLost: 4,
    AlreadyRunning: 5,
}
_INTERRUPTED: Final = 130
_BROKEN_PIPE: Final = 141
_TARGET_HELP: Final = (
    "a URL, module:engine, or a Debezium .json or .properties file "
    f"(default: ${' or $'.join(URL_VARIABLES)})"
)


def add_engine_commands(commands: Any, project_engine: Callable[[], Engine] | None = None) -> None:
    """With `project_engine`, the commands take no TARGET."""

    def add(name: str, function: str, help: str, tables: bool = False, named: bool = True) -> Any:
        parser: ArgumentParser = commands.add_parser(name, help=help, description=help)
        parser.set_defaults(
            run=_lazily(function), project_engine=project_engine, takes_tables=tables
        )
        parser.set_defaults(words=[], name=None, offsets=None, start_at=None, publication=None)
        if project_engine is None:
            shown = "TARGET [TABLE ...]" if tables else "TARGET"
            parser.usage = f"%(prog)s [options] [{shown}]"
            parser.add_argument("words", nargs="*", metavar="TARGET", help=_TARGET_HELP)
            parser.add_argument("--publication", metavar="NAME", help=PUBLICATION_HELP)
            if named:
                parser.add_argument("--name", help="with a URL: the engine's name")
                parser.add_argument("--offsets", metavar="URL", help="its offset store")
        elif tables:
            parser.add_argument("words", nargs="*", metavar="TABLE")
        parser.add_argument("--verbose", action="store_true", help="log more, with tracebacks")
        return parser

    tail = add("tail", "running.tail", "print changes from now on; stores nothing", True, False)
    tail.add_argument("--ops", default="cudt", help="letters of the operations (default: cudt)")
    tail.add_argument("--format", choices=["diff", "json"], help="default: diff on a terminal")

    run = add("run", "running.run", "run an engine until it is stopped", tables=not project_engine)
    run.add_argument("--until-caught-up", action="store_true", help="end once nothing is waiting")
    run.add_argument("--timeout", type=float, metavar="SECONDS")
    run.set_defaults(handlers=[])
    if project_engine is None:
        run.add_argument("--start-at", metavar="OFFSET", help="Debezium's offsets file, or slot")
        run.add_argument(
            "--handler",
            action="append",
            dest="handlers",
            metavar="MODULE:FUNCTION",
            help="call it for each change, in place of printing JSON lines",
        )

    add(
        "doctor",
        "doctor.doctor",
        "report every set-up fault, each with its fix",
        not project_engine,
    )

    status = add("status", "admin.status", "show the stored position and who is running")
    status.add_argument("--json", action="store_true")

    snapshot = add("snapshot", "admin.snapshot", "have tables read again beside the stream", True)
    snapshot.add_argument("--wait", action="store_true", help="return when they have been read")

    letters = add(
        "dead-letters", "dead_letters.dead_letters", "list, retry or discard failed calls"
    )
    action = letters.add_mutually_exclusive_group()
    action.add_argument("--retry", nargs="+", metavar="ID", help='ids, or "all"')
    action.add_argument("--discard", nargs="+", metavar="ID", help='ids, or "all"')
    letters.add_argument("--json", action="store_true", help="list them with their events")

    drop = add("drop", "admin.drop", "remove a name's slot, publication and position")
    drop.add_argument("--yes", action="store_true", help="do not ask")


def execute(arguments: Namespace) -> int:
    verbose = getattr(arguments, "verbose", False)
    fallback, level = _FallbackLog(verbose), logger.level
    logger.addHandler(fallback)
    if verbose:
        logger.setLevel(logging.INFO)
    try:
        code = int(arguments.run(arguments))
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (CDCError, TimeoutError, BrokenPipeError) as error:
        return _report(error, verbose)
    finally:
        logger.removeHandler(fallback)
        logger.setLevel(level)


def _report(error: Exception, verbose: bool) -> int:
    if isinstance(error, BrokenPipeError) or isinstance(error.__cause__, ReaderLeft):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return _BROKEN_PIPE
    if verbose:
        traceback.print_exception(error)
    cause = error.__cause__ if isinstance(error, HandlerError) else None
    lines = f"{error}{whereabouts(cause) if cause else ''}".splitlines()
    print("cdc-engine:", "\n".join(map(printable, lines)), file=sys.stderr)
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)


def _lazily(function: str) -> Callable[[Namespace], int]:
    module, _, name = function.partition(".")
    return lambda arguments: int(
        getattr(import_module(f"cdc_engine.cli.{module}"), name)(arguments)
    )


class _FallbackLog(logging.Handler):
    """Shows the engine's log on stderr, unless the application has set up logging itself."""

    def __init__(self, tracebacks: bool) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        if logger.handlers == [self] and not logging.root.handlers:
            text = self.format(record) if self._tracebacks else printable(record.getMessage())
            print(text, file=sys.stderr)

"""The `cdc-engine` command."""

from __future__ import annotations

import argparse
import re
import signal
from collections.abc import Sequence
from typing import NoReturn

from cdc_engine import urls
from cdc_engine.cli import replicate
from cdc_engine.cli.commands import add_engine_commands, execute
from cdc_engine.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Its messages quote the arguments, and one of them may be a URL."""
        super().error(re.sub(r"\S*(@|password=)\S*", "***", urls.redact(message)))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser("cdc-engine", description="Embedded change data capture.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_engine_commands(commands)
    replicate.add_parser(commands)
    demo = commands.add_parser("demo", help="show changes streaming from a throwaway PostgreSQL")
    demo.set_defaults(run=_demo)
    parsed, rest = parser.parse_known_args(arguments)
    # argparse takes no more positional arguments once an option has come between them.
    if rest and (not hasattr(parsed, "words") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        parsed.words = [*parsed.words, *rest]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up then too.
    return execute(parsed)


def _demo(arguments: argparse.Namespace) -> int:
    from cdc_engine.cli.demo import demo

    demo()
    return 0

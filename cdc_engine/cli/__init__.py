"""The `cdc-engine` command."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Sequence

from cdc_engine.errors import CDCError
from cdc_engine.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("cdc-engine", description="Embedded change data capture.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="show changes streaming from a throwaway PostgreSQL")
    parser.parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up then too.
    from cdc_engine.cli.demo import demo

    try:
        demo()
    except CDCError as error:
        print(f"cdc-engine: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0

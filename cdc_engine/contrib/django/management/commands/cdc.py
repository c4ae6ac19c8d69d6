"""`manage.py cdc`: the commands of `cdc-engine`, on the project's engine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand

from cdc_engine.cli.commands import add_engine_commands, execute
from cdc_engine.contrib.django.handlers import project_engine


class Command(BaseCommand):
    help = "Run, inspect and operate change data capture."

    def add_arguments(self, parser: ArgumentParser) -> None:
        commands = parser.add_subparsers(required=True, metavar="COMMAND")
        add_engine_commands(commands, project_engine)

    def handle(self, *arguments: Any, **options: Any) -> None:
        with redirect_stdout(self.stdout._out):
            code = execute(Namespace(**options))
        if code:
            raise SystemExit(code)

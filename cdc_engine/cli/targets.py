"""From a command's TARGET to an engine."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
import traceback
from argparse import Namespace
from importlib import import_module
from pathlib import Path
from typing import Any, Final

from cdc_engine.engine import Engine
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.sources import source_from_url
from cdc_engine.sources.base import Source

PUBLICATION_HELP: Final = "with a PostgreSQL URL: an existing publication to read"
URL_VARIABLES: Final = ("CDC_ENGINE_URL", "DATABASE_URL")
_REFERENCE: Final = re.compile(r"[^:@=]+:[A-Za-z_][\w.]*|[^:@=]+\.py")
_DEBEZIUM_FILE: Final = re.compile(r"(?!.*://).*\.(json|properties)")
_OWN_FILES: Final = (
    f"{Path(__file__).parents[1]}{os.sep}",
    *map(sysconfig.get_path, ("stdlib", "purelib")),
    "<",
)


class Target:
    """An engine that a command names, and the tables named after it."""

    def __init__(self, arguments: Namespace, default_name: str | None = None) -> None:
        self.tables: list[str] = list(arguments.words)
        self.is_url = False
        self.is_code = bool(arguments.project_engine)
        if arguments.project_engine:
            self.engine: Engine = arguments.project_engine()
            return
        target = self.tables.pop(0) if self.tables and _is_target(self.tables[0]) else None
        misplaced = any("://" in word or "@" in word for word in self.tables)
        if misplaced or (self.tables and not arguments.takes_tables):
            raise ConfigurationError(
                "Name one TARGET, before any table: a URL, module:engine or a Debezium file."
            )
        self.tables = [name for word in self.tables for name in word.split(",") if name]
        if target and _DEBEZIUM_FILE.fullmatch(target):
            start_at, offsets = arguments.start_at, arguments.offsets
            self.engine = Engine.from_debezium(target, start_at=start_at, offsets=offsets)
        elif arguments.start_at:
            raise ConfigurationError("--start-at goes with a Debezium file.")
        elif target and _REFERENCE.fullmatch(target):
            self.engine, self.is_code = load(target, "engine"), True
            if not isinstance(self.engine, Engine):
                raise ConfigurationError(f"{target} is a {type(self.engine).__name__}, no Engine.")
        else:
            self.is_url = True
            self.engine = self._at(target or _url_from_environment(), arguments, default_name)
        if (arguments.name and not self.is_url) or (arguments.offsets and self.is_code):
            raise ConfigurationError(f"{target} has its own name and offsets. Drop those options.")
        if arguments.publication and not self.is_url:
            raise ConfigurationError(f"{target} names its own publication. Drop --publication.")

    def refuse_tables_unless_url(self) -> None:
        if self.tables and not self.is_url:
            raise ConfigurationError("That engine has its own tables. Name none here.")

    def _at(self, url: str, arguments: Namespace, default_name: str | None) -> Engine:
        source = source_at(url, arguments.publication)
        if not (name := arguments.name or default_name):
            raise ConfigurationError("Say which engine is meant, with --name.")
        return Engine(source, name=name, tables=self.tables or None, offsets=arguments.offsets)


def source_at(url: str, publication: str | None) -> Source:
    source = source_from_url(url)
    if not publication:
        return source
    from cdc_engine.sources.postgres import PostgresSource

    if not isinstance(source, PostgresSource):
        raise ConfigurationError("--publication goes with a postgresql:// URL.")
    return PostgresSource(url, publication=publication)


def load(reference: str, default_attribute: str) -> Any:
    """What `package.module:attribute` or `path/file.py:attribute` names."""
    module, _, attribute = reference.partition(":")
    folder = Path.cwd()
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise ConfigurationError(f"There is no file {module}.")
        folder, module = Path(module).absolute().parent, Path(module).stem
    sys.path[:0] = [str(folder), os.getcwd()]
    try:
        found = import_module(module)
        for name in (attribute or default_attribute).split("."):
            found = getattr(found, name)
    except CDCError:
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error}{whereabouts(error)}"
        raise ConfigurationError(f"Cannot load {reference}: {problem}") from error
    return found


def whereabouts(error: BaseException) -> str:
    """The last line of the user's own code in the traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OWN_FILES)]
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""


def _is_target(word: str) -> bool:
    """Also a mistyped URL, so that its password is never echoed as the name of a table."""
    return word.endswith((".py", ".json", ".properties")) or any(sign in word for sign in ":/@=")


def _url_from_environment() -> str:
    for variable in URL_VARIABLES:
        if url := os.environ.get(variable):
            return url
    raise ConfigurationError(f"Pass a database URL or module:engine, or set {URL_VARIABLES[0]}.")

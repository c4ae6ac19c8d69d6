"""A registered handler and its filters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from cdc_engine.commits import Op
from cdc_engine.errors import ConfigurationError

Kind = Literal["change", "batch", "transaction", "pull", "snapshot", "schema", "message"]
ALL_OPS = "crudt"


@dataclass(eq=False)
class Handler:
    function: Callable[[Any], Any]
    kind: Kind
    tables: tuple[str, ...] = ()
    ops: str = ALL_OPS
    columns: frozenset[str] = frozenset()
    max_size: int = 0
    max_wait: float = 0.0
    max_bytes: int = 0
    prefix: str | None = None

    def __post_init__(self) -> None:
        function = self.function
        if not callable(function):
            raise ConfigurationError(f"A handler is a function, not {function!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(f"{self.name} has a yield, so its body would never run.")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def takes_rows(self) -> bool:
        return self.kind in ("change", "batch", "transaction", "pull")


def by_id(handlers: Iterable[Handler]) -> dict[str, Handler]:
    """Ids are names, numbered in order of registration where several are equal."""
    found: dict[str, Handler] = {}
    for handler in handlers:
        id, number = handler.name, 1
        while id in found:
            number += 1
            id = f"{handler.name}#{number}"
        found[id] = handler
    return found


def name_of(function: Callable[..., Any]) -> str:
    # Not `repr`: that of a partial or a sink could show a password.
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def names(given: str | Iterable[Any], what: str) -> tuple[str, ...]:
    """One name, several, or a list of them, as a tuple."""
    if isinstance(given, str):
        return (given,)
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        raise ConfigurationError(f"{what} are given by name, as strings, not as {given!r}.")
    return tuple(name for part in given for name in names(part, what))


def row_filters(ops: str | Iterable[str], columns: str | Iterable[str] | None) -> dict[str, Any]:
    letters = "".join(ops)
    if not letters or not set(letters) <= set(Op) or len(set(letters)) < len(letters):
        raise ConfigurationError(
            f"ops={ops!r} is not valid. Combine the letters c (create), r (snapshot read), "
            'u (update), d (delete) and t (truncate), as in ops="cu".'
        )
    watched = frozenset(names(columns or (), "Columns"))
    if watched and Op.UPDATE not in letters:
        raise ConfigurationError('columns= filters updates, so add "u" to ops.')
    return {"ops": letters, "columns": watched}

"""Events for people and for pipes, and progress bars."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from typing import Any, Final

from cdc_engine.commits import Op
from cdc_engine.events import ChangeEvent

_STYLES: Final = {
    Op.CREATE: ("insert", 32),
    Op.READ: ("read", 36),
    Op.UPDATE: ("update", 33),
    Op.DELETE: ("delete", 31),
    Op.TRUNCATE: ("truncate", 35),
}
_LONGEST_VALUE: Final = 200
_PROGRESS_SECONDS: Final = 0.25


class ReaderLeft(BrokenPipeError):
    """The pipe on stdout, and no socket of a handler, is what broke."""


def printable(text: str) -> str:
    """Rows and names are other people's text, and must not control the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_json_lines(events: list[ChangeEvent]) -> None:
    _write(b"".join([event.to_json() + b"\n" for event in events]))


def print_diffs(events: list[ChangeEvent]) -> None:
    colored = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = "".join(f"{line}\n" for event in events for line in _diff(event, colored))
    _write(text.encode(sys.stdout.encoding, "backslashreplace"))


def _write(data: bytes) -> None:
    """Flushed, since the position moves on as soon as the handler returns."""
    try:
        rest = memoryview(data)
        while rest:  # Under PYTHONUNBUFFERED, a signal can cut a write short.
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise ReaderLeft from None


def _diff(event: ChangeEvent, colored: bool) -> Iterator[str]:
    word, color = _STYLES[event.op]
    word = f"\x1b[1;{color}m{word}\x1b[0m" if colored else word
    moment = datetime.fromtimestamp(event.commit.committed_us / 1e6)
    key, changed = event.key, event.changed
    subject = [str(event.shape.name), *(f"{name}={_shown(value)}" for name, value in key.items())]
    yield f"{moment:%H:%M:%S} {word} {printable(' '.join(subject))}"
    before, after = event.before or {}, event.after or {}
    row = after or before
    for name in row if changed is None else [n for n in {**before, **after} if n in changed]:
        if name not in key:
            old = f"{_shown(before[name])} -> " if changed and name in before else ""
            yield printable(f"  {name}: {old}{_shown(row.get(name))}")


def _shown(value: Any) -> str:
    text = "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


@contextmanager
def progress(
    counts: Callable[[], dict[str, int]], unit: str, total: int | None = None
) -> Iterator[None]:
    """On a terminal, with tqdm installed: a bar for each entry of `counts`, while it lasts."""
    if not (sys.stderr.isatty() and find_spec("tqdm")):
        yield
        return
    from tqdm import tqdm

    ending, bars = threading.Event(), dict[str, Any]()

    def draw() -> None:
        while not ending.wait(_PROGRESS_SECONDS):
            current = counts()
            for name in bars.keys() - current.keys():
                bars.pop(name).close()
            for name, count in current.items():
                if name not in bars:
                    bars[name] = tqdm(desc=printable(name), unit=unit, total=total, leave=False)
                bars[name].update(count - bars[name].n)

    drawer = threading.Thread(target=draw, name="cdc-progress", daemon=True)
    drawer.start()
    try:
        yield
    finally:
        ending.set()
        drawer.join()
        for bar in bars.values():
            bar.close()

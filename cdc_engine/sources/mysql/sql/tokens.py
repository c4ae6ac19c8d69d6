"""A statement as a stream of tokens. Only as much of the text is split as is asked for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Final, NamedTuple

_REAL_AS_FLOAT, _ANSI_QUOTES, _NO_BACKSLASH_ESCAPES = 1, 1 << 2, 1 << 20
_ESCAPES: Final = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPES.update({"%": "\\%", "_": "\\_"})


class Unsure(Exception):
    """The statement's effect cannot be told with certainty."""


class Dialect(NamedTuple):
    mariadb: bool
    inline_references: bool = True
    """Whether REFERENCES in a column's definition makes a foreign key. MySQL 8 ignores it."""
    sql_mode: int = 0

    @property
    def real(self) -> str:
        return "float" if self.sql_mode & _REAL_AS_FLOAT else "double"


class Token(NamedTuple):
    kind: str  # "word", "name" (a quoted one), "string", "hex" or "sign".
    text: str

    @property
    def keyword(self) -> str:
        return self.text.upper() if self.kind in ("word", "sign") else ""


@cache
def _pattern(mariadb: bool, backslashes: bool, ansi_quotes: bool) -> re.Pattern[str]:
    def quoted(mark: str, escapes: bool) -> str:
        inside = rf"[^{mark}\\]++|\\." if escapes else rf"[^{mark}]++"
        return rf"{mark}(?:{inside}|{mark}{mark})*+{mark}"

    names, strings = [quoted("`", False)], [quoted("'", backslashes)]
    (names if ansi_quotes else strings).append(quoted('"', backslashes and not ansi_quotes))
    # What stands in /*! ... */ was run: the server blanks the mark in those that it skipped.
    run = r"/\*M?!\d{0,6}" if mariadb else r"/\*!\d{0,6}"
    return re.compile(
        rf"(?P<skip>[ \t-\r]+|{run}|\*/|/\*.*?(?:\*/|\Z)|(?:\#|--(?=[ \t-\r]|$))[^\n]*)"
        rf"|(?P<name>{'|'.join(names)})|(?P<string>{'|'.join(strings)})"
        r"|(?P<hex>[xX]'[0-9a-fA-F]*'|0x[0-9a-fA-F]+\b)"
        # What is left open takes the rest, so that no text is searched twice.
        r"|(?P<word>[\w$\x80-\uffff]+)|(?P<sign>['\"`].*|.)",
        re.DOTALL,
    )


def _split(text: str, dialect: Dialect) -> Iterator[Token]:
    backslashes = not dialect.sql_mode & _NO_BACKSLASH_ESCAPES
    pattern = _pattern(dialect.mariadb, backslashes, bool(dialect.sql_mode & _ANSI_QUOTES))
    for match in pattern.finditer(text):
        kind, found = match.lastgroup or "", match[0]
        if kind == "string" and backslashes:
            found = re.sub(rf"(?s)\\(.)|{found[0] * 2}", _unescaped, found[1:-1])
        elif kind in ("string", "name"):
            found = found[1:-1].replace(found[0] * 2, found[0])
        if kind != "skip":
            yield Token(kind, found)


def _unescaped(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1], match[1]) if match[1] else match[0][0]


_END: Final = Token("", "")


class Tokens:
    def __init__(self, tokens: Iterable[Token]) -> None:
        self._rest = iter(tokens)
        self._ahead: list[Token] = []

    @classmethod
    def of(cls, text: str, dialect: Dialect) -> Tokens:
        return cls(_split(text, dialect))

    def __bool__(self) -> bool:
        return self.peek() is not _END

    def peek(self, distance: int = 0) -> Token:
        while len(self._ahead) <= distance:
            self._ahead.append(next(self._rest, _END))
        return self._ahead[distance]

    def take(self) -> Token:
        if not self:
            raise Unsure("the statement ends early")
        return self._ahead.pop(0)

    def at(self, *phrases: str) -> str:
        """The first of these keyword phrases that comes next, or an empty string."""
        for phrase in phrases:
            if all(self.peek(i).keyword == word for i, word in enumerate(phrase.split())):
                return phrase
        return ""

    def accept(self, *phrases: str) -> str:
        """Like `at`, and moves past it."""
        phrase = self.at(*phrases)
        del self._ahead[: len(phrase.split())]
        return phrase

    def name(self) -> str:
        token = self.take()
        if token.kind == "sign":
            raise Unsure(f"a name was expected at {token.text!r}")
        return token.text

    def dotted(self) -> list[str]:
        parts = [self.name()]
        while self.accept("."):
            parts.append(self.name())
        return parts

    def skip(self) -> None:
        """Move past one token, or one pair of parentheses."""
        self._unit()

    def parenthesized(self) -> Tokens:
        if not self.at("("):
            raise Unsure("a parenthesis was expected")
        return Tokens(self._unit()[1:-1])

    def items(self) -> Iterator[Tokens]:
        """The rest, cut at the commas that are outside parentheses."""
        while self:
            item: list[Token] = []
            while self and not self.accept(","):
                item += self._unit()
            yield Tokens(item)

    def _unit(self) -> list[Token]:
        unit, depth = [], 0
        while True:
            unit.append(self.take())
            depth += {"(": 1, ")": -1}.get(unit[-1].keyword, 0)
            if depth <= 0:
                return unit

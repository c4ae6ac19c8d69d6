"""The expressions and the condition of an index, which no pragma gives."""

from __future__ import annotations

import re
from typing import Final

_TOKEN: Final = re.compile(
    r"""\s+ | --[^\n]* | /\*.*?(?:\*/|\Z)
      | (?P<token>
            [xX]?(?:'[^']*')+ | \.?\d[\w.]*(?:(?<=[eE])[-+]\d+)?                     # literals
          | (?:"[^"]*")+ | (?:`[^`]*`)+ | \[[^\]]*\] | [\w$\x80-\U0010ffff]+         # names
          | ->> | -> | [<>=!|]+ | .                                                  # signs
        )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def parse(create_index: str) -> tuple[list[str], str]:
    """Each term without its direction, and the condition, with no table names in them."""
    tokens: list[str] = []
    for match in _TOKEN.finditer(create_index):
        if match["token"] == ".":
            tokens.pop()
        elif match["token"]:
            tokens.append(match["token"])
    rest = iter(tokens[tokens.index("(") + 1 :])
    terms: list[list[str]] = [[]]
    depth = 0
    for token in rest:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and not depth:
            terms.append([])
        else:
            terms[-1].append(token)
    bare = [term[:-1] if term[-1].upper() in ("ASC", "DESC") else term for term in terms]
    return [" ".join(term) for term in bare], " ".join([*rest][1:]) or "1"

"""Compares two sets of rows of any size, in any order."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Final

from cdc_engine.tables import TableName

_EXAMPLES: Final = 5
_DIFFERENCES: Final = """
SELECT key, sum(max(surplus, 0)), sum(max(-surplus, 0))
  FROM (SELECT key, sum(side) AS surplus FROM rows GROUP BY key, digest HAVING surplus <> 0)
 GROUP BY key
"""

# A row's key as text, which is empty with no key, and all of its content.
Fingerprint = tuple[str, bytes]


@dataclass(frozen=True)
class Comparison:
    """One table on both sides. A changed row with no key counts as missing and as extra."""

    table: str
    rows: int
    """In the source."""
    missing: int = 0
    extra: int = 0
    different: int = 0
    examples: tuple[str, ...] = ()
    """The keys of a few such rows."""
    absent: tuple[str, ...] = ()
    """Columns, indexes or the table itself, where the target lacks them."""

    @property
    def equal(self) -> bool:
        return not (self.missing or self.extra or self.different or self.absent)

    def __str__(self) -> str:
        counts = {"missing": self.missing, "extra": self.extra, "different": self.different}
        faults = [f"{count:,} {kind}" for kind, count in counts.items() if count]
        faults += [f"the target lacks {part}" for part in self.absent]
        keys = f" (keys: {'; '.join(self.examples)})" if self.examples else ""
        return f"{self.table}: {self.rows:,} rows, {', '.join(faults) or 'equal'}{keys}"


def compare(
    table: TableName, source: Iterable[Fingerprint], target: Iterable[Fingerprint]
) -> Comparison:
    """Reads all of the source first. Only keys and digests are kept, in a temporary file."""
    with closing(sqlite3.connect("")) as tally:
        tally.execute("CREATE TABLE rows (side, key, digest)")
        counts = [
            tally.executemany(
                f"INSERT INTO rows VALUES ({side}, ?, ?)",
                ((key, hashlib.sha256(content).digest()) for key, content in rows),
            ).rowcount
            for side, rows in ((1, source), (-1, target))
        ]
        missing = extra = different = 0
        examples: list[str] = []
        for key, only_source, only_target in tally.execute(_DIFFERENCES):
            both = min(only_source, only_target) if key else 0
            different += both
            missing += only_source - both
            extra += only_target - both
            if key and len(examples) < _EXAMPLES:
                examples.append(key)
    return Comparison(str(table), counts[0], missing, extra, different, tuple(examples))

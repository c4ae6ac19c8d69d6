"""Sets of global transaction ids, in both dialects. They are immutable.

A GTID is an origin and a number. The origin is `uuid` or `uuid:tag` on MySQL, and
`domain-server` on MariaDB.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Final
from uuid import UUID

Ranges = tuple[tuple[int, int], ...]  # Sorted, apart from each other, and with both ends included.

NUMBERS_END: Final = 2**63 - 1  # MySQL's transaction numbers lie below it.

_TAGGED: Final = 1
_TAG: Final = re.compile(r"[a-z_][a-z0-9_]{0,31}")
_RANGE: Final = re.compile(r"(\d+)(?:-(\d+))?")


def tagged(uuid: str, tag: bytes) -> str:
    """The origin of a GTID in the log. Its tag may be empty."""
    if tag and not _TAG.fullmatch(tag.decode()):
        raise ValueError("not a tag")
    return f"{uuid}:{tag.decode()}" if tag else uuid


def _range(first: int, last: int) -> tuple[int, int]:
    if not 0 < first <= last < NUMBERS_END:
        raise ValueError("not a range")
    return first, last


def _merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return tuple(merged)


@dataclass(frozen=True, slots=True)
class GtidSet:
    """MySQL's: every transaction is listed."""

    ranges: dict[str, Ranges]

    @classmethod
    def parse(cls, text: str) -> GtidSet:
        found: dict[str, list[tuple[int, int]]] = {}
        for part in filter(None, "".join(text.lower().replace("\\n", "").split()).split(",")):
            uuid, *pieces = part.split(":")
            origin = uuid = str(UUID(uuid))
            if not pieces or _TAG.fullmatch(pieces[-1]):
                raise ValueError("no transaction numbers")
            for piece in pieces:
                if _TAG.fullmatch(piece):
                    origin = f"{uuid}:{piece}"
                    continue
                match = _RANGE.fullmatch(piece)
                first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
                found.setdefault(origin, []).append(_range(first, last))
        return cls({origin: _merged(ranges) for origin, ranges in found.items()})

    @classmethod
    def decode(cls, data: bytes) -> GtidSet:
        has_tags = data[7] == _TAGGED
        found, at = {}, 8
        for _ in range(int.from_bytes(data[1:7] if has_tags else data[:7], "little")):
            origin = str(UUID(bytes=data[at : at + 16]))
            at += 16
            if has_tags:
                end = at + 1 + data[at] // 2
                origin = tagged(origin, data[at + 1 : end])
                at = end
            end = at + 8 + 16 * struct.unpack_from("<Q", data, at)[0]
            if not at + 8 < end <= len(data):
                raise ValueError("the ranges do not fit")
            pairs = struct.iter_unpack("<QQ", data[at + 8 : end])
            found[origin] = _merged(_range(first, beyond - 1) for first, beyond in pairs)
            at = end
        return cls(found)

    def encode(self) -> bytes:
        has_tags = any(":" in origin for origin in self.ranges)
        count = len(self.ranges)
        data = struct.pack("<Q", _TAGGED << 56 | count << 8 | _TAGGED if has_tags else count)
        for origin, ranges in sorted(self.ranges.items()):
            uuid, _, tag = origin.partition(":")
            data += UUID(uuid).bytes + (bytes([2 * len(tag)]) + tag.encode() if has_tags else b"")
            data += struct.pack("<Q", len(ranges))
            data += b"".join(struct.pack("<QQ", first, last + 1) for first, last in ranges)
        return data

    def __str__(self) -> str:
        return ",".join(
            ":".join([origin, *(f"{a}-{b}" if a < b else str(a) for a, b in ranges)])
            for origin, ranges in sorted(self.ranges.items())
        )

    def has(self, origin: str, number: int) -> bool:
        return any(first <= number <= last for first, last in self.ranges.get(origin, ()))

    def plus(self, origin: str, number: int) -> GtidSet:
        ranges = self.ranges.get(origin, ())
        if ranges and ranges[-1][1] == number - 1:
            ranges = (*ranges[:-1], (ranges[-1][0], number))
        else:
            ranges = _merged([*ranges, (number, number)])
        return GtidSet({**self.ranges, origin: ranges})

    def __or__(self, other: GtidSet) -> GtidSet:
        both = {o: _merged(r + self.ranges.get(o, ())) for o, r in other.ranges.items()}
        return GtidSet(self.ranges | both)

    def __sub__(self, other: GtidSet) -> GtidSet:
        left = {}
        for origin, ranges in self.ranges.items():
            for low, high in other.ranges.get(origin, ()):
                sides = [((a, min(b, low - 1)), (max(a, high + 1), b)) for a, b in ranges]
                ranges = tuple((a, b) for pair in sides for a, b in pair if a <= b)
            if ranges:
                left[origin] = ranges
        return GtidSet(left)

    def covers(self, other: Gtids) -> bool:
        return isinstance(other, GtidSet) and not (other - self).ranges


@dataclass(frozen=True, slots=True)
class DomainPositions:
    """MariaDB's: the last transaction of each replication domain stands for all before it."""

    last: dict[str, tuple[str, int]]

    @classmethod
    def parse(cls, text: str) -> DomainPositions:
        positions = cls({})
        for part in filter(None, "".join(text.split()).split(",")):
            domain, server, number = map(int, part.split("-"))
            positions = positions.plus(f"{domain}-{server}", number)
        return positions

    @classmethod
    def decode(cls, data: bytes) -> DomainPositions:
        count = struct.unpack_from("<I", data)[0] & 0x0FFFFFFF
        entries = (struct.unpack_from("<IIQ", data, 4 + 16 * index) for index in range(count))
        return cls({str(d): (f"{d}-{server}", number) for d, server, number in entries})

    def __str__(self) -> str:
        return ",".join(f"{origin}-{number}" for origin, number in sorted(self.last.values()))

    def has(self, origin: str, number: int) -> bool:
        return number <= self.last.get(origin.partition("-")[0], ("", -1))[1]

    def plus(self, origin: str, number: int) -> DomainPositions:
        return DomainPositions({**self.last, origin.partition("-")[0]: (origin, number)})

    def covers(self, other: Gtids) -> bool:
        return isinstance(other, DomainPositions) and all(
            self.has(*gtid) for gtid in other.last.values()
        )


Gtids = GtidSet | DomainPositions


@lru_cache(maxsize=64)
def parse_gtids(text: str, mariadb: bool) -> Gtids:
    """Raises `ValueError` for text that is no GTID set of that dialect."""
    return DomainPositions.parse(text) if mariadb else GtidSet.parse(text)

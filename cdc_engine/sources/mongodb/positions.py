"""Places in the oplog.

The server resumes from an event's token only if it finds that very event again, so a token stops
working when the filter or the image options change. A position therefore keeps what the token says:
the cluster time, from which the server can always start, and an ordinal among that time's changes.
An ordinal depends on neither the filter nor the options.

A cluster time is one integer here: the seconds, then a 32-bit counter. A position has

    time, skip   Read from this time on, without its items whose ordinal is below `skip`.
    server       The id of the replica set or cluster, if the user may read it.
    witness      Something that this server's history holds; see `history`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Final

from bson import Timestamp

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError, DecodeError

# One change can become several items, such as the delete and the create of a new shard key.
ITEMS_PER_CHANGE: Final = 8
# Shards number their changes separately, so several can share a time and an index.
TIE_BITS: Final = 16
_COLLECTION_BITS: Final = 24

# A token's `_data` is hex: the time, a version, whether it is an event's, the index within the
# transaction, whether it invalidates, and the collection's UUID. The server sorts by these.
_TOKEN: Final = re.compile(
    r"82(.{16})2B0[24](29|2C0100)(?:29|2B(..)|2C(.{4})|2D(.{6})|2E(.{8}))6[EF](?:5A1004(.{6}))?"
)
_EVENT_ID: Final = re.compile(r"(\d{1,10})\.(\d{1,10})(?::(\d{1,19}))?")


def time_of(timestamp: Timestamp) -> int:
    return timestamp.time << 32 | timestamp.inc


def timestamp_of(time: int) -> Timestamp:
    return Timestamp(time >> 32, time & 0xFFFFFFFF)


def spell(time: int) -> str:
    return f"{time >> 32}.{time & 0xFFFFFFFF}"


def read_token(data: str, sharded: bool) -> tuple[int, int]:
    """A token's time, and its change's first ordinal, or -1 if it stands for no change."""
    match = _TOKEN.match(data)
    if match is None:
        raise DecodeError(
            f"The resume token that starts with {data[:24]!r} has an unknown layout. Only MongoDB "
            "itself is supported, not servers that imitate it."
        )
    time, kind, one, two, three, four, collection = match.groups()
    if kind == "29":
        return int(time, 16), -1
    index = int(one or two or three or four or "0", 16) >> 1
    if sharded:
        index = (index << _COLLECTION_BITS | int(collection or "0", 16)) << TIE_BITS
    return int(time, 16), index


def describe(position: Json) -> str:
    """Like the id of the event before the position, or only a time if it has none."""
    time, skip = position["time"], position["skip"]
    return f"{spell(time)}:{skip - 1}" if skip else spell(time)


def start_of(start_at: Any, sharded: bool) -> tuple[int, int]:
    """The `time` and `skip` that a user's `start_at` means."""
    value = start_at.get("_data") if isinstance(start_at, Mapping) else start_at
    if isinstance(value, str):
        value = value.strip()
        if _TOKEN.match(value.upper()) and re.fullmatch(r"[0-9A-Fa-f]+", value):
            time, ordinal = read_token(value.upper(), sharded)
            return time, 0 if ordinal < 0 else ordinal + (ITEMS_PER_CHANGE if sharded else 1)
        if (match := _EVENT_ID.fullmatch(value)) and max(int(match[1]), int(match[2])) < 2**32:
            return int(match[1]) << 32 | int(match[2]), int(match[3] or -1) + 1
    elif isinstance(value, Timestamp):
        return time_of(value), 0
    elif isinstance(value, datetime) and value.tzinfo and 1 <= value.timestamp() < 2**32:
        return int(value.timestamp()) << 32, 0
    raise ConfigurationError(
        f"start_at={start_at!r} is no MongoDB position. Pass a resume token, a bson.Timestamp, a "
        "datetime with a time zone, an event's id, or the position that status() shows."
    )

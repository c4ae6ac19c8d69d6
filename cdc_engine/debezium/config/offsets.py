"""Debezium's stored offset, as the position at which to go on."""

from __future__ import annotations

import json
import os
import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from cdc_engine.errors import ConfigurationError

SLOT: Final = "slot"

# In the file store's Java serialization, each byte array is preceded by its length.
_JSON_BYTES: Final = re.compile(rb'(?=(\0[\0-\xff]{3})(?:\["|\{"))', re.DOTALL)
_FILE_NAME: Final = re.compile(r"[^{]*\.[A-Za-z]+")


def position_from(start_at: Any, connector: str, prefix: str) -> Any:
    """What `Engine(start_at=)` takes."""
    if start_at == SLOT:
        if connector != "postgresql":
            raise ConfigurationError("Only PostgreSQL has a slot. Pass Debezium's offset instead.")
        return SLOT
    try:
        offset = _offset(start_at, prefix)
        if offset is None:
            return start_at
        _refuse_unfinished(offset)
        return _POSITIONS[connector](offset)
    except (LookupError, ValueError, TypeError, AttributeError):
        raise ConfigurationError(f"start_at is no offset of a {connector} connector.") from None


def _refuse_unfinished(offset: Mapping[str, Any]) -> None:
    snapshotting = str(offset.get("snapshot", offset.get("initsync", False))).lower() != "false"
    done = offset.get("snapshot_completed") or offset.get("last_snapshot_record")
    if (snapshotting and not done) or offset.get("incremental_snapshot_collections"):
        raise ConfigurationError(
            "Debezium stopped in the middle of a snapshot. Let it finish, or leave out start_at= "
            "to take a new one."
        )


def _postgres(offset: Mapping[str, Any]) -> str:
    """What Debezium itself confirms to its slot. The transaction after it may repeat."""
    lsn = int(offset.get("lsn_commit") or offset.get("lsn_proc") or offset["lsn"])
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def _mysql(offset: Mapping[str, Any]) -> str:
    """A transaction that was begun repeats. Its `pos` is its BEGIN, which follows its GTID."""
    from cdc_engine.sources.mysql.starts import Within

    return offset.get("gtids") or Within(f"{offset['file']}:{int(offset['pos'])}")


def _mongodb(offset: Mapping[str, Any]) -> Any:
    import bson

    token = offset.get("resume_token")
    if not token:
        return bson.Timestamp(int(offset["sec"]), max(int(offset["ord"]), 0))
    with suppress(ValueError, bson.InvalidBSON):
        return bson.decode(b64decode(token))["_data"]
    return token


_POSITIONS: Final = {"postgresql": _postgres, "mysql": _mysql, "mongodb": _mongodb}


def _offset(start_at: Any, prefix: str) -> Mapping[str, Any] | None:
    """None for one of the engine's own positions."""
    if isinstance(start_at, os.PathLike) or (
        isinstance(start_at, str) and (_FILE_NAME.fullmatch(start_at) or os.path.isfile(start_at))
    ):
        return _in_file(Path(start_at), prefix)
    if isinstance(start_at, str | bytes) and start_at.lstrip()[:1] in ("{", b"{"):
        try:
            start_at = json.loads(start_at)
        except ValueError as error:
            raise ConfigurationError(f"start_at is no valid JSON: {error}.") from None
    if not isinstance(start_at, Mapping):
        return None
    if "offsets" in start_at:  # From Kafka Connect's GET /connectors/NAME/offsets.
        return _of_prefix([(o["partition"], o["offset"]) for o in start_at["offsets"]], prefix)
    return None if "_data" in start_at else start_at  # MongoDB's own resume token.


def _in_file(path: Path, prefix: str) -> Mapping[str, Any] | None:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigurationError(f"Cannot read the offsets {path}: {error.strerror}.") from None
    if not data.startswith(b"\xac\xed"):
        return _offset(data.removeprefix(b"\xef\xbb\xbf"), prefix) or _of_prefix([], prefix)
    found = []
    for match in _JSON_BYTES.finditer(data):
        with suppress(ValueError):
            found.append(json.loads(data[match.end(1) :][: int.from_bytes(match[1])]))
    keys = [item.get("payload") if isinstance(item, dict) else item for item in found]
    pairs = zip(keys, found[1:], strict=False)
    return _of_prefix([(key[-1], value) for key, value in pairs if isinstance(key, list)], prefix)


def _of_prefix(pairs: list[tuple[Any, Any]], prefix: str) -> Mapping[str, Any]:
    offsets: list[Mapping[str, Any]] = [
        offset for partition, offset in pairs if prefix in partition.values()
    ]
    if len(offsets) != 1:
        raise ConfigurationError(
            f"start_at holds {len(offsets)} offsets for topic.prefix={prefix}. Pass the one offset "
            "of this connector, as a dict."
        )
    return offsets[0]

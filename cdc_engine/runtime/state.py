"""What is stored under an engine's name, and its format. Every later release must read it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal

import orjson

from cdc_engine.commits import Json
from cdc_engine.errors import OffsetStoreError, PositionLost
from cdc_engine.tables import TableName

FORMAT: Final = 1


@dataclass(frozen=True)
class TableState:
    token: Json = None
    """From `Reader.track`."""
    snapshot: Literal["none", "pending", "running", "done"] = "none"
    beside: bool = False
    """The snapshot runs beside the stream, and not ahead of it."""
    where: Json = None
    cursor: Json = None
    seams: Json = None
    """Pairs of cursor and view: the rows behind each cursor were read under that view."""
    interrupted: bool = False
    """A crash hit the snapshot, so rows past the stored cursor may have been delivered."""
    columns: Json = None
    """Names and types as last reported, kept only for `on_schema_change`."""

    @property
    def unfinished(self) -> bool:
        return self.snapshot in ("pending", "running")


Tables = Mapping[TableName, TableState]


@dataclass(frozen=True)
class Checkpoint:
    position: Json = None
    """None records the intent to set up: what is on the server under this name is ours."""
    tables: Tables = field(default_factory=dict)
    selection: str = ""
    """A digest of the table patterns."""
    retired: Mapping[str, float] = field(default_factory=dict)
    """When each earlier selection was replaced, so that an old process can tell that it is old."""
    clean: bool = False
    """A snapshot was stopped cleanly: nothing past this point was delivered."""

    def with_table(self, name: TableName, **changes: Any) -> Checkpoint:
        return replace(self, tables={**self.tables, name: replace(self.tables[name], **changes)})


def encode(checkpoint: Checkpoint | None, kind: str) -> bytes:
    if checkpoint is None:
        return orjson.dumps({"format": FORMAT, "dropped": True})
    defaults = vars(TableState())
    tables = [
        {**name._asdict(), **{k: v for k, v in vars(table).items() if v != defaults[k]}}
        for name, table in checkpoint.tables.items()
    ]
    return orjson.dumps({"format": FORMAT, "source": kind, **vars(checkpoint), "tables": tables})


def decode(state: bytes | None, kind: str, name: str) -> Checkpoint | None:
    if state is None:
        return None
    try:
        fields = orjson.loads(state)
        if (found := fields["format"]) != FORMAT:
            raise OffsetStoreError(
                f"The stored state of {name!r} has format {int(found)}, and this version reads "
                f"format {FORMAT}. Upgrade cdc_engine."
            )
        if fields.get("dropped"):
            return None
        if fields["source"] != kind:
            raise PositionLost(f"The position of {name!r} belongs to a {fields['source']} source.")
        tables = {
            TableName(table.pop("namespace"), table.pop("name")): TableState(**table)
            for table in fields["tables"]
        }
        retired = dict(fields["retired"])
        return Checkpoint(fields["position"], tables, fields["selection"], retired, fields["clean"])
    except (ValueError, TypeError, KeyError, AttributeError):
        raise OffsetStoreError(
            f"The stored state of {name!r} is corrupt. Restore it from a backup, or call "
            "engine.drop() to start over."
        ) from None

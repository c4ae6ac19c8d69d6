"""Embedded change data capture: Debezium-format events from your database, in your process."""

from cdc_engine.commits import Op, SourceInfo
from cdc_engine.dead_letters import DeadLetters
from cdc_engine.engine import Engine
from cdc_engine.errors import (
    AlreadyRunning,
    CDCError,
    ConfigurationError,
    DecodeError,
    HandlerError,
    OffsetStoreError,
    PositionLost,
    SourceUnavailable,
)
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message, SchemaChange, SnapshotEvent, Transaction
from cdc_engine.offsets import OffsetStore
from cdc_engine.policies import retry
from cdc_engine.runtime.status import Status
from cdc_engine.typed import TypedEvent
from cdc_engine.values import UNAVAILABLE, Interval
from cdc_engine.version import __version__

__all__ = [
    "UNAVAILABLE",
    "AlreadyRunning",
    "CDCError",
    "ChangeEvent",
    "ConfigurationError",
    "DeadLetters",
    "DecodeError",
    "Engine",
    "HandlerError",
    "Interval",
    "Message",
    "OffsetStore",
    "OffsetStoreError",
    "Op",
    "PositionLost",
    "SchemaChange",
    "SnapshotEvent",
    "SourceInfo",
    "SourceUnavailable",
    "Status",
    "Transaction",
    "TypedEvent",
    "__version__",
    "retry",
]

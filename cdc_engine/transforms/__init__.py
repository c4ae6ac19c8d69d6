"""Ready-made values for `Engine(transforms=...)`."""

from cdc_engine.transforms.columns import keep, rename
from cdc_engine.transforms.hiding import drop, keyed_hash, mask, truncate
from cdc_engine.transforms.rows import route, where
from cdc_engine.transforms.wire import flatten

__all__ = ["drop", "flatten", "keep", "keyed_hash", "mask", "rename", "route", "truncate", "where"]

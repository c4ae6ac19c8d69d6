"""From an event's row to a model instance, with the values that a query would have given."""

from __future__ import annotations

from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, overload
from uuid import UUID

from django.apps import apps
from django.conf import settings
from django.db import connections
from django.utils import timezone

from cdc_engine.contrib.django.handlers import project_engine
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.tables import TableName
from cdc_engine.values import UNAVAILABLE, dump_json

if TYPE_CHECKING:
    from django.db.models import Model

Instance = TypeVar("Instance", bound="Model")


@overload
def instance(
    event: ChangeEvent, model: type[Instance], *, before: bool = ...
) -> Instance | None: ...
@overload
def instance(event: ChangeEvent, *, before: bool = ...) -> Any: ...
def instance(event: ChangeEvent, model: Any = None, *, before: bool = False) -> Any:
    """The event's new row, or for a delete or with `before` its old one. It runs no query.

    Columns that the row lacks are deferred fields. With no such row, it is None.
    """
    row = event.before if before or event.op == "d" else event.after
    if row is None:
        return None
    model = model or _model_of(event.shape.name)
    database = connections[project_engine().database]
    parsed = {column.name for column in event.shape.columns if column.type in ("json", "jsonb")}
    values = {}
    for field in model._meta.concrete_fields:
        value = row.get(field.column, UNAVAILABLE)
        if value is not UNAVAILABLE:
            if field.column in parsed and value is not None:
                value = dump_json(value).decode()  # The field has its own decoder.
            values[field.attname] = _as_queried(value, field, database)
    return model.from_db(database.alias, list(values), list(values.values()))


def _as_queried(value: Any, field: Any, database: Any) -> Any:
    column = field.cached_col
    kind = column.output_field.get_internal_type()
    converters = database.ops.get_db_converters(column)
    if isinstance(value, datetime) and value.tzinfo:
        value, converters = value if settings.USE_TZ else timezone.make_naive(value), []
    elif isinstance(value, UUID | Decimal):
        converters = []
    elif isinstance(value, timedelta) and kind == "TimeField":
        value = (datetime.min + value).time()
    elif kind == "GenericIPAddressField" and value is not None:
        value = str(value)
    for convert in [*converters, *column.get_db_converters(database)]:
        value = convert(value, column, database)
    return value


@cache
def _model_of(table: TableName) -> Any:
    for spelling in (str(table), table.name):
        for model in apps.get_models(include_auto_created=True):
            if model._meta.db_table.replace('"', "") == spelling and not model._meta.proxy:
                return model
    raise ConfigurationError(f"No model has the table {table}. Pass one: instance(event, Model).")

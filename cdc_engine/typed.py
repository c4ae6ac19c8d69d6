"""Events whose rows are the handler's own dataclass or Pydantic model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import wraps
from typing import Any, Final, Generic, TypeVar

from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.runtime.handlers import Handler
from cdc_engine.values import UNAVAILABLE

Model = TypeVar("Model")
_UNBUILT: Final[Any] = object()


class TypedEvent(Generic[Model]):
    """A `ChangeEvent`, kept as `raw`, whose `before` and `after` are built when first read."""

    # Not `cached_property`, which takes a lock before Python 3.12.
    _before: Model | None = _UNBUILT
    _after: Model | None = _UNBUILT

    def __init__(self, raw: ChangeEvent, build: Callable[[Row], Model]) -> None:
        self.raw = raw
        self._build = build

    @property
    def before(self) -> Model | None:
        """None unless the server sends whole old rows: a model would make up the other columns."""
        if self._before is _UNBUILT:
            row = self.raw.before
            self._before = None if row is None or self.raw.shape.old_rows_fix else self._build(row)
        return self._before

    @property
    def after(self) -> Model | None:
        if self._after is _UNBUILT:
            row = self.raw.after
            self._after = None if row is None else self._build(row)
        return self._after

    def __getattr__(self, name: str) -> Any:
        if name == "raw":  # `copy` asks for attributes before there are any.
            raise AttributeError(name)
        return getattr(self.raw, name)

    def __repr__(self) -> str:
        return f"TypedEvent({self.raw!r})"


def with_model(handler: Handler, model: Any) -> Callable[[Any], Any]:
    """The handler's function, taking what the engine delivers and passing it on typed."""
    function, build = handler.function, _builder(model)

    def typed(argument: Any) -> Any:
        if isinstance(argument, ChangeEvent):
            return TypedEvent(argument, build)
        return type(argument)([TypedEvent(event, build) for event in argument])

    def call(argument: Any) -> Any:
        return function(typed(argument))

    async def call_async(argument: Any) -> Any:
        return await function(typed(argument))

    return standing_for(handler, call_async if handler.is_async else call)


def standing_for(handler: Handler, wrapper: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Gives a wrapper the handler's name, which errors show and dead letters are filed under."""
    wrapper = wraps(handler.function)(wrapper)
    wrapper.__qualname__ = handler.name
    return wrapper


def _builder(model: Any) -> Callable[[Row], Any]:
    if isinstance(model, type) and dataclasses.is_dataclass(model):
        names = [field.name for field in dataclasses.fields(model) if field.init]
        return lambda row: model(**{name: row[name] for name in names if name in row})
    if isinstance(model, type) and hasattr(model, "model_validate"):
        return lambda row: _validated(model, row)
    raise ConfigurationError(
        f"model= takes a dataclass or a Pydantic 2 model, not {model!r}. For a Django model, call "
        "cdc_engine.contrib.django.instance(event) in the handler."
    )


def _validated(model: Any, row: Row) -> Any:
    try:
        return model.model_validate(row)
    except ValueError:
        # No field accepts the sentinel and no retry brings the value back: the stream would stall.
        if any(value is UNAVAILABLE for value in row.values()):
            return model.model_construct(**row)
        raise

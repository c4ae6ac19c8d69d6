from cdc_engine import Engine, testing
from cdc_engine.dead_letters import DeadLetters
from cdc_engine.errors import HandlerError
from cdc_engine.offsets import MemoryStore
from tests.support.helpers import PATIENCE


class Handler:
    """Fails while it is `broken`, and keeps what it failed on and what it handled."""

    def __init__(self):
        self.broken = True
        self.failed, self.handled = [], []

    def __call__(self, argument):
        if self.broken:
            self.failed.append(argument)
            raise ValueError("broken")
        self.handled.append(argument)


def catch_up(engine):
    engine.run(until_caught_up=True, timeout=PATIENCE)


def row_event(id, **values):
    return testing.event("items", after={"id": id, **values})


def unstarted(store=None, kind="change"):
    """An engine that never connects, and its one handler."""
    store = MemoryStore() if store is None else store
    engine = Engine(
        "postgresql://127.0.0.1/unused", name="n", offsets=store, on_error=DeadLetters()
    )
    getattr(engine, f"on_{kind}")(handler := Handler())
    return engine, handler


def fail(engine, argument):
    """Ask the policy as the runtime does."""
    error = HandlerError("failed")
    error.argument, error.handler_id = argument, next(iter(engine.handlers))
    error.engine_name, error.store = engine.name, engine.offsets
    return engine.on_error(error)

"""FastAPI and Starlette: a lifespan, Server-Sent Events, and routes for monitoring."""

from cdc_engine.contrib.fastapi.broadcast import Broadcast
from cdc_engine.contrib.fastapi.routes import status_router, status_routes
from cdc_engine.contrib.fastapi.running import lifespan

__all__ = ["Broadcast", "lifespan", "status_router", "status_routes"]

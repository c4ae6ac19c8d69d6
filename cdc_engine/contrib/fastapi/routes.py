"""Health, status and the status page. They have no login of their own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cdc_engine.contrib import monitoring
from cdc_engine.engine import Engine

if TYPE_CHECKING:
    from fastapi import APIRouter


def status_routes(engine: Engine) -> list[Route]:
    """`/`, `/status` and `/health`, for Starlette's `Mount`."""

    async def page(request: Request) -> Response:
        response = Response(*monitoring.page(engine, "json" in request.query_params))
        if engine.status().state == "standby":
            response.headers["Connection"] = "close"  # The next poll may then find the owner.
        return response

    async def status(request: Request) -> Response:
        return Response(*monitoring.status(engine))

    async def health(request: Request) -> Response:
        return Response(*monitoring.health(engine))

    return [Route("/", page), Route("/status", status), Route("/health", health)]


def status_router(engine: Engine) -> APIRouter:
    """The same routes for `app.include_router`, whose `dependencies=` then guard them."""
    from fastapi import APIRouter

    router = APIRouter(include_in_schema=False)
    for route in status_routes(engine):
        router.add_api_route(route.path, route.endpoint, methods=["GET", "HEAD"])
    return router

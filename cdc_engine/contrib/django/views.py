"""Health, status and the status page. They have no login of their own."""

from __future__ import annotations

from django.http import HttpRequest, HttpResponse

from cdc_engine.contrib import monitoring
from cdc_engine.contrib.django.handlers import project_engine


def health(request: HttpRequest) -> HttpResponse:
    return _response(monitoring.health(project_engine()))


def status(request: HttpRequest) -> HttpResponse:
    return _response(monitoring.status(project_engine()))


def page(request: HttpRequest) -> HttpResponse:
    return _response(monitoring.page(project_engine(), "json" in request.GET))


def _response(answer: monitoring.Answer) -> HttpResponse:
    return HttpResponse(answer.body, status=answer.status, headers=answer.headers)

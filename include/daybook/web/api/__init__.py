"""The HTTP API: triggers, watermarks, approvals, relay events, metrics and links. It does not use Airflow's login."""

from collections.abc import Callable

from fastapi import FastAPI

from daybook.engine.context import AppContext
from daybook.web.api import (
    approval_routes,
    download_routes,
    event_routes,
    metric_routes,
    reference_routes,
    report_routes,
    unsubscribe_routes,
    watermark_routes,
)
from daybook.web.api.auth import RequestGuard
from daybook.web.api.http_errors import ApiError, handle_api_error

_DESCRIPTION = """Ask for reports from your own cron or app, move watermarks, approve reports, take relay
events and read the metrics.

Make a token with `daybook token create NAME --scope trigger`, or `watermarks`, `approvals`, `events` or `metrics`.
A token can do only what its scope says, and is read only from the `Authorization` header."""


def create_api(open_context: Callable[[str], AppContext]) -> FastAPI:
    """`open_context(actor)` returns a new AppContext, and must be thread-safe. Mount the app at /daybook."""
    app = FastAPI(
        title="Daybook API",
        description=_DESCRIPTION,
        version="1",
        openapi_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.exception_handler(ApiError)(handle_api_error)
    app.include_router(report_routes.build_router(RequestGuard(open_context, connections=4)))
    app.include_router(watermark_routes.build_router(RequestGuard(open_context, connections=2)))
    app.include_router(approval_routes.build_router(RequestGuard(open_context, connections=2)))
    app.include_router(event_routes.build_router(RequestGuard(open_context, connections=2)))
    scrape_guard, refresh_guard = RequestGuard(open_context, connections=2), RequestGuard(open_context, connections=1)
    app.include_router(metric_routes.build_router(scrape_guard, refresh_guard))
    app.include_router(unsubscribe_routes.build_router(RequestGuard(open_context, connections=2)))
    app.include_router(download_routes.build_router(RequestGuard(open_context, connections=2)))
    app.include_router(reference_routes.router)
    return app

"""The OpenAPI schema, and a page made from it."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from daybook.web.api.pages import render_page

_SECURITY_SCHEMES = {
    "trigger": {"type": "http", "scheme": "bearer", "description": "A bearer token with the scope trigger"},
    "watermarks": {"type": "http", "scheme": "bearer", "description": "A bearer token with the scope watermarks"},
    "approvals": {"type": "http", "scheme": "bearer", "description": "A bearer token with the scope approvals"},
    "metrics": {"type": "http", "scheme": "bearer", "description": "A bearer token with the scope metrics"},
    "events": {"type": "http", "scheme": "basic", "description": "HTTP Basic: any user, and an events token"},
}

router = APIRouter(prefix="/api", include_in_schema=False)


@router.get("/openapi.json")
async def get_schema(request: Request) -> dict[str, Any]:
    """The server URL is the app's mount path, which is known only from a request."""
    schema: dict[str, Any] = request.app.openapi()
    return schema | {
        "servers": [{"url": request.scope.get("root_path") or "/"}],
        "components": schema["components"] | {"securitySchemes": _SECURITY_SCHEMES},
    }


@router.get("/docs")
async def show_docs(request: Request) -> HTMLResponse:
    return render_page("reference", api=await get_schema(request))

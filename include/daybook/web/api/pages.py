"""The API's HTML pages, which load nothing and run no script."""

import re

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(loader=PackageLoader("daybook.web.api"), autoescape=True, undefined=StrictUndefined)
_LANGUAGE_TAG = re.compile(r"(?:^|,) *([A-Za-z]{2,3}(?:-[A-Za-z0-9]{2,8}){0,2})")
_MAX_ACCEPT_LANGUAGE_LENGTH = 100
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; base-uri 'none'",
    # An unsubscribe page's URL is its credential.
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
}


def render_page(name: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(f"{name}.html.j2").render(values), status, _HEADERS)


def list_browser_locales(request: Request) -> list[str]:
    """Browsers list their languages in order of preference."""
    return _LANGUAGE_TAG.findall(request.headers.get("accept-language", "")[:_MAX_ACCEPT_LANGUAGE_LENGTH])

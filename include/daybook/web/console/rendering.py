"""Template rendering, with a Content-Security-Policy that allows only the console's own script and style."""

import base64
import hashlib
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import DictLoader, Environment, StrictUndefined
from markupsafe import Markup

from daybook.core.destinations import format_address, get_destination
from daybook.core.formatting import format_count
from daybook.core.recipient import format_recipient_values
from daybook.engine.inspection.explain import get_display_state
from daybook.engine.inspection.heatmap import get_worst_state
from daybook.engine.inspection.watermark_status import describe_watermark_wait
from daybook.engine.validation import MAX_REASON
from daybook.web.console import template_filters
from daybook.web.console.request_params import PAGE_SIZE

# Read once, so that a checkout that changes under a running server cannot mix two releases.
_FILES = {
    file.name: file.read_text(encoding="utf-8") for file in files("daybook.web.console").joinpath("templates").iterdir()
}
_STYLE, _SCRIPT = _FILES["console.css"], _FILES["console.js"]
_TRANSIENT_FIELDS = {"done", "count", "digest", "reason"}

_templates = Environment(
    loader=DictLoader(_FILES), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_FILTERS = (
    template_filters.format_number,
    template_filters.format_change,
    format_count,
    format_address,
    get_destination,
    template_filters.format_time_element,
    template_filters.format_relative_time,
    template_filters.format_next_step,
    format_recipient_values,
    get_display_state,
    describe_watermark_wait,
)
_templates.filters |= {function.__name__: function for function in _FILTERS}
_templates.globals |= {
    "STYLE": Markup(_STYLE),
    "SCRIPT": Markup(_SCRIPT),
    "STATE_LABELS": template_filters.STATE_LABELS,
    "EVENT_LABELS": template_filters.EVENT_LABELS,
    "PAGE_SIZE": PAGE_SIZE,
    "MAX_REASON": MAX_REASON,
    "NOTICES": template_filters.NOTICES,
    "get_worst_state": get_worst_state,
}


def build_page_url(request: Request, page: str, /, **query: Any) -> str:
    """Return the URL of `page` under the console's mount path. Empty `query` values are omitted."""
    encoded = urlencode({name: value for name, value in query.items() if value}, safe=":@")
    return f"{request.scope['root_path']}/{page}{'?' if encoded else ''}{encoded}"


def _encode_deep_link(request: Request) -> str | None:
    """Return the value of `?page=` that makes Airflow's UI open this page, or None for the response to a form.

    Airflow's login drops a fragment and percent-decodes `next` once too often, so the value contains no `#`, `%`,
    `+` or `&`: `!` stands for `%`, and `,` for `&`. console.js decodes it.
    """
    if request.method != "GET":
        return None
    page = quote(request.scope["path"].removeprefix(request.scope["root_path"]).lstrip("/"))
    query_params = [
        (name, value) for name, value in request.query_params.multi_items() if name not in _TRANSIENT_FIELDS
    ]
    query = urlencode(query_params, safe=":@", quote_via=quote)
    return (f"{page}?{query}" if query else page).replace("%", "!").replace("&", ",")


def render_template(
    request: Request, template: str, context: dict[str, Any], status: int = 200, *, embeds_email: bool = False
) -> HTMLResponse:
    """A `srcdoc` iframe inherits the page's policy, so `embeds_email` allows inline styles and data: images."""
    html = _templates.get_template(f"{template}.html.j2").render(
        context,
        url_for=partial(build_page_url, request),
        host=request.app.state.host,
        active_tab=template,  # unless the template sets another
        deep_link=_encode_deep_link(request),
    )
    style_policy = "style-src 'unsafe-inline'; img-src data:" if embeds_email else f"style-src {_hash_for_csp(_STYLE)}"
    policy = (
        f"default-src 'none'; {style_policy}; script-src {_hash_for_csp(_SCRIPT)}; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
    )
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        # With no-referrer, a browser would also blank the Origin of the console's own forms.
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(html, status, headers)


def _hash_for_csp(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

"""Finding a tenant or a recipient in the ledger, and building a tenant's report from what is stored there."""

from functools import partial
from typing import NamedTuple

from daybook.core.addresses import normalize_address
from daybook.core.content import Content
from daybook.core.errors import BadInput
from daybook.core.filters import PlanFilter
from daybook.core.formatting import quote_value
from daybook.core.keys import Key
from daybook.core.recipient import Recipient as TypeRecipient
from daybook.engine.authoring.preview_renderer import FailedCheck, list_ledger_notices, render_preview
from daybook.engine.authoring.report_preview import find_recipient
from daybook.engine.calendar import Calendar
from daybook.engine.context import AppContext
from daybook.engine.report_builder import build_request, create_ledger_fetcher, load_report_builder
from daybook.ledger import history_queries, lookup_queries, recipient_list_queries
from daybook.ledger.lookup_queries import Recipient, TenantProfile, Window
from daybook.reports import catalog
from daybook.reports.model import ReportRequest
from daybook.reports.senders import Senders

_MAX_PREVIEW_RECIPIENTS = 200


class CurrentReport(NamedTuple):
    """If the type has its own recipients, `content` is the variant of `address`, which is one of `addresses`."""

    content: Content
    request: ReportRequest
    senders: Senders
    address: str | None
    addresses: list[str]
    notices: list[str]
    failed_checks: list[FailedCheck]


def get_tenant(context: AppContext, tenant_id: str) -> TenantProfile:
    if profile := lookup_queries.get_tenant(context.ledger, tenant_id):
        return profile
    raise BadInput(f"There is no tenant {quote_value(tenant_id)} in the ledger. Search for a part of its id or name.")


def list_recipients(context: AppContext, tenant_id: str, limit: int, offset: int = 0) -> list[Recipient]:
    return lookup_queries.list_recipients(context.ledger, tenant_id, limit, offset)


def is_known_address(context: AppContext, address: str) -> bool:
    """Whether a tenant lists the normalized `address`, or once did."""
    return bool(history_queries.list_address_listings(context.ledger, address, None, 1))


def search_recipients(context: AppContext, search_text: str, limit: int, offset: int = 0) -> list[Recipient]:
    """Return the recipients whose address or name contains `search_text`, ignoring case and accents."""
    return lookup_queries.search_recipients(context.ledger, search_text, limit, offset)


def render_current_report(context: AppContext, key: Key, address: str | None = None) -> CurrentReport:
    """Build the report as `address`, by default its first recipient, would get it now.

    It has today's data and layout, and the planned window if there is one.
    """
    catalog.require_type(context.home, key.report_type)
    profile = get_tenant(context, key.tenant_id)
    if profile.locale is None:
        raise BadInput(profile.problem)
    window = lookup_queries.get_window(context.ledger, key) or _compute_unplanned_window(context, key)
    request = build_request(profile.id, key.report_date, profile, window.timezone, window)
    builder = load_report_builder(context.home, key.report_type, context.settings)
    recipient, addresses = None, list[str]()
    if builder.report_type.definition.recipients:
        recipient, addresses = _select_recipient(context, key, address)
        variant = builder.get_variant(recipient.locale or profile.locale, recipient.columns)
        request = builder.apply_variant(request, variant)
    senders = builder.render_senders(request)
    fetcher = create_ledger_fetcher(context.connections, context.settings, context.connections.get_ledger_conninfo())
    selected_address = recipient.address.email if recipient else None
    content, notices, failed_checks = render_preview(builder, fetcher, request)
    notices += list_ledger_notices(context.ledger, key)
    content = content or Content(str(key), "", "")
    return CurrentReport(content, request, senders, selected_address, addresses, notices, failed_checks)


def _select_recipient(context: AppContext, key: Key, address: str | None) -> tuple[TypeRecipient, list[str]]:
    """Return the recipient that has `address`, or else the first, and the addresses that the user can choose from."""
    list_rows = partial(recipient_list_queries.list_recipients, context.ledger, key.tenant_id, key.report_type)
    rows = list_rows(limit=_MAX_PREVIEW_RECIPIENTS)
    candidates = list_rows(address=normalize_address(address)) if address else rows
    recipient = find_recipient(candidates, address, f"{key.report_type}, for tenant {quote_value(key.tenant_id)},")
    return recipient, sorted({row.address.email for row in (recipient, *rows) if isinstance(row, TypeRecipient)})


def _compute_unplanned_window(context: AppContext, key: Key) -> Window:
    calendar = Calendar(context, PlanFilter(tenants=(key.tenant_id,), types=(key.report_type,)))
    for entry in calendar.get_entries(key.report_date):
        return Window(entry.timezone, entry.first_date, entry.window_start, entry.window_end)
    raise BadInput(
        f"{key.report_type} has no report for {key.report_date}, a {key.report_date:%A}. "
        "Choose the last date of one of its periods."
    )

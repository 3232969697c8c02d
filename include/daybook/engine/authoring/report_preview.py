"""`daybook preview`: one real report as files, and on request as a test message. It needs no ledger."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from daybook.channels.email.composer import Composer, Message
from daybook.channels.outcomes import Accepted
from daybook.channels.transport import send_once
from daybook.config.connections import Connections
from daybook.core.addresses import Address, normalize_address
from daybook.core.content import Content, inline_images
from daybook.core.errors import BadInput, DaybookError
from daybook.core.formatting import quote_value
from daybook.core.keys import Key
from daybook.core.recipient import BadRecipient, Recipient
from daybook.engine.authoring.preview_renderer import RenderedPreview, list_ledger_notices, render_preview
from daybook.engine.content_files import write_content
from daybook.engine.report_builder import (
    build_unplanned_request,
    create_file_fetcher,
    load_report_builder,
)
from daybook.ledger import schema
from daybook.ledger.ledger_connection import Ledger
from daybook.reports import catalog
from daybook.reports.senders import Senders
from daybook.reports.variants import Variant
from daybook.settings import Settings
from daybook.tenants import BadRow, Tenant, open_tenants, read_recipients


class Preview(NamedTuple):
    key: Key
    recipient: Address
    rendered: RenderedPreview
    senders: Senders
    variant: Variant | None  # None unless the type has its own recipients.

    @property
    def content(self) -> Content:
        if self.rendered.content is None:
            raise DaybookError("There is nothing to write. Correct the rows of the check first.")
        return self.rendered.content


def build_preview(
    home: Path,
    settings: Settings,
    connections: Connections,
    name: str,
    tenant_id: str | None,
    report_date: date | None,
    address: Address | None = None,
) -> Preview:
    """The defaults are the first recipient, its tenant and the latest due date."""
    catalog.require_type(home, name)
    builder = load_report_builder(home, name, settings)
    definition = builder.report_type.definition
    rows = _read_tenants(home, settings, connections)
    tenants = [row for row in rows if isinstance(row, Tenant)]
    tenant_id = tenant_id or (None if address else next(iter(definition.tenants or ()), None))
    first_tenant = _find_tenant(rows, tenant_id)
    candidates = [first_tenant] if tenant_id else tenants
    recipients: Iterable[Recipient | BadRecipient]
    if definition.recipients:
        recipients = read_recipients(home, settings, connections, name, definition.recipients, candidates)
    else:
        recipients = (Recipient(tenant.id, item, None, {}) for tenant in candidates for item in tenant.recipients)
    if definition.other_destinations and not address:
        # A tenant without recipients still has a report, which only its other destinations get.
        recipients = chain(recipients, [Recipient(first_tenant.id, settings.sender, None, {})])
    description = f"reports/{name}, for tenant {quote_value(tenant_id)}," if tenant_id else f"reports/{name}"
    recipient = find_recipient(recipients, address.email if address else None, description)
    tenant = _find_tenant(rows, recipient.tenant_id)
    request = build_unplanned_request(tenant, builder, report_date)
    variant = builder.get_variant(recipient.locale or tenant.locale, recipient.columns)
    request = builder.apply_variant(request, variant)
    senders = builder.render_senders(request)
    rendered = render_preview(builder, create_file_fetcher(connections, settings, rows), request)
    key = Key(tenant.id, request.report_date, name)
    if definition.anomaly_check or definition.depends_on or definition.requires_approval:
        with suppress(DaybookError), closing(Ledger(connections.get_ledger_conninfo())) as ledger:
            schema.require_current(ledger)
            rendered.notices.extend(list_ledger_notices(ledger, key))
    return Preview(key, recipient.address, rendered, senders, variant if definition.recipients else None)


def write_preview(preview: Preview, settings: Settings, output_directory: Path) -> list[Path]:
    message = _build_message(preview, settings, preview.recipient, is_test=False)
    return write_content(preview.content, output_directory, message)


def send_preview(preview: Preview, settings: Settings, connections: Connections, recipient: Address) -> str:
    """Return the address that the relay accepted it for, which `redirect_to` may have replaced."""
    message = _build_message(preview, settings, recipient, is_test=True)
    outcome = send_once(connections.get_relay(settings.relay), settings.delivery.timeout, message)
    if not isinstance(outcome, Accepted):
        raise DaybookError(f"The relay did not confirm the test message: {outcome.reply}")
    return message.recipient


def _build_message(preview: Preview, settings: Settings, recipient: Address, is_test: bool) -> Message:
    composer = Composer(settings)
    body, token = composer.build_body(preview.content), secrets.token_hex(16)
    sender, reply_to = preview.senders
    return composer.build_message(body, recipient, token, test=is_test, sender=sender, reply_to=reply_to)


def _read_tenants(home: Path, settings: Settings, connections: Connections) -> list[Tenant | BadRow]:
    type_names = [*catalog.list_type_names(home), *catalog.get_retired_names(home)]
    with open_tenants(home, settings, connections, type_names) as rows:
        return list(rows)


def _find_tenant(rows: Sequence[Tenant | BadRow], tenant_id: str | None) -> Tenant:
    for row in rows:
        if tenant_id and isinstance(row, BadRow) and row.tenant_id == tenant_id:
            raise DaybookError(row.problem)
    for row in rows:
        if isinstance(row, Tenant) and tenant_id in (None, row.id):
            return row
    description = f"tenant {quote_value(tenant_id)}" if tenant_id else "valid tenant"
    raise BadInput(f"There is no {description}. Give --tenant a tenant_id from tenants.csv or tenants.sql.")


def find_recipient(rows: Iterable[Recipient | BadRecipient], address: str | None, description: str) -> Recipient:
    """Return the valid row that has `address`. The default is the first without an empty value, which SQL refuses."""
    problem, incomplete_row = None, None
    for row in rows:
        email = row.address.email if isinstance(row, Recipient) else row.email
        if address is not None and normalize_address(email) != normalize_address(address):
            continue
        if isinstance(row, BadRecipient):
            problem = problem or row.problem
        elif None in row.columns.values():
            incomplete_row = incomplete_row or row
        else:
            return row
    if incomplete_row:
        return incomplete_row
    if problem:
        raise DaybookError(problem)
    raise BadInput(
        f"{description} has no recipient{f' {quote_value(address)}' if address else ''}. Choose one that its list has."
    )


def build_browser_html(content: Content) -> str:
    return inline_images(content.html, content.images)

"""Validation of an operator's filter, address and reason, and the transaction that audits the request."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date

from daybook.core.addresses import normalize_address, parse_address
from daybook.core.destinations import EMAIL, get_destination
from daybook.core.errors import BadInput
from daybook.core.filters import DeliveryFilter
from daybook.core.formatting import format_suggestion, quote_value
from daybook.core.recipient import is_placeholder
from daybook.engine.context import AppContext
from daybook.ledger import tenant_queries

MAX_REASON = 1000
_MAX_DATES = 3660
_YEARS = range(1971, 3000)


def begin_audited_transaction(
    context: AppContext, reason: str | None, dry_run: bool = False, scans: bool = False
) -> AbstractContextManager[None]:
    """A transaction whose events name the actor and the reason. None is for an action that needs no reason."""
    note = "No reason was given." if reason is None else validate_reason(reason)
    return context.ledger.begin_transaction(actor=context.actor, note=note, rollback=dry_run, scans=scans)


def validate_reason(reason: str) -> str:
    """Return `reason` on one line."""
    note = " ".join(reason.split())
    if not note:
        raise BadInput("The reason is empty. Say why, for whoever reads the history later.")
    if len(note) > MAX_REASON or not is_storable(note):
        raise BadInput(f"The reason must be text of at most {MAX_REASON:,} characters.")
    return note


def parse_stored_address(text: str) -> str:
    """An address as the ledger compares it."""
    if is_placeholder(text):
        return text
    try:
        return normalize_address(parse_address(text).email)
    except ValueError as error:
        raise BadInput(str(error)) from None


def validate_filter(context: AppContext, delivery_filter: DeliveryFilter) -> DeliveryFilter:
    """Refuse a misspelt filter, since it would match nothing and look like success."""
    tenants = delivery_filter.tenants or ()
    require_text(tenants)
    reject_unknown_tenants(tenant_queries.find_unknown_tenants(context.ledger, tenants, include_removed=True))
    require_types(delivery_filter.types or (), tenant_queries.get_type_names(context.ledger))
    first, last = delivery_filter.first or delivery_filter.last, delivery_filter.last or delivery_filter.first
    if first and last:
        require_range(first, last)
    if delivery_filter.destination is not None:
        _require_destination(context, delivery_filter.destination)
    recipient = delivery_filter.recipient
    if recipient is not None and get_destination(recipient) != EMAIL:
        _require_destination(context, get_destination(recipient))
    elif recipient is not None:
        recipient = parse_stored_address(recipient)
    if recipient is not None and delivery_filter.destination not in (None, get_destination(recipient)):
        raise BadInput(f"Recipient {recipient} has no delivery to the destination {delivery_filter.destination}.")
    return replace(delivery_filter, first=first, last=last, recipient=recipient)


def _require_destination(context: AppContext, name: str) -> None:
    known = sorted({EMAIL, *context.settings.destinations, *tenant_queries.list_destination_names(context.ledger)})
    if name not in known:
        raise BadInput(f"There is no destination {quote_value(name)}. {format_suggestion(name, known)}")


def reject_unknown_tenants(unknown: Sequence[str]) -> None:
    if unknown:
        quoted_ids = ", ".join(map(quote_value, unknown[:10]))
        raise BadInput(f"There is no tenant {quoted_ids} in the ledger. If it is new, run: daybook sync")


def require_types(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = format_suggestion(name, known) if known else "Run: daybook sync"
            raise BadInput(f"There is no report type {quote_value(name)} in the ledger. {hint}")


def require_range(first: date, last: date) -> None:
    if last < first:
        raise BadInput(f"The last date, {last}, is before the first, {first}.")
    if first.year not in _YEARS or last.year not in _YEARS or (last - first).days >= _MAX_DATES:
        raise BadInput(
            f"Invalid date range: {first} to {last}. "
            f"The maximum is {_MAX_DATES:,} dates, in the years {_YEARS[0]} to {_YEARS[-1]}."
        )


def require_text(names: Iterable[str]) -> None:
    for name in names:
        if not is_storable(name):
            raise BadInput(f"{quote_value(name)} contains a NUL character or invalid UTF-8. Type it again.")


def is_storable(text: str) -> bool:
    """Postgres takes no NUL, and a command line can hold bytes that are not UTF-8."""
    return "\0" not in text and text.encode(errors="replace").decode() == text

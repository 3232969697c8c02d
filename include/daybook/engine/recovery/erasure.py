"""Forgetting a person or a tenant, and pruning old history. None of it lets a report be sent again."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from daybook.channels.email.headers import encode_address
from daybook.core.errors import BadInput, DaybookError
from daybook.core.filters import DeliveryFilter
from daybook.core.scheduling.periods import DAY
from daybook.engine.calendar import get_max_open_age
from daybook.engine.context import AppContext
from daybook.engine.recovery import archive_cleanup
from daybook.engine.validation import begin_audited_transaction, parse_stored_address, validate_filter
from daybook.ledger import archive_queries, claim_queries, erasure_queries, recovery_queries
from daybook.ledger.erasure_queries import PersonalData, PruneBatch

_PRUNE_BATCH_SIZE = 5000


@dataclass(frozen=True)
class ForgetResult:
    """`still_listed` names the tenants whose rows had them at the last sync, and so may bring them back."""

    known: bool
    deliveries: int
    still_listed: list[str]
    deleted_object_count: int = 0


@dataclass(frozen=True)
class PruneResult:
    dropped: int
    kept: int
    deleted_object_count: int = 0


def forget_person(context: AppContext, recipient: str, reason: str | None = None) -> ForgetResult:
    """Replace the recipient's address in deliveries with a random placeholder, and skip the unsent ones."""
    address, ledger = parse_stored_address(recipient), context.ledger
    found_paths = archive_cleanup.find_person_objects(context, address)
    claim_queries.reclaim_expired_leases(ledger, context.settings)
    with begin_audited_transaction(context, reason, scans=True):
        erasure_queries.allow_erasure(ledger)
        records = erasure_queries.find_person_data(ledger, address)
        _require_unclaimed(context, records, address)
        own_paths = archive_cleanup.list_unshared_paths(context, records, address)
        archive_queries.insert_deletions(ledger, [*found_paths, *own_paths])
        deliveries = erasure_queries.erase_person(ledger, records, address)
        recovery_queries.insert_audit_event(ledger, "forgot", f"A person, with {deliveries:,} deliveries.")
        addresses = _list_spellings([address, *(spelling for record in records for spelling in record.addresses)])
        terms = [*addresses, *_filter_identifying_names(name for record in records for name in record.names)]
        redact = _build_redactor(terms)
        erasure_queries.rewrite_texts(ledger, redact, terms)
        erasure_queries.rewrite_profiles(ledger, redact, [record.tenant_id for record in records], addresses)
    still_listed = sorted({record.tenant_id for record in records if record.listed})
    return ForgetResult(bool(records), deliveries, still_listed, archive_cleanup.finish_erasure(context))


def forget_tenant(context: AppContext, tenant: str, reason: str | None = None) -> ForgetResult:
    """Delete the tenant's rows, leaving a tombstone: a keyed hash of its id and its last report date."""
    ledger = context.ledger
    archived_dates = archive_cleanup.list_archived_dates(context)
    claim_queries.reclaim_expired_leases(ledger, context.settings)
    with begin_audited_transaction(context, reason, scans=True):
        erasure_queries.allow_erasure(ledger)
        validate_filter(context, DeliveryFilter(tenants=(tenant,)))
        [record] = erasure_queries.find_tenant_data(ledger, tenant)
        _require_unclaimed(context, [record], None)
        archive_queries.insert_deletions(ledger, archive_cleanup.list_tenant_prefixes(context, tenant, archived_dates))
        deliveries = erasure_queries.erase_tenant(ledger, record)
        recovery_queries.insert_audit_event(ledger, "forgot", f"A tenant, with {deliveries:,} deliveries.")
        terms = [*_list_spellings(record.addresses), *_filter_identifying_names(record.names)]
        erasure_queries.rewrite_texts(ledger, _build_redactor(terms), [])
    return ForgetResult(True, deliveries, [tenant] * record.listed, archive_cleanup.finish_erasure(context))


def count_prunable(context: AppContext, before: date) -> int:
    """The reports before this date, also those that `prune_history` would retain."""
    _require_past_catch_up(context, before)
    with context.ledger.begin_transaction():
        return erasure_queries.count_before(context.ledger, before)


def prune_history(context: AppContext, before: date, reason: str | None = None, reviews: bool = False) -> PruneResult:
    """Retain a report with an unfinished delivery or, without `reviews`, one in review. Idempotent and resumable."""
    _require_past_catch_up(context, before)
    ledger = context.ledger
    with begin_audited_transaction(context, reason):
        erasure_queries.allow_erasure(ledger)
        erasure_queries.mark_pruned(ledger, before)
        recovery_queries.insert_audit_event(ledger, "pruned", f"The history before {before}.")
        days = recovery_queries.list_dates(ledger, last=before - DAY)
    dropped = kept = 0
    for day in days:
        batch: PruneBatch | None = PruneBatch()
        while batch:
            dropped, kept = dropped + batch.dropped, kept + batch.kept
            with ledger.begin_transaction():
                erasure_queries.allow_erasure(ledger)
                batch = erasure_queries.prune_batch(ledger, day, batch, _PRUNE_BATCH_SIZE, reviews)
    with ledger.begin_transaction():
        erasure_queries.prune_date_rows(ledger, before)
    return PruneResult(dropped, kept, archive_cleanup.prune_archive(context, before))


def _require_past_catch_up(context: AppContext, before: date) -> None:
    validate_filter(context, DeliveryFilter(before))
    # The last pruned date may fall due up to three days after its end.
    latest = (context.ledger.get_current_time() - get_max_open_age(context) - 3 * DAY).date()
    if before > latest:
        raise BadInput(f"Reports before {before} may still be within catch_up. Give {latest} or an earlier date.")


def _require_unclaimed(context: AppContext, records: Sequence[PersonalData], address: str | None) -> None:
    """A worker would write the relay's reply afterwards, and that may quote the address."""
    if erasure_queries.lock_unsent_deliveries(context.ledger, records, address):
        raise DaybookError("A worker is sending to them right now, so nothing was changed. Try again in a moment.")


def _list_spellings(addresses: Iterable[str]) -> list[str]:
    return list({spelling for address in addresses for spelling in (address, encode_address(address))})


def _filter_identifying_names(names: Iterable[str]) -> set[str]:
    """A number or a single letter identifies nobody, and would match unrelated text."""
    return {name for name in names if len(name) > 1 and any(map(str.isalpha, name))}


def _build_redactor(terms: Iterable[str]) -> Callable[[str], str]:
    """Match whole terms only, so that redacting ann@ does not change joann@."""
    alternatives = "|".join(map(re.escape, sorted(terms, key=len, reverse=True))) or "(?!)"
    return partial(
        re.compile(rf"(?<!\w)(?<!\w[.+-])(?:{alternatives})(?![\w@]|[.-]\w)", re.IGNORECASE).sub, "[forgotten]"
    )

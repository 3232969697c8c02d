"""Bringing the ledger's copy of the tenants and report types up to date."""

from dataclasses import dataclass

from daybook.core.errors import DaybookError
from daybook.core.filters import PlanFilter, list_dates_between
from daybook.core.scheduling import buckets
from daybook.core.scheduling.periods import DAY, get_latest_due_date
from daybook.engine import recipient_sync
from daybook.engine.calendar import Calendar, get_max_open_age
from daybook.engine.calendar_sync import store_clocks, sync_calendars
from daybook.engine.context import AppContext
from daybook.engine.file_sync import compare_files
from daybook.engine.recovery.continuity import verify_continuity
from daybook.engine.removal_guard import check_removals
from daybook.ledger import (
    calendar_queries,
    claim_queries,
    planning_queries,
    recipient_change_queries,
    recipient_list_queries,
    required_file_queries,
    sync_queries,
    tenant_queries,
    watermark_queries,
)
from daybook.reports import catalog
from daybook.tenants import TenantList, open_tenants


@dataclass(frozen=True)
class SyncResult:
    tenants: int
    recipients: int
    changes: int
    problems: list[str]
    retired_types: list[str]


def sync_ledger(context: AppContext, *, allow_mass_removal: bool = False) -> SyncResult:
    """All or nothing. If the list cannot be used, the stored copy is kept and the ledger records the error.

    `allow_mass_removal` also accepts an empty list and missing files, and retires the types whose directory is missing.
    """
    ledger = context.ledger
    verify_continuity(context)
    headers = catalog.read_headers(context.home, context.settings.destinations)
    present_types = [header.name for header in headers]
    absent_types = tenant_queries.get_schedules(ledger).keys() - present_types
    retired_types = sorted(
        absent_types if allow_mass_removal else absent_types.intersection(catalog.get_retired_names(context.home))
    )
    files = compare_files(context, headers, allow_removal=allow_mass_removal)
    headers = files.headers
    # Outside the transaction: their deliveries must wait even if the same deploy broke the tenant list.
    sync_queries.mark_missing_types(ledger, present_types, files.problems)
    required_file_queries.store_required_files(ledger, files.required_files)
    _store_routing(context, headers, retired_types)
    dependencies = {header.name: header.depends_on for header in headers if header.schedule}
    watermark_queries.store_dependencies(ledger, dependencies)
    # The go-live date is applied when planning, since a later tenant also has its own first day.
    settings = context.settings.model_copy(update={"starts_on": None})
    try:
        with (
            open_tenants(
                context.home, settings, context.connections, _get_valid_types(context, present_types)
            ) as tenants,
            ledger.begin_transaction(scans=True),
        ):
            ledger.acquire_lock("planning")
            old_types = calendar_queries.list_type_schedules(ledger)
            types_changed = sync_queries.store_types(ledger, list(map(_build_type_row, headers)), retired_types)
            watermark_queries.store_dependencies(ledger, dependencies)  # for the types that were just inserted
            required_file_queries.store_required_files(ledger, files.required_files)
            changes, clock_changes = 0, list[sync_queries.ClockChange]()
            if tenants.digest != tenant_queries.get_control_row(ledger).tenants_digest:
                changes, clock_changes = _store_tenants(context, tenants, allow_mass_removal)
            if types_changed or changes:
                sync_queries.store_subscriptions(ledger, context.settings.catch_up)
            sync_queries.store_omissions(ledger)
            sync_calendars(context, headers, old_types, list_changed=types_changed or changes > 0)
            recipient_change_queries.update_deliveries(ledger, list_changed=types_changed or changes > 0)
            for clock_change in clock_changes:
                _plan_skipped_dates(context, clock_change)
            sync_queries.mark_synced(ledger, tenants.digest)
    except DaybookError as error:
        sync_queries.mark_refused(ledger, str(error))
        if tenant_queries.get_control_row(ledger).synced_at:
            recipient_sync.sync_lists(context, headers)
        raise
    changes += recipient_sync.sync_lists(context, headers, allow_mass_removal=allow_mass_removal)
    claim_queries.requeue_unblocked(ledger)
    tenant_count, recipient_count = tenant_queries.count_listed(ledger)
    recipient_count += recipient_list_queries.count_recipients(ledger)
    return SyncResult(tenant_count, recipient_count, changes, tenant_queries.list_sync_problems(ledger), retired_types)


def sync_or_keep_stored(context: AppContext) -> None:
    """Sync before other work. If the list cannot be used, the stored copy is used and the error is recorded."""
    try:
        sync_ledger(context)
    except DaybookError:
        if tenant_queries.get_control_row(context.ledger).synced_at is None:
            raise


def _get_valid_types(context: AppContext, present_types: list[str]) -> list[str]:
    """A row that names a missing or retired type is valid, so that its tenant still gets the other types."""
    names = [*tenant_queries.get_type_names(context.ledger), *present_types]
    return list({name.casefold(): name for name in names}.values())


def _build_type_row(header: catalog.Header) -> sync_queries.ReportTypeRow:
    planning = header.planning
    return sync_queries.ReportTypeRow(
        header.name,
        header.schedule,
        header.tenants,
        header.problem,
        planning.catch_up,
        planning.has_own_calendar,
        sorted(planning.destinations),
        planning.requires_approval,
        planning.anomaly_check,
        planning.recheck_after,
    )


def _store_routing(context: AppContext, headers: list[catalog.Header], retired_types: list[str]) -> None:
    """Store each type's destinations, recipient source and holds in one commit, so that no worker sees a mixture."""
    ledger, types = context.ledger, list(map(_build_type_row, headers))
    if not sync_queries.has_changed_delivery_keys(ledger, types):
        recipient_sync.store_sources(ledger, headers, retired_types)
        return
    with ledger.begin_transaction(scans=True):
        ledger.acquire_lock("planning")
        sync_queries.store_delivery_keys(ledger, types)
        recipient_sync.store_sources(ledger, headers, retired_types)
        recipient_change_queries.add_returning_destinations(ledger, get_max_open_age(context))
        recipient_change_queries.update_deliveries(ledger, list_changed=True)


def _store_tenants(
    context: AppContext, tenants: TenantList, allow_mass_removal: bool
) -> tuple[int, list[sync_queries.ClockChange]]:
    ledger = context.ledger
    removed_counts = sync_queries.stage_tenants(ledger, tenants)
    is_empty = not sync_queries.has_staged_tenants(ledger)
    for noun, removed, listed in zip(
        ("tenants", "recipients"), removed_counts, tenant_queries.count_listed(ledger), strict=True
    ):
        if not allow_mass_removal:
            check_removals(noun, removed, listed, is_empty=is_empty)
    clock_changes = sync_queries.list_clock_changes(ledger)
    store_clocks(ledger, sync_queries.list_staged_clocks(ledger))
    recipient_change_queries.add_returning_recipients(ledger, get_max_open_age(context))
    return sync_queries.store_staged(ledger), clock_changes


def _plan_skipped_dates(context: AppContext, clock_change: sync_queries.ClockChange) -> None:
    """Plan the dates that the old bucket had not reached and the new one has passed."""
    calendar = Calendar(context, PlanFilter(tenants=tuple(clock_change.tenants)))
    [new_bucket] = [
        bucket for bucket in tenant_queries.list_buckets(context.ledger) if bucket.id == calendar.clocks[0].bucket
    ]
    for day in list_dates_between(
        get_latest_due_date(clock_change.old, calendar.now) + DAY, buckets.get_latest_date(new_bucket, calendar.now)
    ):
        expected = calendar.build_expected([entry for entry in calendar.get_entries(day) if not entry.calendar_id])
        planning_queries.insert_or_find(
            context.ledger, expected, planning_queries.Purpose.MOVE, context.settings.catch_up, None
        )

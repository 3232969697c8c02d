-- name: get_continuity
select md5(secret) as ledger_id, high_water_at, server_identity <> daybook.get_server_identity() as server_changed,
       restored_from is not null as is_held, previous_pause is not null as is_provisional,
       server_identity <> daybook.get_server_identity() and daybook.has_streamed_wal() as was_standby,
       pg_postmaster_start_time() as server_started_at, clock_timestamp() as now
from daybook.control

-- name: has_restarted_since_mark
select has_mark and (pg_postmaster_start_time() > high_water_at or server_identity <> daybook.get_server_identity())
from daybook.control

-- name: is_global_pause
tenant_id is null and report_type is null

-- name: pause_provisionally
update daybook.control
set restored_from = greatest(swept_at, synced_at, (select min(applied_at) from daybook.migration)),
    previous_pause = coalesce(
        (select case when drain then 'drain' else 'full' end from daybook.pause where {{is_global_pause}}), 'none'
    );
insert into daybook.pause (drain, actor, reason)
values (false, 'daybook', 'The ledger''s timeline or system identifier changed, so it may have lost data.')
on conflict (coalesce(tenant_id, ''), coalesce(report_type, '')) do update set drain = false

-- name: accept_failover
delete from daybook.pause where {{is_global_pause}} and (select previous_pause = 'none' from daybook.control);
update daybook.pause set drain = true where {{is_global_pause}} and (select previous_pause = 'drain' from daybook.control);
update daybook.control set server_identity = daybook.get_server_identity(), restored_from = null, previous_pause = null

-- name: record_lost_mark
update daybook.control set restored_from = least(restored_from, high_water_at), high_water_at = %(marked_at)s

-- name: advance_mark
update daybook.control
set has_mark = true, high_water_at = greatest(clock_timestamp(), high_water_at + interval '1 microsecond')
where restored_from is null and server_identity = daybook.get_server_identity()
returning high_water_at, daybook.commit_durably()

-- name: pause_restored
select daybook.hold_restored()

-- name: backdate_subscriptions
-- Their real creation time is unknown, so they are treated as existing since the backup.
with tenants as (
    update daybook.tenant set first_seen_at = %(since)s where first_seen_at > %(since)s
)
update daybook.subscription set since = %(since)s where since > %(since)s

-- name: mark_possibly_sent
-- Deliveries that expired after the backup may have been sent in the lost interval.
with deleted_workers as (
    delete from daybook.worker
)
update daybook.delivery d
set state = 'review', cause = 'restored', worker = null, fence = d.fence + 1, changed_at = now(),
    reason = 'The ledger was restored from a backup, and this may have been sent since.',
    -- The hashes are those of an attempt before the backup. A later attempt may have sent another render.
    content_hash = case when d.in_doubt then d.content_hash end, data_hash = case when d.in_doubt then d.data_hash end
where d.state in ('queued', 'retrying') and d.queued_at <= now() or d.worker is not null
   or d.state = 'expired' and (d.changed_at > %(since)s or d.report_date between %(first)s and %(last)s)

-- name: finish_restore
update daybook.control
set restored_from = null, previous_pause = null, restored_at = case when %(lost)s then now() else restored_at end,
    server_identity = daybook.get_server_identity(), high_water_at = greatest(high_water_at, clock_timestamp())

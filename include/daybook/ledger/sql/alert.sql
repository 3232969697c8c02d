-- name: acquire_alert_lease
update daybook.watch set busy_until = now() + interval '10 minutes' where busy_until <= now() returning checked_through

-- name: release_alert_lease
with expired_alerts as (delete from daybook.alert where at < now() - %(retention)s)
update daybook.watch set busy_until = '-infinity', notifier_failed = %(failed)s

-- name: mark_checked
update daybook.watch set checked_through = greatest(checked_through, %(through)s)

-- name: list_previous_alerts
select causes, count, now() - at as age from daybook.alert where kind = %(kind)s and at > now() - %(retention)s

-- name: record_alert
with incidents as (
    insert into daybook.incident
    select %(kind)s, unnest(%(fingerprints)s::text::uuid[]) order by 2
    on conflict do nothing
)
insert into daybook.alert (kind, causes, count) values (%(kind)s, %(causes)s, %(count)s)

-- name: report_key
d.tenant_id || ':' || to_char(d.report_date, 'YYYY-MM-DD') || ':' || d.report_type

-- name: is_unsent
d.state in ('queued', 'retrying', 'claimed', 'sending')

-- name: has_own_alert
coalesce(d.cause in ('check_failed', 'anomaly', 'approval'), false)

-- name: findings_by_cause
-- Aggregates the CTE `late`: one row per late delivery, and one with a null id per unplanned report.
select g.cause, g.count, g.example[1] as key, g.first_date, g.last_date,
       coalesce(d.run, (
           select (select t.run from daybook.trigger t where t.id = r.trigger_id) from daybook.report r
           where (r.report_date, r.tenant_id, r.report_type) = (d.report_date, d.tenant_id, d.report_type)
       )) as run,
       coalesce(
           (select s.reason from daybook.delivery_status s
            where (s.report_date, s.tenant_id, s.report_type, s.recipient, s.revision)
                = (d.report_date, d.tenant_id, d.report_type, d.email, d.revision)),
           case g.cause
               when 'unplanned' then 'No run of ' || g.example[3] || ' planned it.'
               when 'paused' then 'Planning is paused.'
               else 'A worker has it.'
           end
       ) as detail
from (
    select cause, count(*) as count, min(array[key, id::text, bucket] collate "C") as example,
           min(report_date) as first_date, max(report_date) as last_date
    from (select distinct on (key collate "C") * from late order by key collate "C") reports
    group by cause
) g
left join lateral (select * from daybook.delivery where id = g.example[2]::uuid offset 0) d on true

-- name: find_late_automatic
-- Explicit deliveries are timed from queued_at; failures and reviews have their own alert kinds.
with late as (
    select e.tenant_id || ':' || to_char(e.report_date, 'YYYY-MM-DD') || ':' || e.report_type as key,
           e.report_date, e.bucket, d.id,
           coalesce(d.cause, d.state, case when {{is_paused}} then 'paused' else 'unplanned' end) as cause
    from ({{expected_reports}}) e
    left join lateral ({{report_deliveries}}) d on true
    where case when d.id is null then not {{is_planned}}
               else d.state = 'expired' or {{is_unsent}} and not d.explicit and d.queued_at <= now() and not {{has_own_alert}} end
)
{{findings_by_cause}}

-- name: find_late_requested
with late as (
    select {{report_key}} as key, d.report_date, null::text as bucket, d.id, coalesce(d.cause, d.state) as cause
    from daybook.delivery d
    where (d.state in ('queued', 'retrying') and d.explicit or d.worker is not null and d.explicit is true)
      and d.queued_at > %(after)s and d.queued_at <= %(through)s and not {{has_own_alert}}
)
{{findings_by_cause}}

-- name: new_incident_findings
-- Aggregates the new rows of `active_incidents`, and deletes resolved incidents so that a recurrence alerts again.
, fingerprinted as materialized (
    select md5((select secret from daybook.control) || identity)::uuid as fingerprint, * from active_incidents
), stored as materialized (
    select fingerprint from daybook.incident where kind = %(kind)s
), changed as materialized (
    -- A full join cannot be a nested loop, regardless of planner statistics.
    select m.*, k.fingerprint as stored_fingerprint from fingerprinted m full join stored k on k.fingerprint = m.fingerprint
    where m.fingerprint is null or k.fingerprint is null
), resolved as (
    delete from daybook.incident
    where kind = %(kind)s and fingerprint = any (array(select stored_fingerprint from changed where stored_fingerprint is not null))
)
select cause, count, example[1] as key, example[2] as run, example[3] as detail, fingerprints
from (
    select cause, count(*) as count, min(array[key, run, detail] collate "C") as example,
           string_agg(fingerprint::text, ',') as fingerprints
    from changed where stored_fingerprint is null group by cause
) g

-- name: filter_new_incidents
with active_incidents as (
    select * from json_to_recordset(%(incidents)s) i (identity text, cause text, key text, run text, detail text)
)
{{new_incident_findings}}

-- name: delivery_incidents
-- Every claim increments `fence`, so a delivery that fails again after a replay is a new incident.
select d.id::text || d.fence as identity, coalesce(d.cause, d.state) as cause, {{report_key}} as key, d.run,
       case when d.destination = 'email' then '' else 'To the destination ' || d.destination || ': ' end collate "default"
           || coalesce(d.reason, 'Its worker is alive, but has not finished it.') as detail
from daybook.delivery d

-- name: find_dead_letter_incidents
with active_incidents as ({{delivery_incidents}} where d.state = 'failed')
{{new_incident_findings}}

-- name: find_review_incidents
with active_incidents as ({{delivery_incidents}} where d.state = 'review')
{{new_incident_findings}}

-- name: find_stuck_incidents
with active_incidents as (
    {{delivery_incidents}}
    where d.worker is not null
      and case d.state when 'sending' then d.sending_at + %(sending)s else d.claimed_at + %(claimed)s end < now()
)
{{new_incident_findings}}

-- name: held_report_identity
({{report_key}} || ':' || d.revision)

-- name: find_check_failed_incidents
-- A report remains one incident while a worker tries it again, although the claim clears its cause.
with active_incidents as (
    select distinct on (1) {{held_report_identity}} as identity, d.report_type as cause, {{report_key}} as key, d.run,
           d.reason as detail
    from daybook.delivery d where d.state = 'retrying' and d.cause = 'check_failed'
    union
    select {{held_report_identity}}, null, null, null, null from daybook.delivery d
    where d.worker is not null and exists (
        select from daybook.incident i
        where i.kind = %(kind)s
          and i.fingerprint = md5((select secret from daybook.control) || {{held_report_identity}})::uuid
    )
)
{{new_incident_findings}}

-- name: held_dates
-- One row for each type and date whose deliveries wait with the cause `kind`.
select d.report_type || ':' || to_char(d.report_date, 'YYYY-MM-DD') as identity,
       min({{report_key}}) as key, min(d.reason) as reason, min(d.expires_at) as expires_at,
       count(distinct d.tenant_id) as report_count, d.report_type || ' of ' || to_char(d.report_date, 'YYYY-MM-DD') as name
from daybook.delivery d where d.state in ('queued', 'retrying') and d.cause = %(kind)s
group by d.report_date, d.report_type

-- name: held_date_summary
name || ', ' || to_char(report_count, 'FM999,999,999') || case report_count when 1 then ' report' else ' reports' end
|| ', expiring from ' || to_char(expires_at at time zone 'UTC', 'YYYY-MM-DD HH24:MI') || ' UTC.'

-- name: find_anomaly_incidents
with active_incidents as (
    select identity, identity as cause, key, null::text as run, {{held_date_summary}} || ' ' || reason as detail
    from ({{held_dates}}) h
)
{{new_incident_findings}}

-- name: find_approval_incidents
with active_incidents as (
    select identity, identity as cause, key, null::text as run, {{held_date_summary}} as detail from ({{held_dates}}) h
)
{{new_incident_findings}}

-- name: find_recheck_incidents
with active_incidents as (
    select d.id::text as identity, d.cause, {{report_key}} as key, d.run, d.detail
    from daybook.event d where d.kind = 'recheck' and d.at > now() - interval '7 days'
)
{{new_incident_findings}}

-- name: find_bad_row_incidents
-- The identity omits row numbers, so a row that moves within its file remains the same incident.
with active_incidents as (
    select concat(tenant_id, regexp_replace(problem, 'rows? [0-9]+', '', 'g')) as identity, 'bad_row' as cause,
           null::text as key, null::text as run, problem as detail
    from daybook.bad_row
)
{{new_incident_findings}}

-- name: find_sync_incidents
with active_incidents as (
    select regexp_replace(problem, '[0-9,]+', '', 'g') as identity, cause, null::text as key, null::text as run,
           problem as detail
    from (select 'sync', sync_problem from daybook.control
          union all
          select distinct on (problem) 'recipients', problem from daybook.recipient_list) lists (cause, problem)
    where problem is not null
)
{{new_incident_findings}}

-- name: find_broken_type_incidents
with active_incidents as (
    select problem as identity, report_type as cause, null::text as key, null::text as run, problem as detail
    from daybook.report_type where problem is not null and removed_at is null
)
{{new_incident_findings}}

-- name: find_breaker_incidents
with active_incidents as (
    select name || extract(epoch from opened_at) as identity, split_part(name, ':', 1) as cause, null::text as key,
           (select w.run from daybook.worker w where w.id = prober) as run,
           daybook.format_outage(name, reason) as detail
    from daybook.breaker where open_until is not null
)
{{new_incident_findings}}

-- name: find_restored_incidents
with active_incidents as (
    select extract(epoch from restored_from)::text as identity, 'restored' as cause, null::text as key, null::text as run,
           'The ledger was restored from a backup or is on another server, and may lack the deliveries since '
               || to_char(restored_from at time zone 'UTC', 'YYYY-MM-DD HH24:MI') || ' UTC.' as detail
    from daybook.control where restored_from is not null
)
{{new_incident_findings}}

-- name: find_refused_incidents
-- A caller that repeats a bad request is one incident.
with active_incidents as (
    select distinct on (1) concat(source, first_date - date '2000-01-01', refusal) as identity, source as cause,
           null::text as key, run, 'Asked by ' || actor || ': ' || refusal as detail
    from daybook.trigger where refusal is not null and at > now() - interval '7 days'
)
{{new_incident_findings}}

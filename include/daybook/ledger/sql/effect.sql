-- An action classifies its deliveries once, in a CTE named `outcomes`. The preview summarizes that CTE, and the
-- action writes from it. It has the report's key, address, id, revision, corrected, fence, blocked_by, is_original
-- and outcome.

-- name: eligibility
-- One row per selected tenant and type for one date. `exclusion` is null if the report is expected and due.
select c.report_date, c.tenant_id, c.report_type, c.bucket, c.window_end, {{is_automatic}} as automatic,
       case
           when not {{is_unpruned}} then 'pruned'
           when not {{is_unerased}} then 'erased'
           when t.removed_at is not null then 'tenant_removed'
           when t.clock_id is null then 'bad_row'
           when c.schedule is null then 'broken_type'
           when s.since is null then 'not_subscribed'
           when c.due_at is null and c.type_removed then 'broken_type'
           when c.due_at is null then 'off_schedule'
           when not {{has_started}} then 'before_start'
           when c.due_at > %(now)s then 'not_due'
       end as exclusion
from (
    -- A full join is never a nested loop, regardless of planner statistics.
    select coalesce(c.report_date, %(first)s::date) as report_date, p.tenant_id, report_type, p.schedule,
           p.type_removed, c.bucket, c.window_end, c.due_at, c.day_end, p.tenant
    from (
        select row(t.*)::daybook.tenant as tenant, t.tenant_id, y.report_type, y.schedule,
               y.removed_at is not null as type_removed,
               coalesce(k.clock_id, t.clock_id) as clock_id, coalesce(k.id, 0) as calendar_id
        from (
            -- Two branches, so that a cached plan finds a named tenant by its index.
            select * from daybook.tenant where %(tenants)s::text[] is null and removed_at is null
            union all
            select * from daybook.tenant where tenant_id = any (%(tenants)s)
        ) t
        cross join (
            select * from daybook.report_type
            where coalesce(report_type = any (%(types)s::text[]), removed_at is null) offset 0
        ) y
        left join daybook.calendar k on k.id = case when y.has_own_calendar then (
            select calendar_id from daybook.subscription s where (s.tenant_id, s.report_type) = (t.tenant_id, y.report_type)
        ) end
        where %(clock_ids)s::integer[] is null or coalesce(k.clock_id, t.clock_id) = any (%(clock_ids)s)
    ) p
    full join {{calendar_entries}} using (clock_id, calendar_id, report_type)
    offset 0
) c
cross join lateral (select (c.tenant).*) t
left join lateral (
    select s.since, s.resume_on from daybook.subscription s
    where (s.tenant_id, s.report_type) = (c.tenant_id, c.report_type) and s.ended_at is null offset 0
) s on true
where c.tenant_id is not null

-- name: recipient_states
-- For each report in the CTE `reports`: its listed recipients and its past ones, each with the latest revision.
-- `exclusion` is null if the address may get the report. `blocked_by` names what would keep a queued delivery waiting.
select d.*,
       case
           when d.email is null then 'recipient_removed'
           when not d.is_subscribed then 'subscription_ended'
           when (select true from daybook.suppression s
                 where s.address = d.address and coalesce(s.tenant_id = d.tenant_id, true)
                   and coalesce(s.report_type = d.report_type, true) limit 1) then 'suppressed'
           -- `forget` renames the address and keeps the id, so the first revision cannot be inserted again.
           when d.id is null and d.is_planned and (select true from daybook.delivery x where x.id = daybook.delivery_id(
               (select secret from daybook.control), d.report_date, d.tenant_id, d.report_type, d.address, 1
           )) then 'forgotten'
       end as exclusion
from (
    select * from (
        select r.report_date, r.tenant_id, r.report_type, r.is_planned, r.is_subscribed, p.address, p.email,
               case when p.problem is null or r.blocked_by = 'paused' then r.blocked_by else 'held' end as blocked_by
        from reports r, lateral (
            select address, email, problem from daybook.list_recipients(r.tenant_id, r.report_type) offset 0
        ) p
    ) listed
    full join (
        select r.report_date, r.tenant_id, r.report_type, h.*
        from reports r, lateral (
            select distinct on (address) address, id, revision, corrected, fence, state, cause, in_doubt, expires_at,
                   original_hash is not null as is_original,
                   -- The content hash and `corrected` of the latest revision that was sent.
                   (max(array[to_char(revision, '0000000000'), encode(content_hash, 'hex'), corrected::text] collate "C")
                        filter (where state = 'sent' and content_hash is not null) over revisions)[2:] as last_sent,
                   bool_or(state = 'sent') over revisions as was_sent,
                   bool_or(state = 'review') over revisions as is_in_review,
                   bool_or(state = any ('{queued,retrying,claimed,sending}')) over revisions as is_waiting
            from daybook.delivery d
            where (d.report_date, d.tenant_id, d.report_type) = (r.report_date, r.tenant_id, r.report_type)
            window revisions as (partition by address)
            order by address, revision desc, cause is not distinct from 'superseded'
        ) h
        where r.is_planned
    ) history using (report_date, tenant_id, report_type, address)
    offset 0
) d
offset 0

-- name: blocked_by
case
    when (select true from daybook.pause p
          where not p.drain and coalesce(p.tenant_id = e.tenant_id, true)
            and coalesce(p.report_type = e.report_type, true) limit 1) then 'paused'
    when (select t.problem is not null from daybook.tenant t where t.tenant_id = e.tenant_id)
      or (e.tenant_id, e.report_type) in (select tenant_id, report_type from daybook.subscription where problem is not null)
      or e.report_type in (select report_type from daybook.report_type where is_missing) then 'held'
    when (select true from daybook.get_watermark_wait(e.report_date, e.tenant_id, e.report_type)) then 'watermark'
end

-- name: resendable_causes
-- The causes of a skip that `resend` overrides and `replay` does not.
'{empty,send_if,dropped,rejected,redirected}'

-- name: unchanged_outcome
-- The outcome of a row of `recipient_states` that the action does not change.
case
    when id is null then 'not_a_recipient_then'
    when state = 'skipped' and (cause = 'dismissed' or cause = any ({{resendable_causes}})) then cause
    when state = 'skipped' then 'skipped'
    when state = any ('{queued,retrying,claimed,sending}') then 'waiting'
    else state
end

-- name: is_due_now
-- Whether a worker would claim the delivery `d` now. It resolves `anomaly_pending` by itself.
d.state in ('queued', 'retrying') and (d.ready_at <= now() or d.cause = 'anomaly_pending')
and coalesce((select o.cause = 'anomaly_pending' from daybook.obstacle(d) o), true)

-- name: delivery_blocker
-- Completes `blocked_by` of the outcome `o` with the conditions that depend on its destination and revision.
case
    when (select true from daybook.list_destination_pauses(daybook.get_destination(o.address), o.tenant_id, o.report_type)
          limit 1) then 'paused'
    when o.is_original then nullif(o.blocked_by, 'watermark')
    when o.blocked_by is not null then o.blocked_by
    when (select not daybook.is_overridden(o.report_date, o.tenant_id, o.report_type, o.revision, 'anomaly')
          from daybook.get_anomaly_hold(o.report_date, o.report_type) a where a.cause = 'anomaly') then 'anomaly'
    when (select true from daybook.find_approval_requirement(o.report_date, o.tenant_id, o.report_type, o.revision)) and (
        select bool_and(a.decision = 'approved') from daybook.approval a
        where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject)
            = (o.report_date, o.tenant_id, o.report_type, o.revision, 'content')
          and a.decision in ('pending', 'approved')
    ) is not true then 'approval'
end

-- name: effect_summary
-- The checksum covers the changes only, so workers' progress does not invalidate a preview. Each claim raises
-- `fence`, so a delivery that failed again has another checksum.
, summarized as materialized (
    select report_date, tenant_id, report_type, address, revision, corrected, fence, outcome,
           daybook.get_destination(address) as destination,
           case when outcome = any (%(outgoing)s) then {{delivery_blocker}} end as blocked_by
    from outcomes o
)
select g.outcome, g.blocked_by, g.count, g.destination,
       (select coalesce(json_agg(json_build_array(tenant_id, report_date, report_type, address, revision, corrected)), '[]')
        from (
            select * from summarized o
            where o.outcome = g.outcome and o.destination = g.destination and o.blocked_by is not distinct from g.blocked_by
            order by report_date, tenant_id, report_type, address, revision
            limit %(sample_limit)s
        ) sample)::text as samples,
       g.checksum,
       (select count(*) from (
           select distinct report_date, tenant_id, report_type from summarized where outcome = any (%(changes)s)
       ) changed) as report_count,
       (select count from write_count) as written_count
from (
    select outcome, blocked_by, destination, count(*) as count,
           coalesce(sum(hashtextextended(concat_ws(
               E'\n', report_date - date '2000-01-01', tenant_id, report_type, address, revision, corrected, fence,
               outcome, blocked_by
           ), 0)) filter (where outcome = any (%(changes)s)), 0) as checksum
    from summarized
    group by 1, 2, 3
) g

-- name: preview_summary
write_count as (select null::bigint as count)
{{effect_summary}}

-- name: write_summary
-- Follows a CTE `written` that has one row for each delivery that the statement changed.
, write_count as (select count(*) from written)
{{effect_summary}}

-- name: preview_backlog
-- The queued deliveries, of any date, that a run for these tenants and types sends.
with outcomes as materialized (
    select report_date, tenant_id, report_type, address, revision, corrected, fence, null::text as blocked_by,
           original_hash is not null as is_original, 'queued_due' as outcome
    from daybook.delivery d
    where {{is_due_now}}
      and coalesce(tenant_id = any (%(tenants)s::text[]), true) and coalesce(report_type = any (%(types)s::text[]), true)
), {{preview_summary}}

-- name: preview_plan
-- The effect of `insert_or_find` and `renew_deliveries` for an explicit request.
with selected as materialized (
    select e.report_date, e.tenant_id, e.report_type, e.window_end, e.exclusion, {{is_paused}} as is_paused,
           e.exclusion is null and {{is_planned}} as is_planned
    from ({{eligibility}} offset 0) e
    -- Unsubscribed tenants are reported only if the request names tenants or types.
    where e.exclusion is distinct from 'not_subscribed' or %(tenants)s::text[] is not null or %(types)s::text[] is not null
), reports as materialized (
    select e.*, true as is_subscribed, coalesce({{blocked_by}}, case
               -- An unplanned report has only the calendar's window.
               when not is_planned and report_type in (select report_type from daybook.report_type where depends_on <> '{}')
               then (select 'watermark' from daybook.list_pending_watermarks(e.tenant_id, e.report_type, e.window_end) limit 1)
           end) as blocked_by
    from selected e where exclusion is null and (is_planned or not is_paused)
), outcomes as materialized (
    select report_date, tenant_id, report_type, address, id, coalesce(revision, 1) as revision,
           coalesce(corrected, false) as corrected, fence, blocked_by, is_original,
           case
               when not is_planned and exclusion is null then 'first_delivery'
               when not is_planned then 'planned_suppressed'
               when exclusion is not null and state = 'expired' and not {{is_paused}} then 'expired_unwanted'
               when exclusion is not null and (state = any ('{sent,review,sending}')) is not true then exclusion
               when state = 'expired' and {{is_paused}} then 'paused'
               when not in_doubt and (state = 'expired' or state = any ('{queued,retrying}') and expires_at <= now())
                   then 'retry_expired'
               when state = any ('{queued,retrying}')
                    and (select {{is_due_now}} from daybook.delivery d where d.id = e.id) then 'queued_due'
               else {{unchanged_outcome}}
           end as outcome
    from ({{recipient_states}}) e
    union all
    select report_date, tenant_id, report_type, null, null, null, false, null, null, false, coalesce(exclusion, 'planning_paused')
    from selected where exclusion is not null or is_paused and not is_planned
), {{preview_summary}}

-- name: fetch_eligibility
select coalesce(e.exclusion, 'eligible') as code, coalesce(e.automatic, false) as automatic, e.bucket,
       t.problem as tenant_problem, t.starts_on, t.forgotten_through, t.first_seen_at, y.schedule,
       y.problem as type_problem
from ({{eligibility}}) e join daybook.tenant t using (tenant_id) join daybook.report_type y using (report_type)

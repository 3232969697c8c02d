-- name: count_expiries
update daybook.hold_expiry set expired = expired + %(expired)s, late = late + %(late)s

-- name: is_small
select count(*) <= %(max_deliveries)s from (
    select from daybook.subscription s, lateral (
        select from daybook.list_recipients(s.tenant_id, s.report_type) offset 0
    ) r
    where s.ended_at is null limit %(max_deliveries)s + 1
) deliveries

-- name: get_stored_measurements
select report_date, measured_at, lines from daybook.measurement where report_date = any (%(dates)s)

-- name: begin_measuring
insert into daybook.measurement as m (report_date) values (%(day)s)
on conflict (report_date) do update set begun_at = now() where m.begun_at < now() - %(max_age)s

-- name: store_measurement
with expired_measurements as (delete from daybook.measurement where report_date < %(day)s::date - 30)
update daybook.measurement set measured_at = %(at)s, lines = %(lines)s where report_date = %(day)s

-- name: measure_punctuality
-- Based on expected reports and first revisions, so an unplanned report is late and a replay does not change that.
select e.report_type, e.bucket,
       count(*) filter (where not skipped and (accepted_at is not null or due + %(objective)s <= now())) as judged,
       count(*) filter (where accepted_at <= due + %(objective)s) as on_time,
       count(*) filter (where not skipped and unsent and due + %(grace)s <= now()) as missing
from ({{expected_reports}}) e, lateral (
    select case when bool_and(d.state = 'sent') filter (where d.state <> 'skipped' and d.revision = 1)
                then max(d.sent_at) filter (where d.revision = 1) end as accepted_at,
           coalesce(bool_and(d.state = 'skipped'), {{is_planned}}) as skipped,
           coalesce(bool_or(d.state not in ('sent', 'skipped', 'failed', 'review')), true) as unsent,
           coalesce((select r.due_at from daybook.report r
                     where (r.report_date, r.tenant_id, r.report_type) = (e.report_date, e.tenant_id, e.report_type)),
                    e.due_at) as due
    from ({{report_deliveries}}) d
) d
group by 1, 2

-- name: delivery_report
select r.* from daybook.report r
where (r.report_date, r.tenant_id, r.report_type) = (d.report_date, d.tenant_id, d.report_type) offset 0

-- name: measure_timings
select d.report_type, r.bucket, count(*) filter (where d.revision > 1) as resent,
       percentile_disc(%(quantiles)s::float8[]) within group (order by greatest(0, date_part('epoch', r.planned_at - r.due_at)))
           filter (where not d.explicit and r.trigger_id is not null) as trigger_delay,
       percentile_disc(%(quantiles)s::float8[]) within group (order by date_part('epoch', d.claimed_at - d.ready_at))
           filter (where d.claimed_at >= d.ready_at) as queue_wait,
       percentile_disc(%(quantiles)s::float8[]) within group (order by d.render_ms::float8 / 1000) as render,
       percentile_disc(%(quantiles)s::float8[]) within group (order by d.send_ms::float8 / 1000) as send
from daybook.delivery d, lateral ({{delivery_report}}) r
where d.report_date = %(day)s
group by 1, 2

-- name: count_retries
select d.report_type, r.bucket, d.cause, count(*)
from daybook.event d, lateral ({{delivery_report}}) r
where d.report_date = %(day)s and d.kind = 'retrying'
group by 1, 2, 3

-- name: count_triggers
select source, coalesce(bucket, ''), count(*), count(*) filter (where planned = 0 and found > 0)
from daybook.trigger
where last_date between %(day)s and %(day)s::date + 7 and first_date <= %(day)s and refusal is null
group by 1, 2

-- name: measure_queues
select report_type, explicit, count(*), date_part('epoch', now() - min(queued_at))
from daybook.delivery
where state in ('queued', 'retrying') and queued_at <= now()
group by 1, 2

-- name: is_unresolved
(state = 'review' or state = 'failed' and changed_at > now() - daybook.get_catch_up(report_type, %(lookback)s))

-- name: measure_destinations
-- No row, and no read of `delivery`, unless a type lists a destination other than e-mail or has listed one.
with names as (
    select unnest(destinations) as destination from daybook.report_type where removed_at is null
    union select destination from daybook.removed_destination
), waiting as (
    select destination, count(*) as depth, date_part('epoch', now() - min(queued_at)) as age
    from daybook.delivery where state in ('queued', 'retrying') and queued_at <= now() group by 1
), unresolved as (
    select destination, count(*) filter (where state = 'failed') as failed, count(*) filter (where state = 'review') as review
    from daybook.delivery where {{is_unresolved}} group by 1
)
select destination, coalesce(depth, 0) as queue_depth, coalesce(age, 0) as oldest_due_age_seconds,
       coalesce(failed, 0) as dead_letters, coalesce(review, 0) as reviews,
       exists (select from daybook.breaker
               where name = case when destination = 'email' then 'relay' else 'destination:' || destination end collate "default"
                 and open_until is not null) as breaker_open
from names left join waiting using (destination) left join unresolved using (destination)
where exists (select from names where destination <> 'email')
order by 1

-- name: count_unresolved
select report_type, state, count(*)
from daybook.delivery d
where {{is_unresolved}}
group by 1, 2

-- name: get_ledger_health
select date_part('epoch', coalesce(c.swept_at, 'epoch')) as swept, date_part('epoch', coalesce(c.synced_at, 'epoch')) as synced,
       c.sync_problem is not null or exists (select from daybook.recipient_list where problem is not null) as sync_failed,
       w.notifier_failed,
       (select count(*) from daybook.bad_row) as bad_rows,
       (select count(*) from daybook.pause) + (select count(*) from daybook.destination_pause) as pauses,
       (select count(*) from daybook.trigger where refusal is not null and at > now() - interval '1 day') as refused,
       -- A name such as source:<conn_id> may identify a tenant, so the breakers of one kind share a label.
       (select json_object_agg(kind, is_open) from (
            select split_part(name, ':', 1), bool_or(open_until is not null) from daybook.breaker group by 1
        ) kinds (kind, is_open)) as breakers,
       (select coalesce(json_object_agg(report_type, problem is not null), '{}') from daybook.report_type
        where removed_at is null) as broken_types,
       h.expired as holds_expired, h.late as holds_expired_late
from daybook.control c, daybook.watch w, daybook.hold_expiry h

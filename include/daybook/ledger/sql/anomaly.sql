-- name: is_anomaly_check_used
select exists (select from daybook.report_type where anomaly_check and removed_at is null)

-- name: is_held_back
d.state in ('queued', 'retrying') and d.ready_at = 'infinity' and d.cause in ('anomaly', 'anomaly_pending')
and d.expires_at > now()

-- name: needs_evaluation
-- A worker does not repeat a verdict that holds deliveries back, or it could poll forever.
(v.recheck_at <= now() and (v.state in ('pending', 'passed') or v.checked_at < %(started_at)s))

-- name: list_awaited_dates
select report_date, report_type
from (
    select distinct d.report_date, d.report_type
    from (values (false), (true)) q (explicit),
         jsonb_populate_record(null::daybook.queue, %(scope)s::jsonb -> q.explicit::integer) queue, daybook.delivery d
    where {{is_held_back}} and queue.wanted and d.explicit = q.explicit and daybook.in_queue(d, queue)
) held
left join daybook.anomaly_verdict v using (report_date, report_type)
where v.state is null or {{needs_evaluation}}
order by report_date desc, report_type

-- name: requeue_decided
-- The hold is computed once per date. A requeued delivery meets `obstacle` again when it is claimed.
with holds as materialized (
    select k.*, h.cause, h.reason
    from (select distinct d.report_date, d.report_type from daybook.delivery d where {{is_held_back}}) k
    left join lateral daybook.get_anomaly_hold(k.report_date, k.report_type) h on true
), updated as (
    update daybook.delivery d
    set cause = outdated.cause, reason = outdated.reason, changed_at = now(),
        ready_at = case when outdated.cause is null then d.queued_at else d.ready_at end,
        state = case when outdated.cause is null then 'queued' else d.state end
    from (
        select d.id, h.cause, h.reason
        from holds h join daybook.delivery d using (report_date, report_type)
        where {{is_held_back}} and (d.cause, d.reason) is distinct from (h.cause, h.reason)
        order by d.id for no key update of d
    ) outdated
    where d.id = outdated.id
    returning d.cause
)
select count(*) from updated where cause is null

-- name: claim_evaluation
insert into daybook.anomaly_verdict as v (report_date, report_type, state, reason, due_through, recheck_at, evaluator)
values (%(report_date)s, %(report_type)s, 'pending', '', now(), now(), %(worker)s)
on conflict (report_date, report_type) do update
set evaluator = excluded.evaluator, due_through = case v.state when 'anomalous' then v.due_through else now() end
where {{needs_evaluation}} and not exists (
    select from daybook.worker w where w.id = v.evaluator and w.id <> excluded.evaluator and w.expires_at > now()
)
returning report_date, report_type, due_through, case state when 'anomalous' then reason end as held_reason

-- name: record_verdict
update daybook.anomaly_verdict
set state = %(state)s, reason = %(reason)s, checked_at = now(), evaluator = null,
    recheck_at = coalesce(%(recheck_at)s::timestamptz, 'infinity')
where (report_date, report_type, evaluator) = (%(report_date)s, %(report_type)s, %(worker)s)

-- name: fetch_population
-- The candidates are the later half of the due tenants, which no earlier verdict has covered, in a random order that
-- `due_through` seeds. Those that wait for a watermark come last.
with expected as materialized (
    select e.tenant_id, e.report_type, e.due_at, e.window_end from ({{expected_reports}}) e
), due as materialized (
    select * from expected where due_at <= %(due_through)s
), candidates as (
    select tenant_id, (
        select 'It is waiting for the watermark ' || w.name || '.'
        from daybook.list_pending_watermarks(due.tenant_id, due.report_type, due.window_end) w
        where due.report_type = any (array(select y.report_type from daybook.report_type y where y.depends_on <> '{}'))
        limit 1
    ) as waiting_reason, md5(tenant_id || extract(epoch from %(due_through)s::timestamptz)) as position
    from due
    where due_at >= coalesce((
        select due_at from due order by due_at desc
        offset greatest((select count(*) from due) / 2, %(min_population)s) - 1 limit 1
    ), '-infinity')
)
select (
    select json_agg(json_build_array(tenant_id, waiting_reason))
    from (select * from candidates order by waiting_reason is not null, position limit %(limit)s) c
), (select due_at from expected order by due_at offset greatest(2 * (select count(*) from due) - 1, 0) limit 1)

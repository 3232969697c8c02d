-- name: entry_columns
clock_id integer, calendar_id integer, timezone text, bucket text, report_type text, report_date date, first_date date,
next_date date, window_start timestamptz, window_end timestamptz, due_at timestamptz, day_end timestamptz

-- name: clock_entries
json_to_recordset(%(clock_entries)s) c ({{entry_columns}})

-- name: own_calendar_entries
json_to_recordset(%(own_calendar_entries)s) c ({{entry_columns}})

-- name: calendar_entries
(select * from {{clock_entries}} union all select * from {{own_calendar_entries}}) c

-- name: has_started
coalesce(
    c.report_date >= t.starts_on,
    coalesce(c.report_date >= %(starts_on)s::date, true) and (t.founding or t.first_seen_at < c.day_end)
)

-- name: is_unerased
coalesce(c.report_date > t.forgotten_through, true)

-- name: is_unpruned
coalesce(c.report_date >= (select pruned_before from daybook.control), true)

-- name: is_automatic
-- Dates before `resume_on` were covered by the previous calendar. The last of them has a row.
(c.due_at > s.since and coalesce(c.report_date >= s.resume_on - 1, true))

-- name: is_resumption
-- The first report after a calendar change is extended or shortened to start where the last planned one ended.
(c.report_date >= s.resume_on and (c.first_date < s.resume_on or c.report_date <= s.first_due_date))

-- name: expected_columns
c.report_date, t.tenant_id, c.report_type, c.next_date, c.window_end, c.due_at, c.timezone, c.bucket,
case when {{is_resumption}} then s.resume_on else c.first_date end as first_date,
case when {{is_resumption}} then s.resume_at else c.window_start end as window_start,
{{is_resumption}} as is_resumption, {{is_automatic}} as automatic

-- name: is_expected
(%(tenants)s::text[] is null or t.tenant_id = any (%(tenants)s)) and (not %(automatic_only)s or {{is_automatic}})
and {{has_started}} and {{is_unerased}} and {{is_unpruned}}

-- name: expected_reports
-- The reports that should exist, given a calendar of each clock's periods. Planning, checking and `missing` all
-- start here. `automatic` tells whether the schedule covers the report.
select {{expected_columns}}
from {{clock_entries}}
join daybook.tenant t on t.clock_id = c.clock_id and t.removed_at is null
join daybook.subscription s on s.tenant_id = t.tenant_id and s.report_type = c.report_type and s.ended_at is null
where {{is_expected}}
union all
select {{expected_columns}}
from {{own_calendar_entries}}
join daybook.subscription s on s.calendar_id = c.calendar_id and s.report_type = c.report_type and s.ended_at is null
join daybook.tenant t on t.tenant_id = s.tenant_id and t.removed_at is null
where %(has_own_calendars)s and {{is_expected}}
-- Optimization fence: the cost penalty of enable_seqscan = off makes all join orders appear equally cheap.
offset 0

-- name: is_paused
(select true from daybook.pause p
 where coalesce(p.tenant_id = e.tenant_id, true) and coalesce(p.report_type = e.report_type, true) limit 1) is not null

-- name: is_planned
(select true from daybook.report r
 where (r.report_date, r.tenant_id, r.report_type) = (e.report_date, e.tenant_id, e.report_type)) is not null

-- name: insert_or_find
with classified as materialized (
    select e.*, {{is_planned}} as found, not %(despite_pause)s and {{is_paused}} as paused
    from ({{expected_reports}}) e
), joined as materialized (
    -- A window is aligned with the adjacent stored windows, so a clock change causes no gap and no overlap.
    select e.*,
           (select r.window_end from daybook.report r
            where (r.report_date, r.tenant_id, r.report_type) = (e.first_date - 1, e.tenant_id, e.report_type)) as after,
           (select r.window_start from daybook.report r
            where (r.report_date, r.tenant_id, r.report_type) = (e.next_date, e.tenant_id, e.report_type)
              and r.first_date = e.report_date + 1) as until,
           -- If it would overlap a window across an unplanned date, it is shortened to leave that date one hour.
           (select r.window_end + interval '1 hour' from daybook.report r
            where (r.report_date, r.tenant_id, r.report_type) = (e.first_date - 2, e.tenant_id, e.report_type)
              and r.window_end > e.window_start) as earliest,
           (select r.window_start - interval '1 hour' from daybook.report r
            where (r.report_date, r.tenant_id, r.report_type) = (e.report_date + 2, e.tenant_id, e.report_type)
              and r.first_date = r.report_date and r.window_start < e.window_end) as latest
    from classified e
    where not e.found and not e.paused
    order by e.tenant_id, e.report_type
), reports as (
    insert into daybook.report (
        report_date, tenant_id, report_type, first_date, window_start, window_end, due_at, timezone, bucket, trigger_id
    )
    select report_date, tenant_id, report_type, first_date, start_at, end_at, greatest(due_at, end_at), timezone, bucket,
           %(trigger)s
    from joined,
         -- A clock change across the date line can leave a date with an empty window. It is extended to one hour.
         lateral (select coalesce(after, least(
             greatest(window_start, earliest), coalesce(until, latest) - interval '1 hour')) as start_at) o,
         lateral (select greatest(start_at, coalesce(until,
             greatest(least(window_end, latest), start_at + interval '1 hour'))) as end_at) c
    returning report_date, tenant_id, report_type, due_at
), resumed as (
    update daybook.subscription s set resume_on = j.report_date + 1, resume_at = j.window_end
    from joined j
    where j.is_resumption and (s.tenant_id, s.report_type) = (j.tenant_id, j.report_type)
), deliveries as (
    insert into daybook.delivery (
        id, report_date, tenant_id, report_type, address, email, destination, explicit, queued_at, ready_at, expires_at,
        state, cause, reason
    )
    select daybook.delivery_id((select secret from daybook.control), r.report_date, r.tenant_id, r.report_type, p.address, 1),
           r.report_date, r.tenant_id, r.report_type, p.address, p.email, daybook.get_destination(p.address), %(explicit)s,
           greatest(r.due_at, now()), greatest(r.due_at, now()), expires_at,
           case when late then 'expired' else 'queued' end,
           case when late then 'expired' end,
           case when late then 'It was not planned within catch_up.' end
    from reports r,
         lateral (select greatest(r.due_at, case when %(from_now)s then now() end) + coalesce(
             (select catch_up from daybook.report_type y where y.report_type = r.report_type), %(catch_up)s
         ) as expires_at offset 0) x,
         lateral (select expires_at <= now() as late) l,
         lateral (select address, email from daybook.list_recipients(r.tenant_id, r.report_type) offset 0) p
    on conflict (id) do nothing
    returning state
)
select (select count(*) from reports) as planned,
       (select count(*) from classified where found) as found,
       (select count(*) from classified where paused and not found) as paused,
       (select count(*) from deliveries where state = 'expired') as expired

-- name: count_plan
select count(*) filter (where not found and not paused) as planned, count(*) filter (where found) as found,
       count(*) filter (where paused and not found) as paused, 0 as expired
from (select {{is_planned}} as found, {{is_paused}} as paused from ({{expected_reports}}) e offset 0) e

-- name: report_deliveries
select d.* from daybook.delivery d
where (d.report_date, d.tenant_id, d.report_type) = (e.report_date, e.tenant_id, e.report_type) offset 0

-- name: renew_deliveries
-- An explicit request restarts `catch_up`. Failed deliveries are unchanged, since only an operator may replay them.
-- It joins the ids: with `= any`, Postgres would process the whole array again for each row that a worker has changed.
update daybook.delivery d
set expires_at = greatest(d.expires_at, now() + daybook.get_catch_up(d.report_type, %(catch_up)s)),
    explicit = d.explicit or d.state = 'expired',
    state = case when d.state = 'expired' then 'queued' else d.state end,
    cause = case when d.state <> 'expired' then d.cause end,
    reason = case when d.state <> 'expired' then d.reason end,
    queued_at = case when d.state = 'expired' then now() else d.queued_at end,
    ready_at = case when d.state = 'expired' then now() else d.ready_at end
from unnest(array(
    select x.id from ({{expected_reports}}) e, lateral ({{report_deliveries}}) x
    where x.state in ('queued', 'retrying', 'expired') and not (x.state = 'expired' and {{is_paused}})
)) selected (id)
where d.id = selected.id and (d.state in ('queued', 'retrying', 'expired') and not d.in_doubt) is true

-- name: promote_deliveries
-- Clears `explicit`, so that scheduled reports do not queue behind a backfill that planned them first.
update daybook.delivery d
set explicit = false
from unnest(array(
    select x.id from ({{expected_reports}}) e, lateral ({{report_deliveries}}) x
    where x.explicit and x.state in ('queued', 'retrying')
      and e.due_at > now() - daybook.get_catch_up(x.report_type, %(catch_up)s)
)) selected (id)
where d.id = selected.id

-- name: count_states
select coalesce(d.state, 'missing') as state, d.cause, e.report_type, count(*) as count,
       (min(array[e.tenant_id || ':' || to_char(e.report_date, 'YYYY-MM-DD') || ':' || e.report_type, d.email, d.reason])
            filter (where d.state is distinct from 'sent')) as example,
       count(*) filter (where d.state = 'sent' and d.sent_at < %(planned_at)s) as sent_earlier
from ({{expected_reports}}) e
left join lateral ({{report_deliveries}}) d on true
where d.id is not null or e.due_at <= now() and not {{is_planned}}
group by 1, 2, e.report_type

-- name: insert_trigger
insert into daybook.trigger (source, run, actor, bucket, first_date, last_date, tenants, types, refusal, reason)
values (%(source)s, %(run)s, %(actor)s, %(bucket)s, %(first)s, %(last)s, %(tenants)s, %(types)s, %(refusal)s,
        %(reason)s)
returning id

-- name: complete_trigger
update daybook.trigger set planned = %(planned)s, found = %(found)s where id = %(id)s

-- name: mark_swept
-- If a sync has rewound `accounted_through` concurrently, it is kept, and the next sweep starts from it.
update daybook.control
set swept_at = now(),
    accounted_through = case when accounted_through = %(after)s then greatest(accounted_through, %(through)s)
                             else accounted_through end

-- name: narrow_to_unplanned
-- Both inputs are sorted by key. A full join is never a nested loop, regardless of statistics.
select tenant_id from (
    select s.tenant_id, s.is_subscribed, r.report_date
    from (select tenant_id, report_type, ended_at is null and report_type = any (%(types)s) as is_subscribed
          from daybook.subscription order by 1, 2) s
    full join (select * from daybook.report where report_date = %(day)s) r using (tenant_id, report_type)
    offset 0
) joined
where is_subscribed and report_date is null
limit %(limit)s

-- name: aggregated_states
-- Grouping by text is much faster than grouping by an array.
string_agg(case when d.state = 'skipped' then 'skipped ' || d.cause else d.state end
           || case when d.destination = 'email' then '' else '@' || d.destination end, ',')

-- name: triggered_state_groups
-- Adds `triggered` to the CTE `state_groups`, which counts reports per combination of delivery states.
select report_date, report_type, bucket, string_to_array(states, ',') as states, recorded, reports, recorded or (
    select true from daybook.trigger t
    where t.last_date >= s.report_date and t.first_date <= s.report_date and t.refusal is null and t.tenants is null
      and coalesce(t.bucket = s.bucket, true) and coalesce(s.report_type = any (t.types), true) limit 1
) is not null as triggered
from state_groups s

-- name: force_hash_plans
-- Postgres underestimates the row count of a calendar, and would choose nested loops and sort-based aggregation.
select set_config('enable_nestloop', 'off', true), set_config('enable_sort', 'off', true)

-- name: count_latest_state_groups
-- A tenant's latest date depends on its clock, so each report is looked up.
with latest_reports as (
    select e.*, (
        select {{aggregated_states}} from daybook.delivery d
        where (d.report_date, d.tenant_id, d.report_type) = (e.report_date, e.tenant_id, e.report_type)
    ) as states
    from ({{expected_reports}}) e
    offset 0
), state_groups as (
    select report_date, report_type, bucket, states, states is not null or {{is_planned}} as recorded, count(*) as reports
    from latest_reports e
    where automatic and due_at <= now() or states is not null
    group by 1, 2, 3, 4, 5
)
{{triggered_state_groups}}

-- name: count_recorded_state_groups
-- All rows of the date, including those of removed tenants. A full join is never a nested loop.
with state_groups as (
    select %(day)s::date as report_date, report_type, bucket, states, true as recorded, count(*) as reports
    from (select * from daybook.report d where d.report_date = %(day)s and {{matches_filter}}) r
    full join (
        select tenant_id, report_type, {{aggregated_states}} as states from daybook.delivery d
        where d.report_date = %(day)s and {{matches_filter}} group by 1, 2
    ) d using (tenant_id, report_type)
    group by 2, 3, 4
)
{{triggered_state_groups}}

-- name: count_unplanned_state_groups
with state_groups as (
    select report_date, report_type, bucket, null::text as states, false as recorded, count(*) as reports
    from ({{expected_reports}}) e
    where due_at <= now() and not {{is_planned}}
    group by 1, 2, 3
)
{{triggered_state_groups}}

-- name: find_unsent
-- Without dates, each kind of row comes through its own partial index.
with open as (
    select d.* from daybook.delivery d
    where %(first)s::date is not null and d.report_date = any (%(dates)s::date[]) and d.state not in ('sent', 'skipped')
    union all
    select d.* from daybook.delivery d where %(first)s::date is null and d.state in ('queued', 'retrying')
    union all
    select d.* from daybook.delivery d where %(first)s::date is null and d.worker is not null
    union all
    select d.* from daybook.delivery d
    where %(first)s::date is null and d.state = 'expired' and d.report_date = any (%(dates)s::date[])
    union all
    -- An older dead letter is included as long as its recipient still gets the report.
    select d.* from daybook.delivery d
    where %(first)s::date is null and d.state in ('failed', 'review')
      and (d.state = 'review' or d.report_date = any (%(dates)s::date[]) or {{is_deliverable}})
), keys as materialized (
    select d.report_date, d.tenant_id, d.report_type,
           min(array_position(%(states)s::text[], d.state collate "default")) as rank
    from open d
    where d.queued_at <= now() and {{matches_filter}}
      and (%(bucket)s::text is null or %(bucket)s = (
          select bucket from daybook.report r
          where (r.report_date, r.tenant_id, r.report_type) = (d.report_date, d.tenant_id, d.report_type)
      ))
    group by 1, 2, 3
)
select (select json_object_agg(state, count) from (
            select (%(states)s::text[])[rank] as state, count(*) from keys group by 1
        ) counted),
       k.tenant_id, k.report_date, k.report_type, s.*
from (select * from keys order by rank, report_date desc, tenant_id, report_type limit %(limit)s) k, lateral (
    select (%(states)s::text[])[k.rank],
           (array_agg(cause) filter (where state = (%(states)s::text[])[k.rank]))[1],
           (array_agg(
               case when destination = 'email' or starts_with(reason, 'The destination ') then ''
                    else 'To ' || destination || ': ' end collate "default"
               || coalesce(reason, 'A worker has it.')
           ) filter (where state = (%(states)s::text[])[k.rank]))[1],
           min(due_at), array_agg(distinct recipient)
    from (
        select s.* from daybook.delivery_status s
        where (s.report_date, s.tenant_id, s.report_type) = (k.report_date, k.tenant_id, k.report_type)
          and s.state not in ('sent', 'skipped')
        offset 0
    ) s
) s

-- name: find_unplanned
with unplanned as materialized (
    select * from (
        select e.*, r.found
        from ({{expected_reports}}) e
        full join (
            select report_date, tenant_id, report_type, true as found from daybook.report d
            where d.report_date = %(day)s and {{matches_filter}}
        ) r using (report_date, tenant_id, report_type)
        offset 0
    ) joined where found is null
)
select (select count(*) from unplanned), tenant_id, report_date, report_type, due_at, automatic
from unplanned order by tenant_id, report_type limit %(limit)s

-- name: list_open_breakers
select name, reason, opened_at, open_until from daybook.breaker where open_until is not null order by name

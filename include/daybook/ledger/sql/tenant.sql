-- name: get_control_row
select tenants_digest, synced_at, sync_problem, swept_at, accounted_through, pruned_before, secret from daybook.control

-- name: list_clocks
select c.id, c.timezone, c.cutoff, c.send_at, c.bucket
from daybook.clock c
where case when %(tenants)s::text[] is null
    then (select true from daybook.tenant t where t.clock_id = c.id and t.removed_at is null limit 1)
    else c.id = any (array(select t.clock_id from daybook.tenant t where t.tenant_id = any (%(tenants)s)))
end

-- name: list_buckets
select id, timezone, at, lag, zones, created_at from daybook.bucket order by id

-- name: get_schedules
select report_type, schedule from daybook.report_type where removed_at is null order by 1

-- name: get_type_names
select report_type from daybook.report_type order by 1

-- name: list_destination_names
select unnest(destinations) from daybook.report_type
union select destination from daybook.removed_destination
union select destination from daybook.destination_pause
order by 1

-- name: get_deployment_problems
select 'The ledger was restored from a backup or is on another server, so everything is paused. Run: daybook restored'
from daybook.control where restored_from is not null
union all
select 'The directory reports/ is missing or has no report type. Deploy it, or add a type with: daybook new'
from daybook.control where synced_at is not null and not exists (select from daybook.report_type)
union all
select problem from daybook.report_type where is_missing and coalesce(report_type = any (%(types)s::text[]), true)
union all
select problem from daybook.recipient_list where problem is not null and coalesce(report_type = any (%(types)s::text[]), true)

-- name: find_unknown_tenants
select unnest(%(tenants)s::text[])
except select tenant_id from daybook.tenant
where tenant_id = any (%(tenants)s) and (%(include_removed)s or removed_at is null)
order by 1

-- name: fetch_tenant_ids
select tenant_id from daybook.tenant where removed_at is null

-- name: list_sync_problems
select sync_problem from daybook.control where sync_problem is not null and %(bucket)s::text is null
union all
{{get_deployment_problems}}
union all
select problem from daybook.report_type
where problem is not null and removed_at is null and not is_missing
  and coalesce(report_type = any (%(types)s::text[]), true)
union all (
    select format('%%s Report %%s is held back for tenant "%%s"%%s.', s.problem, s.report_type, min(s.tenant_id),
                  ' and ' || nullif(count(*) - 1, 0) || ' more')
    from daybook.subscription s
    where s.problem is not null and s.ended_at is null and coalesce(s.report_type = any (%(types)s::text[]), true)
      and coalesce(s.tenant_id = any (%(tenants)s::text[]), true)
      and (%(bucket)s::text is null or %(bucket)s = (
          select c.bucket from daybook.calendar k join daybook.clock c on c.id = k.clock_id where k.id = s.calendar_id
      ))
    group by s.report_type, s.problem
    order by 1
)
union all (
    select b.problem from daybook.bad_row b
    where (%(tenants)s::text[] is null or b.tenant_id = any (%(tenants)s))
      and coalesce(b.report_type = any (%(types)s::text[]), true)
      and (%(bucket)s::text is null or %(bucket)s = (
          select c.bucket from daybook.tenant t join daybook.clock c on c.id = t.clock_id where t.tenant_id = b.tenant_id
      ))
    order by length(b.problem), b.problem
)

-- name: count_listed
select (select count(*) from daybook.tenant where removed_at is null),
       (select count(*) from daybook.recipient where removed_at is null)

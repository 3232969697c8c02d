-- name: mark_missing_types
update daybook.report_type y set is_missing = m.problem is not null, problem = m.problem
from (
    select report_type, case
        when report_type = any (%(present)s::text[]) then %(file_problems)s::jsonb ->> report_type
        else format(
            'The directory reports/%%s is missing, so its reports wait. Restore it, or retire the type: daybook sync --yes',
            report_type
        )
    end as problem
    from daybook.report_type where removed_at is null
) m
where y.report_type = m.report_type and case when y.is_missing then y.problem end is distinct from m.problem

-- name: stored_keys
y.schedule, y.pilot, y.catch_up, y.has_own_calendar, y.destinations, y.approval, y.anomaly_check, y.recheck_after

-- name: listed_keys
excluded.schedule, excluded.pilot, excluded.catch_up, excluded.has_own_calendar, excluded.destinations,
excluded.approval, excluded.anomaly_check, excluded.recheck_after

-- name: store_types
with listed as (
    select * from json_to_recordset(%(types)s) h (
        name text, schedule text, tenants text[], problem text, catch_up interval, has_own_calendar boolean,
        destinations text[], approval boolean, anomaly_check boolean, recheck_after interval
    )
), rewound as (
    -- Reports that were within the old catch_up, but are past the new one, must be accounted for.
    update daybook.control set accounted_through = accounted_through - shortened.catch_up
    from (select max(y.catch_up) as catch_up from daybook.report_type y join listed h on h.name = y.report_type
          where h.schedule is not null and coalesce(h.catch_up < y.catch_up, true)) shortened
    where shortened.catch_up is not null
), removed as (
    update daybook.report_type set removed_at = now(), is_missing = false, problem = null
    where removed_at is null and report_type = any (%(retired)s::text[])
    returning 1
), stored as (
    -- While report.yaml is unreadable, its stored keys are kept, so its reports fail visibly.
    insert into daybook.report_type as y (
        report_type, schedule, pilot, problem, catch_up, has_own_calendar, destinations, approval, anomaly_check, recheck_after
    )
    select * from listed
    on conflict (report_type) do update
    set problem = excluded.problem, removed_at = null,
        (schedule, pilot, catch_up, has_own_calendar, destinations, approval, anomaly_check, recheck_after) = (
            select {{listed_keys}} where excluded.schedule is not null
            union all
            select {{stored_keys}} where excluded.schedule is null
        )
    where y.removed_at is not null or y.problem is distinct from excluded.problem
       or excluded.schedule is not null and ({{stored_keys}}) is distinct from ({{listed_keys}})
    returning 1
)
select exists (select from removed) or exists (select from stored)

-- name: changed_delivery_keys
select h.*, y.destinations as old_destinations
from json_to_recordset(%(types)s) h (name text, schedule text, destinations text[], approval boolean, anomaly_check boolean)
join daybook.report_type y on y.report_type = h.name
where h.schedule is not null and (y.destinations, y.approval, y.anomaly_check) <> (h.destinations, h.approval, h.anomaly_check)

-- name: has_changed_delivery_keys
select exists ({{changed_delivery_keys}})

-- name: store_delivery_keys
with changed as materialized ({{changed_delivery_keys}}), removed as (
    insert into daybook.removed_destination (report_type, destination)
    select name, destination from changed, unnest(old_destinations) destination where destination <> all (destinations)
    on conflict do nothing
)
update daybook.report_type y set destinations = h.destinations, approval = h.approval, anomaly_check = h.anomaly_check
from changed h where y.report_type = h.name

-- name: stage_tenants
copy daybook.tenant_import (
    tenant_id, problem, name, timezone, cutoff, send_at, locale, columns, reports, starts_on, addresses, emails, names
) from stdin

-- name: delete_conflicting_rows
delete from daybook.tenant_import
where problem is null and tenant_id in (select tenant_id from daybook.tenant_import where problem is not null);
analyze daybook.tenant_import

-- name: removed_tenants
from daybook.tenant t
where t.removed_at is null and not exists (select from daybook.tenant_import i where i.tenant_id = t.tenant_id)

-- name: removed_recipients
-- A tenant with a bad row keeps its recipients.
from daybook.recipient r
where r.removed_at is null
  and not exists (select from daybook.tenant_import i where i.tenant_id = r.tenant_id and i.problem is not null)
  and not exists (
      select from (select tenant_id, unnest(addresses) as address from daybook.tenant_import) i
      where i.tenant_id = r.tenant_id and i.address = r.address
  )

-- name: count_removals
select (select count(*) {{removed_tenants}}), (select count(*) {{removed_recipients}})

-- name: has_staged_tenants
select exists (select from daybook.tenant_import where tenant_id is not null)

-- name: list_staged_clocks
select distinct timezone, cutoff, send_at from daybook.tenant_import where problem is null
union
select c.timezone, c.cutoff, c.send_at
from daybook.tenant_import i join daybook.tenant t using (tenant_id) join daybook.clock c on c.id = t.clock_id
where i.problem is not null
union
select c.timezone, c.cutoff, c.send_at from daybook.calendar k join daybook.clock c on c.id = k.clock_id

-- name: store_buckets
with listed as (
    select * from json_to_recordset(%(buckets)s) b (id text, timezone text, at time, lag integer, zones text[])
), emptied as (
    update daybook.bucket set zones = '{}' where zones <> '{}' and id not in (select id from listed)
)
insert into daybook.bucket as b (id, timezone, at, lag, zones)
select * from listed
on conflict (id) do update set zones = excluded.zones where b.zones <> excluded.zones

-- name: store_clocks
insert into daybook.clock as c (timezone, cutoff, send_at, bucket)
select * from unnest(%(zones)s::text[], %(cutoffs)s::time[], %(send_ats)s::time[], %(buckets)s::text[])
except select timezone, cutoff, send_at, bucket from daybook.clock
on conflict (timezone, cutoff, send_at) do update set bucket = excluded.bucket

-- name: list_clock_changes
select old.timezone, old.cutoff, old.send_at, array_agg(t.tenant_id)
from daybook.tenant_import i
join daybook.tenant t using (tenant_id)
join daybook.clock old on old.id = t.clock_id
where t.removed_at is null and i.problem is null
  and (i.timezone, i.cutoff, i.send_at) <> (old.timezone, old.cutoff, old.send_at)
group by old.id, i.timezone, i.cutoff, i.send_at

-- name: rewind_sweep_cursor
-- A tenant that changes clock, is relisted or gets its first clock may have due times before `accounted_through`.
update daybook.control
set accounted_through = least(accounted_through, (
    select min(case when t.clock_id is null then t.first_seen_at else accounted_through - interval '3 days' end)
    from daybook.tenant_import i
    join daybook.tenant t using (tenant_id)
    left join daybook.clock old on old.id = t.clock_id
    where i.problem is null and (i.timezone, i.cutoff, i.send_at) is distinct from (old.timezone, old.cutoff, old.send_at)
))

-- name: store_tenants
insert into daybook.tenant (
    tenant_id, name, clock_id, locale, columns, reports, starts_on, lacks_recipients, founding, forgotten_through
)
select *, (select first_synced_at is null from daybook.control),
       (select through from daybook.forgotten_tenant where digest = daybook.tenant_digest(changed.tenant_id))
from (
    select i.tenant_id, i.name, c.id, i.locale, i.columns, i.reports, i.starts_on, cardinality(i.addresses) = 0
    from daybook.tenant_import i join daybook.clock c using (timezone, cutoff, send_at)
    except
    select tenant_id, name, clock_id, locale, columns, reports, starts_on, lacks_recipients
    from daybook.tenant where removed_at is null and problem is null
) changed
order by tenant_id
on conflict (tenant_id) do update
set name = excluded.name, clock_id = excluded.clock_id, locale = excluded.locale, columns = excluded.columns,
    reports = excluded.reports, starts_on = excluded.starts_on, lacks_recipients = excluded.lacks_recipients,
    removed_at = null, problem = null

-- name: flag_bad_tenants
insert into daybook.tenant (tenant_id, problem, name, founding, forgotten_through)
select *, tenant_id, (select first_synced_at is null from daybook.control),
       (select through from daybook.forgotten_tenant where digest = daybook.tenant_digest(changed.tenant_id))
from (
    select tenant_id, min(problem) from daybook.tenant_import
    where problem is not null and tenant_id is not null group by 1
    except select tenant_id, problem from daybook.tenant where removed_at is null and problem is not null
) changed
on conflict (tenant_id) do update set problem = excluded.problem, removed_at = null;
-- A tenant that was never valid has no other columns, and these say which database or schema it occupies.
update daybook.tenant t set columns = i.columns
from daybook.tenant_import i
where i.tenant_id = t.tenant_id and i.problem is not null and t.clock_id is null and t.columns <> i.columns

-- name: remove_tenants
update daybook.tenant set removed_at = now() where tenant_id in (select t.tenant_id {{removed_tenants}})

-- name: store_recipients
insert into daybook.recipient (tenant_id, address, email, name)
select i.tenant_id, r.* from daybook.tenant_import i, unnest(i.addresses, i.emails, i.names) r
except select tenant_id, address, email, name from daybook.recipient where removed_at is null
order by 1, 2
on conflict (tenant_id, address) do update set email = excluded.email, name = excluded.name, removed_at = null

-- name: remove_recipients
update daybook.recipient set removed_at = now()
where (tenant_id, address) in (select r.tenant_id, r.address {{removed_recipients}})

-- name: store_bad_rows
delete from daybook.bad_row b
where b.report_type is null and not b.is_omission and not exists (select from daybook.tenant_import i where i.problem = b.problem);
insert into daybook.bad_row (problem, tenant_id)
select problem, tenant_id from daybook.tenant_import where problem is not null
except select problem, tenant_id from daybook.bad_row;
truncate daybook.tenant_import

-- name: store_omissions
with problems as materialized (
    select format(
        'Tenant %%s has no recipients, so its e-mail of %%s waits. Add an address, or omit the type from its `reports` column.',
        to_json(t.tenant_id), s.report_types
    ) as problem, t.tenant_id
    from daybook.tenant t, lateral (
        select string_agg(s.report_type, ', ' order by s.report_type) as report_types from daybook.subscription s
        where s.tenant_id = t.tenant_id and s.ended_at is null and s.report_type = any (array(
            select report_type from daybook.report_type where 'email' = any (destinations)
            except select report_type from daybook.recipient_list
        ))
    ) s
    where t.lacks_recipients and t.problem is null and s.report_types is not null
), deleted as (
    delete from daybook.bad_row b
    where b.report_type is null and b.is_omission and not exists (select from problems p where p.problem = b.problem)
)
insert into daybook.bad_row (problem, tenant_id, is_omission)
select *, true from (table problems except select problem, tenant_id from daybook.bad_row) added

-- name: analyze_tables
analyze daybook.tenant, daybook.recipient, daybook.subscription, daybook.clock

-- name: store_subscriptions
with audience as (
    select y.report_type, t.tenant_id, t.reports
    from daybook.report_type y cross join daybook.tenant t
    where y.pilot is null and y.schedule is not null and y.removed_at is null and t.removed_at is null
    union all
    select y.report_type, t.tenant_id, t.reports
    from daybook.report_type y cross join unnest(y.pilot) p (tenant_id) join daybook.tenant t using (tenant_id)
    where y.schedule is not null and y.removed_at is null and t.removed_at is null
), expected_subscriptions as (
    select tenant_id, report_type from audience where reports is null or report_type = any (reports)
), ended as (
    update daybook.subscription s set ended_at = now()
    from (select tenant_id, report_type from daybook.subscription where ended_at is null except table expected_subscriptions) obsolete
    where (s.tenant_id, s.report_type) = (obsolete.tenant_id, obsolete.report_type)
)
insert into daybook.subscription as s (tenant_id, report_type)
table expected_subscriptions except select tenant_id, report_type from daybook.subscription where ended_at is null
order by 1, 2
on conflict (tenant_id, report_type) do update
-- A short absence may be a transient fault of the source or a checkout, and must not lose the reports that fell due.
set ended_at = null, (since, resume_on, calendar_id, problem) = (
    select case when is_recent then s.since else now() end, case when is_recent then s.resume_on end,
           case when has_own_calendar then s.calendar_id end, case when has_own_calendar then s.problem end
    from daybook.report_type y, lateral (select s.ended_at > now() - coalesce(y.catch_up, %(catch_up)s)) r (is_recent)
    where y.report_type = s.report_type
)

-- name: mark_synced
update daybook.control
set tenants_digest = %(digest)s, synced_at = now(), sync_problem = null,
    first_synced_at = coalesce(first_synced_at, (select now() from daybook.tenant limit 1)),
    accounted_through = coalesce(accounted_through, now())

-- name: mark_refused
update daybook.control set sync_problem = %(problem)s

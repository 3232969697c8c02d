-- name: is_outcome_of_data
-- The delivery `d` was sent, or skipped because of what its queries returned.
(d.state = 'sent' or d.state = 'skipped' and d.cause in ('empty', 'send_if'))

-- name: list_reports
select d.tenant_id, d.report_type from daybook.report d
where d.report_date = %(report_date)s and {{matches_filter}} and (d.tenant_id, d.report_type) > (%(after_tenant)s, %(after_type)s)
order by 1, 2 limit %(limit)s

-- name: list_outcomes
-- What each address was last sent, or else its latest skip: a skipped correction leaves the recipient with the old figures.
-- One that can get no correction counts only until another address has a later revision.
select json_agg(json_build_array(
    r.tenant_id, r.report_date, r.report_type, r.first_date, r.window_start, r.window_end, r.timezone,
    t.name, t.locale, t.columns, o.outcomes
))::text
from unnest(%(tenants)s::text[], %(types)s::text[]) k (tenant_id, report_type)
cross join lateral (
    select * from daybook.report r
    where (r.report_date, r.tenant_id, r.report_type) = (%(report_date)s, k.tenant_id, k.report_type) offset 0
) r
cross join lateral (select * from daybook.tenant t where t.tenant_id = r.tenant_id offset 0) t
cross join lateral (
    select json_agg(json_build_array(
        d.id, d.revision, d.state = 'sent', coalesce(d.variant, ''), encode(d.data_hash, 'base64'),
        encode(d.content_hash, 'base64'), p.locale, coalesce(p.columns, '{}')
    )) as outcomes
    from (
        select distinct on (d.address) d.*, max(d.revision) over () as last_revision from daybook.delivery d
        where (d.report_date, d.tenant_id, d.report_type) = (r.report_date, r.tenant_id, r.report_type)
          and {{is_outcome_of_data}} is true and (%(address)s::text is null or d.address = %(address)s)
        order by d.address, d.state = 'sent' desc, d.revision desc
    ) d
    left join lateral (select * from daybook.find_recipient(d.tenant_id, d.report_type, d.address) offset 0) p on true
    where d.revision = d.last_revision or {{is_deliverable}}
) o
where o.outcomes is not null

-- name: list_recheck_types
select report_type, recheck_after from daybook.report_type where recheck_after is not null and removed_at is null

-- name: delete_rechecks
delete from daybook.recheck where report_type <> all (%(types)s::text[])

-- name: update_recheck_dates
-- A new date starts where the type's others stand, so enabling the key compares no backlog.
with deleted as (delete from daybook.recheck where report_type = %(type)s and report_date <> all (%(dates)s::date[]))
insert into daybook.recheck
select %(type)s, unnest(%(dates)s::date[]), coalesce(max(checked_through), now() - %(delay)s), now()
from daybook.recheck where report_type = %(type)s
on conflict do nothing

-- name: claim_recheck
-- `next_at` is also the lease, and the delay after a failure. A shortened `recheck_after` applies at once.
update daybook.recheck set next_at = now() + least(%(lease)s, %(delay)s)
where (report_type, report_date) = (
    select report_type, report_date from daybook.recheck
    where report_type = %(type)s and (next_at <= %(started_at)s or next_at > now() + %(delay)s)
    order by next_at, report_date limit 1 for update skip locked
)
returning report_date, checked_through, now() - %(delay)s as due_through

-- name: list_due_tenants
-- A report is due once, by its last outcome.
select d.tenant_id, max(d.changed_at) as ended_at from daybook.delivery d
where d.report_date = %(report_date)s and d.report_type = %(type)s and {{is_outcome_of_data}}
group by 1 having max(d.changed_at) > %(after)s
order by 2 fetch first (%(limit)s) rows with ties

-- name: advance_recheck
update daybook.recheck set checked_through = %(through)s, next_at = %(next_at)s
where (report_type, report_date) = (%(type)s, %(report_date)s)

-- name: insert_recheck_events
insert into daybook.event (report_date, tenant_id, report_type, kind, cause, detail, run)
select %(report_date)s, e.tenant_id, %(type)s, 'recheck', e.cause, e.detail, %(run)s
from unnest(%(tenants)s::text[], %(causes)s::text[], %(details)s::text[]) e (tenant_id, cause, detail)
where (select true from daybook.report r
       where (r.report_date, r.tenant_id, r.report_type) = (%(report_date)s, e.tenant_id, %(type)s))

-- name: list_recipient_lists
select report_type, source, digest, tenants_digest, problem from daybook.recipient_list order by report_type

-- name: delete_list
-- The rows are kept as removed, so that the history of their addresses can be found.
with recipients as (
    update daybook.type_recipient set removed_at = now() where report_type = %(type)s and removed_at is null
), bad_rows as (
    delete from daybook.bad_row where report_type = %(type)s
)
delete from daybook.recipient_list where report_type = %(type)s

-- name: insert_list
insert into daybook.recipient_list (report_type, source, problem)
values (%(type)s, %(source)s, format('The recipients of %%s have not been read yet. Run: daybook sync', %(type)s::text))

-- name: list_tenant_columns
select jsonb_object_keys(columns)
from (select columns from daybook.tenant where removed_at is null and problem is null limit 1) t

-- name: list_tenant_cells
select tenant_id, columns -> %(column)s from daybook.tenant
where removed_at is null and tenant_id > %(after)s order by tenant_id limit %(limit)s

-- name: stage_recipients
copy daybook.recipient_import (row_number, tenant_id, address, email, name, locale, columns, problem) from stdin

-- name: analyze_staged
analyze daybook.recipient_import

-- name: removed_recipients
from daybook.type_recipient r
where r.report_type = %(type)s and r.removed_at is null
  and not exists (select from daybook.recipient_import i where (i.tenant_id, i.address) = (r.tenant_id, r.address))

-- name: is_guarded
-- The removal of a tenant was accepted already, and the removal of a row without an address is a correction.
r.address not like '(%%' and r.tenant_id in (select tenant_id from daybook.tenant where removed_at is null)

-- name: count_staged
select (select count(*) {{removed_recipients}} and {{is_guarded}}) as removed_count,
       (select count(*) from daybook.type_recipient r
        where r.report_type = %(type)s and r.removed_at is null and {{is_guarded}}) as listed_count,
       not exists (select from daybook.recipient_import) as is_empty,
       exists (
           select from daybook.recipient_import i
           where i.tenant_id is not null and not exists (select from daybook.tenant t where t.tenant_id = i.tenant_id)
       ) as has_unknown_tenants

-- name: staged_recipients
select distinct on (tenant_id, address) tenant_id, address, email, name, locale, columns, problem
from daybook.recipient_import i
where exists (select from daybook.tenant t where t.tenant_id = i.tenant_id)
order by tenant_id, address, problem is null, row_number

-- name: store_recipients
insert into daybook.type_recipient (report_type, tenant_id, address, email, name, locale, columns, problem)
select %(type)s, i.* from ({{staged_recipients}}) i
where not exists (
    select from daybook.type_recipient r
    where (r.tenant_id, r.report_type, r.address) = (i.tenant_id, %(type)s, i.address) and r.removed_at is null
      and (r.email, r.name, r.locale, r.columns::text, r.problem)
          is not distinct from (i.email, i.name, i.locale, i.columns::text, i.problem)
)
on conflict (tenant_id, report_type, address) do update
set email = excluded.email, name = excluded.name, locale = excluded.locale, columns = excluded.columns,
    problem = excluded.problem, removed_at = null

-- name: remove_recipients
update daybook.type_recipient set removed_at = now() where ctid = any (array(select r.ctid {{removed_recipients}}))

-- name: problem_replacement
-- Completes a statement whose `problems` replace the type's bad rows of one kind. The first `limit` are stored.
, kept as (
    (select problem, tenant_id from problems order by position, problem limit %(limit)s)
    union all
    select format('%%s has %%s more such problems.', %(location)s::text, count(*) - %(limit)s), null
    from problems having count(*) > %(limit)s
), deleted as (
    delete from daybook.bad_row
    where report_type = %(type)s and is_omission = %(is_omission)s and problem not in (select problem from kept)
)
insert into daybook.bad_row (problem, tenant_id, report_type, is_omission)
select *, %(type)s, %(is_omission)s
from (table kept except select problem, tenant_id from daybook.bad_row where report_type = %(type)s) added

-- name: store_bad_rows
with problems as (
    select min(row_number) as position, i.problem, t.tenant_id
    from daybook.recipient_import i left join daybook.tenant t using (tenant_id)
    where i.problem is not null and (i.tenant_id is null or t.tenant_id is not null and t.removed_at is null)
    group by 2, 3
    union all
    select min(row_number), format(
        '%%s row %%s: tenant %%s is not in the tenant list, so its recipients get nothing. Correct the id, or omit its rows.',
        %(location)s::text, min(row_number), to_json(tenant_id)
    ), null
    from daybook.recipient_import i
    where i.tenant_id is not null and not exists (select from daybook.tenant t where t.tenant_id = i.tenant_id)
    group by i.tenant_id
)
{{problem_replacement}}

-- name: store_omissions
with problems as (
    select 0 as position, format(
        'Tenant %%s has no recipient in %%s, so its report %%s waits. Add one, or omit the type from its `reports` column.',
        to_json(s.tenant_id), %(location)s::text, s.report_type
    ) as problem, s.tenant_id
    from daybook.subscription s
    where s.report_type = %(type)s and s.ended_at is null
      and not daybook.has_type_recipient(s.tenant_id, s.report_type)
)
{{problem_replacement}}

-- name: clear_staged
truncate daybook.recipient_import

-- name: analyze_recipients
analyze daybook.type_recipient

-- name: mark_stored
update daybook.recipient_list set digest = %(digest)s, tenants_digest = %(tenants_digest)s, problem = null
where report_type = %(type)s

-- name: set_problem
update daybook.recipient_list set problem = %(problem)s
where report_type = %(type)s and problem is distinct from %(problem)s

-- name: count_recipients
select count(*) from daybook.type_recipient where removed_at is null and problem is null

-- name: list_recipients
select email, name, locale, columns, problem from daybook.list_recipients(%(tenant)s, %(type)s)
where daybook.get_destination(address) = 'email' and (%(address)s::text is null or address = %(address)s)
order by address
limit %(limit)s

-- name: allow_erasure
select set_config('daybook.erasing', 'on', true)

-- name: matches_tenant_history
report_date = any (%(dates)s::date[]) and tenant_id = any (%(tenants)s::text[])

-- name: lock_unsent_deliveries
select count(worker) from (
    select worker from daybook.delivery
    where {{matches_tenant_history}} and (%(address)s::text is null or address = %(address)s) and state <> 'sent' for update
) locked

-- name: find_person_data
select tenant_id, removed_at is null as listed, array[address, email] as addresses, array[name] as names
from daybook.known_recipient where address = %(address)s

-- name: find_tenant_data
-- Includes only the recipients that no other tenant lists.
select t.tenant_id, t.removed_at is null as listed, coalesce(p.addresses, '{}') as addresses,
       array[t.tenant_id, t.name] || p.names as names
from daybook.tenant t, lateral (
    select array_agg(p.address) as addresses, array_agg(p.name) as names from daybook.known_recipient p
    where p.tenant_id = t.tenant_id and p.address not like '(%%'
      and not exists (select from daybook.known_recipient o where o.address = p.address and o.tenant_id <> p.tenant_id)
) p
where t.tenant_id = %(tenant)s

-- name: erase_person
-- Delivery ids are retained, which prevents a duplicate if the address is listed again.
with listings as (
    delete from daybook.recipient where address = %(address)s
), type_listings as (
    delete from daybook.type_recipient where address = %(address)s
), suppressions as (
    delete from daybook.suppression where address = %(address)s
), contents as (
    delete from daybook.stored_content where {{matches_tenant_history}}
), invalidated_digest as (
    update daybook.control set tenants_digest = null
), invalidated_list_digests as (
    update daybook.recipient_list set digest = null
)
update daybook.delivery
set address = %(label)s, email = %(label)s, in_doubt = false,
    state = case when state = 'sent' then state else 'skipped' end,
    cause = case when state in ('sent', 'skipped') then cause else 'forgotten' end,
    reason = case when state in ('sent', 'skipped') then reason else 'The recipient was forgotten.' end
where {{matches_tenant_history}} and address = %(address)s

-- name: erase_tenant
with reports as (
    delete from daybook.report where {{matches_tenant_history}} returning report_date
), deliveries as (
    delete from daybook.delivery where {{matches_tenant_history}} returning id
), stored_messages as (
    delete from daybook.frozen where delivery_id in (select id from deliveries)
), refusals as (
    delete from daybook.refusal where delivery_id in (select id from deliveries)
), contents as (
    delete from daybook.stored_content where {{matches_tenant_history}}
), approvals as (
    delete from daybook.approval where {{matches_tenant_history}}
), events as (
    delete from daybook.event where {{matches_tenant_history}} or report_date is null and tenant_id = %(tenant)s
), tombstone as (
    insert into daybook.forgotten_tenant as f
    select daybook.tenant_digest(%(tenant)s), max(report_date) from reports having count(*) > 0
    on conflict (digest) do update set through = greatest(f.through, excluded.through)
), tenant as (
    delete from daybook.tenant where tenant_id = %(tenant)s
), recipients as (
    delete from daybook.recipient where tenant_id = %(tenant)s
), type_recipients as (
    delete from daybook.type_recipient where tenant_id = %(tenant)s
), subscriptions as (
    delete from daybook.subscription where tenant_id = %(tenant)s
), suppressions as (
    delete from daybook.suppression where tenant_id = %(tenant)s or address = any (%(addresses)s::text[])
), pauses as (
    delete from daybook.pause where tenant_id = %(tenant)s
), destination_pauses as (
    delete from daybook.destination_pause where tenant_id = %(tenant)s
), watermarks as (
    delete from daybook.watermark where tenant_id = %(tenant)s
), bad_rows as (
    delete from daybook.bad_row where tenant_id = %(tenant)s
), triggers as (
    update daybook.trigger set tenants = array_remove(tenants, %(tenant)s) where %(tenant)s = any (tenants)
), pilots as (
    update daybook.report_type set pilot = array_remove(pilot, %(tenant)s) where %(tenant)s = any (pilot)
), invalidated_digest as (
    update daybook.control set tenants_digest = null
), invalidated_list_digests as (
    update daybook.recipient_list set digest = null
)
select count(*) from deliveries

-- name: list_texts
select distinct {column} from daybook.{table} where {column} is not null and ({condition})

-- name: rewrite_texts
update daybook.{table} set {column} = %(changes)s::jsonb ->> {column} where %(changes)s::jsonb ? {column}

-- name: list_refused_triggers
select id, tenants from daybook.trigger where refusal is not null and tenants is not null

-- name: rewrite_refused_trigger
update daybook.trigger set tenants = %(tenants)s where id = %(id)s

-- name: list_profiles
select tenant_id, name, columns from daybook.tenant
where tenant_id = any (%(tenants)s::text[]) or columns::text ilike any (%(patterns)s::text[])

-- name: rewrite_profile
update daybook.tenant set name = %(name)s, columns = %(columns)s where tenant_id = %(tenant)s

-- name: list_recipient_columns
select tenant_id, report_type, address, columns from daybook.type_recipient where columns::text ilike any (%(patterns)s::text[])

-- name: rewrite_recipient_columns
update daybook.type_recipient set columns = %(columns)s
where (tenant_id, report_type, address) = (%(tenant)s, %(type)s, %(address)s)

-- name: mark_pruned
update daybook.control set pruned_before = greatest(pruned_before, %(before)s)

-- name: is_retained
-- A report is retained with all its deliveries, or `replay` would treat past recipients as new ones.
(select true from daybook.delivery d
 where (d.report_date, d.tenant_id, d.report_type) = (r.report_date, r.tenant_id, r.report_type)
   and (d.state in ('queued', 'retrying', 'claimed', 'sending') or d.state = 'review' and not %(reviews)s) is true
 limit 1) is not null

-- name: count_before
select count(*) from daybook.report where report_date < %(before)s

-- name: prune_batch
with batch as materialized (
    select report_date, tenant_id, report_type, {{is_retained}} as kept from daybook.report r
    where report_date = %(day)s and (tenant_id, report_type) > (%(tenant)s, %(type)s)
    order by tenant_id, report_type
    limit %(size)s
), prunable as (
    select * from batch where not kept
), reports as (
    delete from daybook.report where ctid = any (array(
        select x.ctid from prunable g, lateral (
            select ctid from daybook.report
            where (report_date, tenant_id, report_type) = (g.report_date, g.tenant_id, g.report_type) offset 0
        ) x
    ))
), contents as (
    delete from daybook.stored_content
    where report_date = %(day)s and (tenant_id, report_type) in (select tenant_id, report_type from prunable)
), approvals as (
    delete from daybook.approval where id = any (array(
        select x.id from prunable g, lateral (
            select id from daybook.approval
            where (report_date, tenant_id, report_type) = (g.report_date, g.tenant_id, g.report_type) offset 0
        ) x
    ))
), deliveries as (
    delete from daybook.delivery where id = any (array(
        select x.id from prunable e, lateral ({{report_deliveries}}) x
    ))
), events as (
    delete from daybook.event where ctid = any (array(
        select x.ctid from prunable g, lateral (
            select ctid from daybook.event
            where (report_date, tenant_id, report_type) = (g.report_date, g.tenant_id, g.report_type) offset 0
        ) x
    ))
)
select tenant_id, report_type, (select count(*) from prunable), (select count(*) from batch where kept)
from batch order by tenant_id desc, report_type desc limit 1

-- name: prune_audit_rows
with removed_recipients as (
    -- The address stays, so that `forget` finds its retained deliveries.
    update daybook.type_recipient set columns = '{}', problem = null
    where removed_at < %(before)s::date and (columns <> '{}' or problem is not null)
), triggers as (
    delete from daybook.trigger where at < %(before)s::date and coalesce(last_date < %(before)s, true)
)
delete from daybook.event where report_date is null and at < %(before)s::date

-- name: prune_date_rows
with verdicts as (
    delete from daybook.anomaly_verdict v
    where report_date < %(before)s and not exists (select from daybook.report r where r.report_date = v.report_date)
), rechecks as (
    delete from daybook.recheck c
    where report_date < %(before)s and not exists (select from daybook.report r where r.report_date = c.report_date)
)
delete from daybook.approval a
where report_date < %(before)s and not exists (select from daybook.report r where r.report_date = a.report_date)

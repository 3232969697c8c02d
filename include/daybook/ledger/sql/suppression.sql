-- name: insert_unsubscribe
with matched_delivery as (
    select * from daybook.delivery where id = %(token)s and destination = 'email'
), added as (
    insert into daybook.suppression (address, tenant_id, report_type, cause, reason)
    select address, tenant_id, report_type, 'unsubscribed', 'The recipient unsubscribed.' from matched_delivery
    where address not like %(forgotten)s
    on conflict do nothing
    returning cause, reason
), audited as (
    insert into daybook.event (report_date, tenant_id, report_type, delivery_id, kind, detail, actor)
    select report_date, tenant_id, report_type, id, added.cause, added.reason, 'recipient' from matched_delivery, added
)
select exists (select from matched_delivery)

-- name: delete_suppressions
with deleted as (
    delete from daybook.suppression
    where address = %(address)s and cause = %(cause)s
      and (%(tenant)s::text is null or tenant_id = %(tenant)s) and (%(type)s::text is null or report_type = %(type)s)
    returning 1
), audited as (
    insert into daybook.event (kind, cause, tenant_id, report_type, detail, actor, note)
    select 'unsuppressed', %(cause)s, %(tenant)s, %(type)s, %(address)s, current_setting('daybook.actor'),
           nullif(current_setting('daybook.note'), '')
    where exists (select from deleted)
)
select count(*) from deleted

-- name: get_recipient_locale
select (
    select coalesce(p.locale, t.locale)
    from daybook.delivery d
    join daybook.tenant t using (tenant_id)
    left join daybook.type_recipient p using (tenant_id, report_type, address)
    where d.id = %(token)s
)

-- name: list_suppressions
select address, tenant_id, report_type, cause, reason, at from daybook.suppression
where %(address)s::text is null or address = %(address)s
order by at desc, address
limit %(limit)s

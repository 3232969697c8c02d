-- name: was_sent
-- A delivery gets its hash when it is marked `sending`, so one that the relay then refused has a hash too.
d.content_hash is not null and (d.state in ('sent', 'sending', 'review') or d.in_doubt) is true

-- name: list_sent_contents
-- The latest revision first, and the tenant's own content before its variants.
select d.revision, coalesce(d.variant, '') as variant, d.content_hash, bool_or(d.corrected) as is_corrected,
       bool_or(d.state = 'sent') as is_confirmed, min(coalesce(d.sent_at, d.sending_at)) as sent_at,
       count(*) as recipient_count, (array_agg(d.email order by d.destination <> 'email', d.address))[:%(limit)s] as recipients
from daybook.delivery d
where (d.report_date, d.tenant_id, d.report_type) = (%(report_date)s, %(tenant_id)s, %(report_type)s)
  and {{was_sent}} and coalesce(d.address = %(address)s, true)
group by 1, 2, 3
order by revision desc, is_confirmed desc, variant, sent_at desc

-- name: find_link_target
select d.tenant_id, d.report_date, d.report_type, coalesce(p.locale, t.locale) as locale
from daybook.delivery d
join daybook.tenant t using (tenant_id)
left join lateral daybook.find_recipient(d.tenant_id, d.report_type, d.address) p on true
where d.id = %(token)s and d.address not like %(forgotten)s

-- name: pin_object
insert into daybook.archive_pin as p values (%(path)s, now() + %(lifetime)s)
on conflict (path) do update set expires_at = greatest(p.expires_at, excluded.expires_at)

-- name: list_pinned_paths
with expired as (
    delete from daybook.archive_pin where expires_at <= now()
)
select path from daybook.archive_pin where expires_at > now()

-- name: list_waiting_keys
select tenant_id, report_date, report_type from daybook.delivery
where state in ('queued', 'retrying') and report_date = %(day)s
union
select tenant_id, report_date, report_type from daybook.delivery where worker is not null and report_date = %(day)s

-- name: list_recorded_keys
select tenant_id, report_date, report_type from daybook.report where report_date = %(day)s

-- name: list_person_reports
-- The reports of the person's tenants. A hash is shared if another recipient or a destination has it, or waits for it.
select tenant_id, report_date, report_type, bool_or(address = %(address)s) as is_recipient,
       bool_or(address <> %(address)s and state in ('queued', 'retrying', 'claimed', 'sending')) as has_waiting_deliveries,
       coalesce(array_agg(distinct content_hash) filter (where address = %(address)s and content_hash is not null), '{}')
           as own_hashes,
       coalesce(array_agg(distinct content_hash) filter (
           where address <> %(address)s and address not like %(forgotten)s and content_hash is not null
       ), '{}') as shared_hashes
from daybook.delivery
where report_date = any (%(dates)s::date[]) and tenant_id = any (%(tenants)s::text[])
group by 1, 2, 3

-- name: insert_deletions
insert into daybook.archive_deletion select unnest(%(prefixes)s::text[]) on conflict do nothing

-- name: list_deletions
select prefix from daybook.archive_deletion order by prefix

-- name: finish_deletions
with pins as (
    delete from daybook.archive_pin where path ^@ any (%(prefixes)s::text[])
)
delete from daybook.archive_deletion where prefix = any (%(prefixes)s::text[])

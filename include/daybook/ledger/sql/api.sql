-- name: get_progress
-- Each recipient counts once, by the latest revision. A reason may quote an address, so only causes are given.
select r.window_start, r.window_end, r.due_at, coalesce(d.states, '{}') as states, coalesce(d.causes, '{}') as causes,
       d.sent_at, coalesce(d.destinations, '{}') as destinations
from daybook.report r, lateral (
    select array_agg(state) as states, array_agg(distinct cause) filter (where cause is not null) as causes,
           max(sent_at) as sent_at, array_agg(destination) as destinations
    from (
        select distinct on (d.address) d.state, d.sent_at, d.destination,
               case when d.state in ('queued', 'retrying') then coalesce(
                   (select o.cause from daybook.obstacle(d) o), d.cause,
                   (select 'outage' from daybook.breaker
                    where name = case when d.destination = 'email' then 'relay' else d.address end collate "default"
                      and open_until is not null)
               ) else d.cause end as cause
        from daybook.delivery d
        where (d.report_date, d.tenant_id, d.report_type) = (r.report_date, r.tenant_id, r.report_type)
        order by d.address, d.revision desc
    ) latest
) d
where (r.report_date, r.tenant_id, r.report_type) = (%(report_date)s, %(tenant_id)s, %(report_type)s)

-- name: has_recent_sync
-- A sync reads the whole list, so it stays valid in proportion to the list's size: 1 s per 10,000 tenants.
select sync_problem is null and coalesce(synced_at > now() - interval '1 second' * (
    select reltuples / 10000 from pg_class where oid = 'daybook.tenant'::regclass
), false)
from daybook.control

-- name: mark_refused
update daybook.trigger set refusal = %(refusal)s
where at >= %(since)s and source = %(source)s and planned = 0 and found = 0 and refusal is null
  and first_date = %(report_date)s and tenants = array[%(tenant_id)s] and types = array[%(report_type)s]

-- name: get_unsubscribe_target
select %(token)s::text as token, d.report_type,
       (select t.name from daybook.tenant t where t.tenant_id = d.tenant_id) as tenant,
       exists (select from daybook.suppression s
               where (s.address, s.tenant_id, s.report_type) = (d.address, d.tenant_id, d.report_type)) as unsubscribed
from daybook.delivery d
where d.id = %(token)s::text::uuid and d.destination = 'email'

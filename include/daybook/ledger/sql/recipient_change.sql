-- name: is_same_report
(other.report_date, other.tenant_id, other.report_type) = (d.report_date, d.tenant_id, d.report_type)

-- name: is_gone
-- If the lists did not change, only a skip that raced with the previous sync needs another look.
d.state = 'skipped' and d.cause = 'gone' and d.expires_at > now()
and (%(list_changed)s or d.changed_at > (select synced_at - interval '1 minute' from daybook.control))

-- name: delivery_insertion
-- Completes a statement whose `candidates` pair a delivery with an address that should get the same report.
, added as (
    insert into daybook.delivery (
        id, report_date, tenant_id, report_type, address, email, destination, state, explicit, queued_at, ready_at, expires_at
    )
    select distinct on (report_date, tenant_id, report_type, new_address)
           daybook.delivery_id((select secret from daybook.control), report_date, tenant_id, report_type, new_address, 1),
           report_date, tenant_id, report_type, new_address, new_email, daybook.get_destination(new_address), 'queued', explicit,
           greatest(queued_at, now()), greatest(queued_at, now()), expires_at
    from candidates d
    full join (
        select other.report_date, other.tenant_id, other.report_type, other.address as new_address, true as found
        from (select distinct report_date, tenant_id, report_type from candidates) d,
             lateral (select * from daybook.delivery other where {{is_same_report}} offset 0) other
    ) existing using (report_date, tenant_id, report_type, new_address)
    -- A full join is never a nested loop, regardless of planner statistics.
    where coalesce(existing.found, d.id is null) is false
    order by report_date, tenant_id, report_type, new_address, expires_at desc
    -- The id exists if the recipient was forgotten.
    on conflict (id) do nothing
    returning *
)
insert into daybook.event (report_date, tenant_id, report_type, delivery_id, kind, detail, attempt)
select report_date, tenant_id, report_type, id, 'queued',
       'The ' || case when destination = 'email' then 'recipient' else 'destination' end
           || ' was listed after the report was planned.', 0
from added

-- name: is_listed
(select true from daybook.find_recipient(d.tenant_id, d.report_type, d.address) p) is not null

-- name: returning_insertion
-- Completes a statement that defines `returning_recipients`. Their `report_type` is null for the tenant's list.
, candidates as materialized (
    select d.*, p.address as new_address, p.email as new_email
    from returning_recipients p,
         -- A report is due at most 4 days after its date begins.
         generate_series((now() - %(catch_up)s)::date - 5, current_date + 1, interval '1 day') day,
         lateral (
             select other.* from daybook.report d, lateral (
                 select * from daybook.delivery other
                 where {{is_same_report}} and other.revision = 1 and other.expires_at > now() limit 1
             ) other
             where d.report_date = day::date and d.tenant_id = p.tenant_id and d.planned_at >= p.removed_at
               and coalesce(d.report_type = p.report_type,
                            d.report_type <> all (array(select report_type from daybook.recipient_list))
                            and d.report_type = any (array(select report_type from daybook.report_type where 'email' = any (destinations))))
             offset 0
         ) d
)
{{delivery_insertion}}

-- name: add_returning_recipients
with returning_recipients as materialized (
    select p.tenant_id, null::text as report_type, p.address, i.email, p.removed_at
    from daybook.recipient p
    join (select tenant_id, unnest(addresses) as address, unnest(emails) as email from daybook.tenant_import) i
        using (tenant_id, address)
    where p.removed_at > now() - %(catch_up)s
)
{{returning_insertion}}

-- name: add_returning_type_recipients
with returning_recipients as materialized (
    select p.tenant_id, p.report_type, p.address, i.email, p.removed_at
    from daybook.type_recipient p join daybook.recipient_import i using (tenant_id, address)
    where p.report_type = %(type)s and p.removed_at > now() - %(catch_up)s
)
{{returning_insertion}}

-- name: add_returning_destinations
with relisted as (
    delete from daybook.removed_destination r using daybook.report_type y
    where y.report_type = r.report_type and r.destination = any (y.destinations)
    returning r.*
), returning_recipients as materialized (
    select s.tenant_id, s.report_type, p.address, p.email, r.removed_at
    from relisted r join daybook.subscription s on s.report_type = r.report_type and s.ended_at is null,
         lateral (select address, email from daybook.list_recipients(s.tenant_id, s.report_type) offset 0) p
    where daybook.get_destination(p.address) = r.destination
)
{{returning_insertion}}

-- name: requeue_relisted
update daybook.delivery d
set state = 'queued', cause = null, reason = null, run = null, changed_at = now(), ready_at = d.queued_at
where {{is_gone}}
  and {{is_listed}}
  and (select s.ended_at is null from daybook.subscription s
       where (s.tenant_id, s.report_type) = (d.tenant_id, d.report_type))
  and (select true from daybook.delivery other
       where {{is_same_report}} and other.address = d.address and other.revision > d.revision limit 1) is null

-- name: add_replacement_recipients
-- An added recipient gets no backlog. A replacement recipient inherits the unsent reports of the removed one,
-- and a replacement destination those of the removed destination.
with unsent as (
    select d.* from daybook.delivery d where %(list_changed)s and d.state in ('queued', 'retrying')
    union all
    select d.* from daybook.delivery d where %(list_changed)s and d.worker is not null and d.state = 'claimed'
    union all
    select d.* from daybook.delivery d where {{is_gone}}
), orphaned as materialized (
    -- One row per report, so that the work is linear in the number of recipients.
    select distinct on (report_date, tenant_id, report_type, is_destination_removed) *
    from unsent d, lateral (
        select d.destination <> all (y.destinations) as is_destination_removed
        from daybook.report_type y where y.report_type = d.report_type
    ) y
    where d.expires_at > now()
      and d.address not like %(forgotten)s and not {{is_listed}}
    order by report_date, tenant_id, report_type, is_destination_removed, state = 'skipped', expires_at desc
), eligible as materialized (
    select * from orphaned d
    where (select s.ended_at is null from daybook.subscription s
           where (s.tenant_id, s.report_type) = (d.tenant_id, d.report_type))
      and (d.state <> 'skipped' or (
          select true from daybook.delivery other
          where {{is_same_report}} and other.state = 'sent' and (is_destination_removed or other.destination = 'email') limit 1
      ) is null)
), candidates as materialized (
    select d.*, p.address as new_address, p.email as new_email
    from eligible d, lateral (
        select address, email from daybook.list_recipients(d.tenant_id, d.report_type) offset 0
    ) p
    where case when not is_destination_removed then daybook.get_destination(p.address) = 'email'
               else daybook.get_destination(p.address) <> 'email' or (
                   select true from daybook.delivery other where {{is_same_report}} and other.destination = 'email' limit 1
               ) is null end
)
{{delivery_insertion}}

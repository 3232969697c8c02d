-- name: upsert_pause
-- An operator's global pause outlasts a provisional restore pause.
with kept as (
    update daybook.control set previous_pause = 'full'
    where previous_pause is not null and %(tenant)s::text is null and %(type)s::text is null
)
insert into daybook.pause as p (tenant_id, report_type, drain, actor, reason)
values (%(tenant)s, %(type)s, %(drain)s, current_setting('daybook.actor'), current_setting('daybook.note'))
on conflict (coalesce(tenant_id, ''), coalesce(report_type, '')) do update
set drain = excluded.drain, actor = excluded.actor, reason = excluded.reason, at = now()
where p.drain or not excluded.drain

-- name: delete_pause
delete from daybook.pause where tenant_id is not distinct from %(tenant)s and report_type is not distinct from %(type)s

-- name: upsert_destination_pause
insert into daybook.destination_pause (destination, tenant_id, report_type, actor, reason)
values (%(destination)s, %(tenant)s, %(type)s, current_setting('daybook.actor'), current_setting('daybook.note'))
on conflict (destination, coalesce(tenant_id, ''), coalesce(report_type, '')) do update
set actor = excluded.actor, reason = excluded.reason, at = now()

-- name: delete_destination_pause
delete from daybook.destination_pause
where destination = %(destination)s
  and tenant_id is not distinct from %(tenant)s and report_type is not distinct from %(type)s

-- name: list_pauses
select tenant_id, report_type, drain, actor, reason, at, null as destination from daybook.pause
union all
select tenant_id, report_type, false, actor, reason, at, destination from daybook.destination_pause
order by 7 nulls first, 1 nulls first, 2 nulls first

-- name: get_restored_from
select restored_from from daybook.control

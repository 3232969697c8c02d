-- The cause of a placeholder delivery: the type is e-mailed, and its list has no address for the tenant. Else null.
create function daybook.describe_missing_recipient(tenant text, type_name text) returns text
language plpgsql stable as $$
declare
    own_list daybook.recipient_list;
begin
    select * into own_list from daybook.recipient_list l where l.report_type = type_name collate "C";
    if found then
        return case when not daybook.has_type_recipient(tenant, type_name) then coalesce(
            own_list.problem, 'The tenant has no recipient in ' || own_list.source || '. Add one, or omit '
                || type_name || ' from the tenant''s `reports` column.'
        ) end;
    end if;
    if (select t.lacks_recipients from daybook.tenant t where t.tenant_id = tenant collate "C")
       and (select 'email' = any (y.destinations) from daybook.report_type y where y.report_type = type_name collate "C") then
        return 'The tenant has no recipients. Add an address, or omit ' || type_name || ' from the tenant''s `reports` column.';
    end if;
    return null;
end $$;

-- The addresses that get a report type from a tenant: its recipients, and one for each other destination. It is
-- inlined, so a constant `any_address` is folded away. The uncorrelated subqueries run once per statement.
-- If an e-mailed type has no recipient, the result has a placeholder with a `problem`. Its delivery keeps the report
-- visible, and passes it on to the recipients that are listed within catch_up.
create or replace function daybook.select_recipients(tenant text, type_name text, any_address boolean, only_address text)
returns table (address text, email text, name text, locale text, columns jsonb, problem text)
language sql stable as $$
    select r.address, r.email, r.name, null::text, '{}'::jsonb, null::text
    from daybook.recipient r
    where r.tenant_id = tenant and (any_address or r.address = only_address) and r.removed_at is null
      and type_name <> all (array(select l.report_type from daybook.recipient_list l))
      and type_name <> all (array(select y.report_type from daybook.report_type y where 'email' <> all (y.destinations) order by 1))
    union all
    select r.address, r.email, r.name, r.locale, r.columns, r.problem
    from daybook.type_recipient r
    where r.tenant_id = tenant and r.report_type = type_name and (any_address or r.address = only_address)
      and r.removed_at is null
      and case when type_name = any (array(select l.report_type from daybook.recipient_list l)) then
          not any_address or daybook.has_type_recipient(tenant, type_name)
      end
    union all
    select ('destination:' || destination) collate "C", 'destination:' || destination, '', null, '{}', null
    from unnest((select y.destinations from daybook.report_type y where y.report_type = type_name)) destination
    where case when any_address then
              type_name = any (array(select y.report_type from daybook.report_type y where y.destinations <> '{email}' order by 1))
          else starts_with(only_address, 'destination:') end
      and destination <> 'email' and (any_address or only_address = 'destination:' || destination)
    union all
    select '(no recipient)' collate "C", '(no recipient)', '', null, '{}', missing.problem
    from (
        select daybook.describe_missing_recipient(tenant, type_name) as problem
        where case when any_address then
                  type_name = any (array(select l.report_type from daybook.recipient_list l))
                  or (select true from daybook.tenant t where t.lacks_recipients limit 1)
              else only_address = '(no recipient)' end
        -- Without this fence, a caller's condition on `problem` would call the function for every address.
        offset 0
    ) missing
    where missing.problem is not null
$$;

-- Why `find_recipient` has no row for an address. It is plpgsql, so a statement that never calls it does not plan it.
create function daybook.describe_unlisted(type_name text, address text) returns text language plpgsql stable as $$
declare
    destination text := daybook.get_destination(address);
begin
    return case
        when (select destination <> all (y.destinations) from daybook.report_type y where y.report_type = type_name)
            then 'The report type no longer lists the destination ' || destination || '.'
        when address = '(no recipient)' then 'The report has recipients now.'
        else 'The recipient is no longer listed.'
    end;
end $$;

-- The reason of each destination pause that covers a delivery.
create function daybook.list_destination_pauses(for_destination text, for_tenant text, for_type text)
returns table (reason text) language sql stable as $$
    select 'Paused by ' || p.actor || ': ' || p.reason
    from daybook.destination_pause p
    where (select true from daybook.destination_pause limit 1) and p.destination = for_destination
      and coalesce(p.tenant_id = for_tenant, true) and coalesce(p.report_type = for_type, true)
$$;

-- The first condition that prevents sending a delivery now, if any. A null state means that the delivery waits.
create or replace function daybook.obstacle(d daybook.delivery) returns table (state text, cause text, reason text)
language sql stable as $$
    select 'expired', 'expired', 'It was not sent within catch_up.' || coalesce(' ' || d.reason, '')
    where d.expires_at <= now()
    union all
    select null, 'paused', 'Paused by ' || p.actor || ': ' || p.reason
    from daybook.pause p
    where not p.drain and coalesce(p.tenant_id = d.tenant_id, true) and coalesce(p.report_type = d.report_type, true)
    union all
    select null, 'paused', p.reason from daybook.list_destination_pauses(d.destination, d.tenant_id, d.report_type) p
    union all
    -- This also stops a worker that was running before the server changed. The subquery runs once per statement.
    select null, 'paused', 'The ledger''s timeline or system identifier changed. The next sweep checks it for data loss.'
    where (select server_identity <> daybook.get_server_identity() from daybook.control)
    union all
    select case when t.removed_at is not null then 'skipped' end,
           case when t.removed_at is not null then 'gone' else 'held' end,
           case when t.removed_at is not null then 'The tenant is no longer listed.' else t.problem end
    from daybook.tenant t
    where t.tenant_id = d.tenant_id and (t.removed_at is not null or t.problem is not null)
    union all
    select case when y.removed_at is not null then 'skipped' end,
           case when y.removed_at is not null then 'gone' else 'held' end,
           case when y.removed_at is not null then 'The report type was retired.' else y.problem end
    from daybook.report_type y
    where y.report_type = d.report_type and (y.removed_at is not null or y.is_missing)
    union all
    select case when s.ended_at is not null then 'skipped' end,
           case when s.ended_at is not null then 'gone' else 'held' end,
           case when s.ended_at is not null then 'The tenant no longer gets this report.' else s.problem end
    from daybook.subscription s
    where s.tenant_id = d.tenant_id and s.report_type = d.report_type
      and (s.ended_at is not null or s.problem is not null)
    union all
    -- One branch, so that the address is looked up once: it is unlisted, else suppressed, else its row is invalid.
    select case when r.is_listed is null or s.cause is not null then 'skipped' end,
           case when r.is_listed is null then 'gone' else coalesce(s.cause, 'held') end,
           case when r.is_listed is null then daybook.describe_unlisted(d.report_type, d.address)
                else coalesce(s.reason, r.problem) end
    from (select) single
    left join lateral (
        select true as is_listed, r.problem from daybook.find_recipient(d.tenant_id, d.report_type, d.address) r limit 1
    ) r on true
    left join lateral (
        select s.cause, s.reason from daybook.suppression s
        where s.address = d.address
          and coalesce(s.tenant_id = d.tenant_id, true) and coalesce(s.report_type = d.report_type, true)
        limit 1
    ) s on true
    where r.is_listed is null or s.cause is not null or r.problem is not null
    union all
    select null, 'watermark', w.reason from daybook.get_watermark_wait(d.report_date, d.tenant_id, d.report_type) w
    where d.original_hash is null
    union all
    select null, a.cause, a.reason from daybook.get_anomaly_hold(d.report_date, d.report_type) a
    where d.original_hash is null
      and case when a.cause is not null then
          not daybook.is_overridden(d.report_date, d.tenant_id, d.report_type, d.revision, 'anomaly')
      end
    union all
    select * from daybook.get_approval_obstacle(d)
    limit 1
$$;

create or replace view daybook.delivery_status as
select
    d.tenant_id, d.report_date, d.report_type, d.email as recipient, d.state,
    r.window_start, r.window_end, r.due_at, d.attempts,
    case when d.state in ('queued', 'retrying') then coalesce(
        (select 'Paused by ' || p.actor || ': ' || p.reason from daybook.pause p
         where not p.drain and coalesce(p.tenant_id = d.tenant_id, true) and coalesce(p.report_type = d.report_type, true)
         limit 1),
        -- A function would read the table with the rights of the view's reader, who has none.
        (select ('Paused by ' || p.actor || ': ' || p.reason) collate "default"
         from daybook.destination_pause p
         where p.destination = d.destination
           and coalesce(p.tenant_id = d.tenant_id, true) and coalesce(p.report_type = d.report_type, true)
         limit 1),
        d.reason,
        case when d.ready_at > now() then 'It is not due yet.' end,
        (select daybook.format_outage(b.name, b.reason) from daybook.breaker b
         where b.name = case when d.destination = 'email' then 'relay' else d.address end collate "default"
           and b.open_until is not null),
        'It is waiting for a worker.'
    ) else d.reason end as reason,
    d.cause,
    case when d.state in ('queued', 'retrying') then nullif(d.ready_at, 'infinity') end as next_attempt_at,
    d.sent_at, d.reply, d.relay_id, d.evidence, d.revision, r.timezone, r.bucket, d.run,
    replace(d.id::text, '-', '') as token, encode(d.content_hash, 'hex') as content_hash, d.destination,
    d.relay
from daybook.delivery d
join daybook.report r using (report_date, tenant_id, report_type);

-- A webhook's receiver sees its delivery's token. No link or relay event with that token may stop the destination.
create function daybook.skip_row() returns trigger language plpgsql as $$
begin
    return null;
end $$;

create trigger destination_is_never_suppressed before insert on daybook.suppression
    for each row when (daybook.get_destination(new.address) <> 'email')
    execute function daybook.skip_row();

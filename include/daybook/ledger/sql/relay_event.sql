-- name: find_by_relay_id
-- Postfix reuses its ids, so the recipient must match too, and the newest delivery wins.
with unmatched_events as materialized (
    select * from json_to_recordset(%(events)s) f (position integer, token uuid, relay_id text, address_keys text[]),
         unnest(f.address_keys) address
    where f.token is null
), candidates as materialized (
    select d.*
    from (select distinct address from unmatched_events) a,
         lateral (select distinct tenant_id from daybook.known_recipient p where p.address = a.address offset 0) p,
         unnest(%(dates)s::date[]) day,
         lateral (select id, address, relay_id, sent_at from daybook.delivery d
                  where (d.report_date, d.tenant_id) = (day, p.tenant_id) and d.address = a.address offset 0) d
)
select distinct on (position) position, replace(id::text, '-', '')
from (select * from unmatched_events full join candidates using (relay_id, address) offset 0) pairs
where position is not null and id is not null
order by position, sent_at desc

-- name: record_events
with matched as materialized (
    select f.token as id, f.relay_id, f.at, d.*, k.kind, f.detail,
           k.kind = 'bounced' and f.hard as hard,
           array_position('{accepted,delivered,bounced,complained}', k.kind) as rank
    from json_to_recordset(%(events)s) f (
        token uuid, kind text, relay_id text, address_keys text[], at timestamptz, detail text, hard boolean
    ), lateral (
        select report_date, tenant_id, report_type, address, state, in_doubt, evidence, changed_at, sending_at
        from daybook.delivery d
        where d.id = f.token and d.destination = 'email' and d.address not like %(forgotten)s offset 0
    ) d, lateral (
        -- An event for another recipient, such as an archive copy, proves only that the relay accepted the message.
        select case when f.address_keys = '{}' or f.address_keys && array[d.address collate "default", %(redirect_to)s]
                    then f.kind else 'accepted' end as kind
    ) k
), highest_ranked as (
    select distinct on (id) * from matched order by id, rank desc, hard desc
), classified as materialized (
    select b.*,
           -- A delivery that was refused or never tried cannot have been accepted, unless a restore lost its history.
           b.state in ('sent', 'sending', 'review') or b.in_doubt
               or coalesce(b.changed_at < (select restored_at from daybook.control), false)
               or (select true from daybook.event e
                   where (e.report_date, e.tenant_id, e.report_type) = (b.report_date, b.tenant_id, b.report_type)
                     and e.delivery_id = b.id and e.kind = 'review' limit 1) is not null as possible,
           b.rank > coalesce(array_position('{accepted,delivered,bounced,complained}', b.evidence), 0)
               or b.hard and b.evidence = 'bounced' and (
                   select true from daybook.event e
                   where (e.report_date, e.tenant_id, e.report_type) = (b.report_date, b.tenant_id, b.report_type)
                     and e.delivery_id = b.id and e.cause = 'hard' limit 1) is null as new
    from highest_ranked b
), new_events as materialized (
    select * from classified where possible and new
), audited as (
    insert into daybook.event (report_date, tenant_id, report_type, delivery_id, kind, cause, detail, actor)
    select report_date, tenant_id, report_type, id, kind, case when hard then 'hard' end, detail,
           current_setting('daybook.actor')
    from new_events
), changed as (
    update daybook.delivery d
    set evidence = f.kind, relay_id = coalesce(d.relay_id, f.relay_id),
        state = 'sent', worker = null, in_doubt = false, reason = null,
        attempts = greatest(d.attempts, 1),
        cause = case when d.state = 'sent' then d.cause else 'evidence' end,
        changed_at = case when d.state = 'sent' then d.changed_at else now() end,
        sent_at = coalesce(d.sent_at, d.sending_at, least(f.at, now())),
        reply = case when d.state = 'sent' then d.reply else 'The relay''s records show it as ' || f.kind || '.' end
    from new_events f
    where d.id = any (array(select id from new_events)) and d.id = f.id
), suppressed as (
    insert into daybook.suppression (address, cause, reason)
    select distinct on (address) address, kind,
           case kind when 'bounced' then 'The address bounced: ' || detail else 'The recipient marked a report as spam.' end
    from new_events f
    where (hard or kind = 'complained') and %(redirect_to)s::text is null
      -- An event that predates an unsuppress does not suppress the address again.
      and not exists (
          select from daybook.event e
          where e.report_date is null and e.tenant_id is null and e.report_type is null and e.kind = 'unsuppressed'
            and e.detail = f.address and coalesce(e.cause, f.kind) = f.kind
            and e.at > coalesce(f.at, f.sending_at, f.changed_at)
      )
    order by address, rank desc
    -- A complaint replaces a bounce, so that lifting the bounce cannot resume mail to somebody who complained.
    on conflict (address, coalesce(tenant_id, ''), coalesce(report_type, '')) do update
    set cause = excluded.cause, reason = excluded.reason, at = excluded.at
    where (suppression.cause, excluded.cause) = ('bounced', 'complained')
    returning 1
)
select (select count(*) from matched) as matched,
       (select count(*) from new_events) as recorded,
       (select count(*) from new_events where state <> 'sent') as settled,
       (select count(*) from suppressed) as suppressed,
       (select count(*) from classified where not possible) as contradicted

-- name: register_nonce
-- Each call deletes more expired rows than it inserts, which bounds the table.
with expired as (
    delete from daybook.webhook_nonce where nonce = any (array(
        select nonce from daybook.webhook_nonce where expires_at < now() - interval '1 hour'
        order by expires_at limit 10 for update skip locked
    ))
)
insert into daybook.webhook_nonce as n values (%(nonce)s, %(payload_digest)s, %(expires_at)s)
on conflict (nonce) do update set expires_at = n.expires_at
returning n.payload_digest = %(payload_digest)s

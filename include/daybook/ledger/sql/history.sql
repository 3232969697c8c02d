-- name: matches_key
(report_date, tenant_id, report_type) = (%(report_date)s, %(tenant_id)s, %(report_type)s)

-- name: get_report
select r.first_date, r.window_start, r.window_end, r.due_at, r.timezone, r.bucket, r.planned_at,
       t.source as planned_by, t.run, t.actor, t.reason
from (select * from daybook.report where {{matches_key}}) r
left join daybook.trigger t on t.id = r.trigger_id

-- name: recipient_condition
from daybook.delivery d where {{matches_key}} and (%(address)s::text is null or address = %(address)s)

-- name: display_state
-- For the deliveries `d` of one report. A bounce no longer counts once its address was removed and a later e-mail sent.
case when d.evidence is distinct from 'bounced' then d.state
     when (select p.removed_at from daybook.known_recipient p
           where (p.tenant_id, p.address) = (d.tenant_id, d.address) and p.report_type is not distinct from (
               select l.report_type from daybook.recipient_list l where l.report_type = d.report_type))
          < max(d.sent_at) filter (where d.destination = 'email') over () then 'skipped'
     else 'bounced' end

-- name: fetch_delivery_page
-- Recipients are ordered by the urgency of their latest revision.
select replace(id::text, '-', ''), corrected, p.locale, p.columns from (
    select *, array_position(%(states)s::text[], first_value(state) over (partition by address order by revision desc)) as urgency
    from (select id, address, revision, corrected, {{display_state}} as state {{recipient_condition}}) d
) d
left join lateral (
    select locale, columns from daybook.type_recipient p
    where (p.tenant_id, p.report_type, p.address) = (%(tenant_id)s, %(report_type)s, d.address) offset 0
) p on true
order by urgency, address, case when %(latest_first)s then -revision else revision end
limit %(limit)s offset %(offset)s

-- name: fetch_deliveries
select recipient, revision, state, cause, reason, attempts, next_attempt_at, sent_at, reply, relay_id, evidence,
       token, content_hash, run, destination
from daybook.delivery_status
where {{matches_key}} and (%(tokens)s::text[] is null or token = any (%(tokens)s))

-- name: fetch_totals
select count(*) as deliveries, coalesce(min(address) <> max(address), false) as has_several_recipients,
       coalesce(bool_or(state = 'sent' or state = 'skipped' and cause = any ({{resendable_causes}})), false) as can_resend,
       array(
           select distinct revision from daybook.delivery where {{matches_key}} and state in ('sending', 'sent', 'review')
           group by revision, coalesce(variant, '')
           having min(encode(content_hash, 'hex') collate "C") <> max(encode(content_hash, 'hex') collate "C")
           order by 1
       ) as differing_revisions
{{recipient_condition}}

-- name: event_source
from daybook.event
where {{matches_key}} and (%(address)s::text is null or delivery_id = any (array(select id {{recipient_condition}})))

-- name: count_events
select count(*) {{event_source}}

-- name: fetch_events
select e.at, e.kind, d.email as recipient, d.revision, e.cause, e.detail, e.attempt, e.run, e.actor, e.note,
       coalesce(d.corrected, false) as corrected
from (select * {{event_source}} order by id desc limit %(limit)s) e
left join lateral (select * from daybook.delivery d where d.id = e.delivery_id offset 0) d on true
order by e.id

-- name: has_new_recipient
select exists (
    select address from daybook.list_recipients(%(tenant_id)s, %(report_type)s)
    where problem is null and daybook.get_destination(address) = 'email'
    except
    select address from daybook.delivery where {{matches_key}}
)

-- name: find_lifted_pause
select actor, note as reason, lifted_at from (
    select *, min(at) filter (where kind = 'resumed') over (
        partition by tenant_id, report_type order by id rows between 1 following and unbounded following
    ) as lifted_at
    from daybook.event
    where report_date is null and kind in ('paused', 'resumed') and cause is null
      and coalesce(tenant_id = %(tenant_id)s, true) and coalesce(report_type = %(report_type)s, true)
) e
where kind = 'paused' and at <= %(at)s and lifted_at > %(at)s
order by id desc limit 1

-- name: get_subscription
select t.removed_at is null as listed, s.since is not null and s.ended_at is null as subscribed,
       coalesce((select destinations from daybook.report_type where report_type = %(report_type)s), '{}') as destinations
from daybook.tenant t
left join daybook.subscription s on (s.tenant_id, s.report_type) = (t.tenant_id, %(report_type)s)
where t.tenant_id = %(tenant_id)s

-- name: list_address_listings
select d.tenant_id, d.removed_at, array(
    select s.report_type from daybook.subscription s
    where s.tenant_id = d.tenant_id and s.ended_at is null
      and (d.removed_at is not null
           or (select true from daybook.find_recipient(s.tenant_id, s.report_type, %(address)s) p))
    order by 1
) as types
from (
    select p.tenant_id, nullif(max(coalesce(
        p.removed_at, (select t.removed_at from daybook.tenant t where t.tenant_id = p.tenant_id), 'infinity'
    )), 'infinity') as removed_at
    from daybook.known_recipient p
    where p.address = %(address)s and (%(tenants)s::text[] is null or p.tenant_id = any (%(tenants)s))
    group by 1
) d
order by d.removed_at desc nulls first, d.tenant_id
limit %(limit)s

-- name: list_newest_keys
select d.tenant_id, d.report_date, d.report_type
from unnest(%(dates)s::date[]) day, lateral (
    select * from daybook.report d where d.report_date = day and {{matches_filter}} offset 0
) d
limit %(limit)s

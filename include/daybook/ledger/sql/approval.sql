-- name: request_approval
select daybook.request_approval(
    %(worker)s, %(delivery_ids)s::uuid[], %(report_date)s, %(tenant_id)s, %(report_type)s, %(revision)s, %(variant)s,
    %(content_hash)s, %(storage_hash)s, %(data)b
)

-- name: is_check_overridden
select daybook.is_overridden(%(report_date)s, %(tenant_id)s, %(report_type)s, %(revision)s, 'check', %(failure)s)

-- name: matches_report
d.report_date between coalesce(%(first)s::date, '-infinity') and coalesce(%(last)s::date, 'infinity')
and (%(tenants)s::text[] is null or d.tenant_id = any (%(tenants)s))
and (%(types)s::text[] is null or d.report_type = any (%(types)s))

-- name: held_deliveries
-- `held_id` identifies the decision that a delivery waits for. A pause replaces the cause, and keeps `approval_id`.
select h.*, md5(concat_ws(
           E'\n', report_date - date '2000-01-01', tenant_id, report_type, revision, subject, variant,
           encode(content_hash, 'hex'), encode(storage_hash, 'hex')
       ))::uuid as held_id
from (
    select d as delivery, d.id, d.report_date, d.tenant_id, d.report_type, d.revision, d.address, d.email, d.expires_at,
           case when a.id is not null then 'content' when d.cause = 'anomaly' then 'anomaly' else 'check' end as subject,
           case when a.id is not null then 'It awaits approval.' else d.reason end as reason,
           coalesce(a.content_hash, case when d.cause = 'anomaly' then '' else sha256(convert_to(d.reason, 'UTF8')) end)
               as content_hash,
           a.id as approval_id, coalesce(a.variant, '') as variant, a.storage_hash
    from daybook.delivery d
    left join lateral (select * from daybook.approval a where a.id = d.approval_id and a.decision = 'pending' offset 0) a on true
    where d.state in ('queued', 'retrying') and (d.approval_id is not null or d.cause in ('check_failed', 'anomaly'))
      and (a.id is not null or d.cause in ('check_failed', 'anomaly')) and {{matches_report}}
) h

-- name: matching_groups
from ({{held_deliveries}}) h
where (%(held_ids)s::uuid[] is null or held_id = any (%(held_ids)s)) and subject = any (%(subjects)s)
group by report_date, tenant_id, report_type, revision, subject, variant, content_hash, held_id
having %(address)s::text is null or bool_or(address = %(address)s)

-- name: count_held_reports
select count(*) from (select {{matching_groups}}) g

-- name: list_held_reports
select id, tenant_id, report_date, report_type, revision, subject, variant, content_hash, reason, recipient,
       cardinality(deliveries) as delivery_count, expires_at,
       (select count(*) from unnest(deliveries) d, daybook.obstacle(d) o
        where o.cause in ('paused', 'held', 'watermark')) as blocked_count
from (
    select held_id as id, tenant_id, report_date, report_type, revision, subject, variant,
           case when subject = 'content' then encode(content_hash, 'hex') end as content_hash, min(reason) as reason,
           coalesce(min(email) filter (where strpos(email, '@') > 0), min(email)) as recipient,
           array_agg(delivery) as deliveries, min(expires_at) as expires_at
    {{matching_groups}}
    order by report_date, tenant_id, report_type, revision, recipient, id
    limit %(limit)s offset %(offset)s
) g

-- name: list_expired_keys
select distinct d.tenant_id, d.report_date, d.report_type from daybook.delivery d
where d.state = 'expired' and d.approval_id is not null and {{matches_report}}
  and (%(first)s::date is not null or d.changed_at > now() - interval '35 days')
  and (%(address)s::text is null or d.address = %(address)s)
  and (select a.decision in ('pending', 'discarded') from daybook.approval a where a.id = d.approval_id)
order by 2, 1, 3

-- name: load_held_content
select c.data from daybook.stored_content c
where (c.report_date, c.tenant_id, c.report_type, c.revision, c.variant)
    = (%(report_date)s, %(tenant_id)s, %(report_type)s, %(revision)s, %(variant)s)
  and sha256(c.data) = (
      select a.storage_hash from daybook.approval a
      where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject, a.variant, a.content_hash)
          = (c.report_date, c.tenant_id, c.report_type, c.revision, 'content', c.variant, decode(%(content_hash)s, 'hex'))
  )

-- name: selection
-- A full join is never a nested loop, regardless of planner statistics.
selected as materialized (
    select id, report_date, tenant_id, report_type, revision, subject, variant, content_hash, reason, approval_id, held_id
    from (
        select h.*, picked.is_picked from ({{held_deliveries}} offset 0) h
        full join (select unnest(%(held_ids)s::uuid[]) as held_id, true as is_picked) picked using (held_id)
        offset 0
    ) h
    where is_picked and id is not null
), decided as materialized (
    select distinct on (held_id) * from selected
)

-- name: stored_rows
array(
    select (
        select c.ctid from daybook.stored_content c
        where (c.report_date, c.tenant_id, c.report_type, c.revision, c.variant)
            = (s.report_date, s.tenant_id, s.report_type, s.revision, s.variant)
        for update
    )
    from decided s where s.subject = 'content'
)

-- name: lock_contents
-- Workers lock the content before its approval too. While it is locked, no sweep discards it.
with {{selection}} select cardinality({{stored_rows}})

-- name: decision_audit
audited as (
    insert into daybook.event (report_date, tenant_id, report_type, kind, cause, detail, actor, note)
    select report_date, tenant_id, report_type,
           case when %(event_kind)s = 'approved' and subject <> 'content' then 'overridden' else %(event_kind)s end, subject,
           'Revision ' || revision
               || case when subject = 'content' then ', content ' || encode(content_hash, 'hex') || '.' else '. ' || reason end,
           current_setting('daybook.actor'), current_setting('daybook.note')
    from decided
)

-- name: content_decision
contents as (
    update daybook.approval
    set decision = %(event_kind)s, decided_at = now(), decided_by = current_setting('daybook.actor')
    where id = any (array(select approval_id from decided))
)

-- name: content_deletion
deleted as (delete from daybook.stored_content where ctid = any ({{stored_rows}}))

-- name: from_selected
-- The state is checked again under the row lock: a worker may have claimed it. See `renew_deliveries` for the join.
from unnest(array(select id from selected)) s (id) where d.id = s.id and (d.state in ('queued', 'retrying')) is true

-- name: requeue_selected
-- `catch_up` starts again, so a decision that comes late is not wasted.
written as (
    update daybook.delivery d
    set state = 'queued', cause = null, reason = null, ready_at = d.queued_at, changed_at = now(),
        expires_at = case
            when d.in_doubt then d.expires_at
            else greatest(d.expires_at, now() + daybook.get_catch_up(d.report_type, %(catch_up)s))
        end
    {{from_selected}} returning 1
)

-- name: apply_approve
with {{selection}}, {{decision_audit}}, {{content_decision}}, {{requeue_selected}}, overrides as (
    insert into daybook.approval (
        report_date, tenant_id, report_type, revision, subject, content_hash, decision, decided_at, decided_by
    )
    select *, 'approved', now(), current_setting('daybook.actor')
    from (
        select report_date, tenant_id, report_type, revision, subject, content_hash from decided where subject <> 'content'
        union all
        select report_date, '', report_type, 0, 'anomaly', ''
        from unnest(%(whole_dates)s::date[], %(whole_types)s::text[]) w (report_date, report_type)
    ) o
    on conflict do nothing
)
select count(*) from written

-- name: apply_reject
with {{selection}}, {{decision_audit}}, {{content_decision}}, {{content_deletion}}, written as (
    update daybook.delivery d
    set state = 'skipped', cause = 'rejected', changed_at = now(), run = null,
        reason = 'Rejected by ' || current_setting('daybook.actor') || ': ' || current_setting('daybook.note')
    {{from_selected}} returning 1
)
select count(*) from written

-- name: apply_rerender
with {{selection}}, {{decision_audit}}, {{content_deletion}}, {{requeue_selected}}
select count(*) from written

-- name: find_sent_hash
-- The content that the variant was last sent.
select content_hash from daybook.delivery
where (report_date, tenant_id, report_type) = (%(report_date)s, %(tenant_id)s, %(report_type)s)
  and (state = 'sent' and content_hash is not null and coalesce(variant, '') = %(variant)s) is true
order by revision desc limit 1

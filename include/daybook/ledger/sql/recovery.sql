-- name: matches_filter
(%(tenants)s::text[] is null or d.tenant_id = any (%(tenants)s))
and (%(types)s::text[] is null or d.report_type = any (%(types)s))

-- name: matches_address
(%(address)s::text is null or address = %(address)s)
and (%(destination)s::text is null or daybook.get_destination(address) = %(destination)s)

-- name: stored_dates
-- Every report date that has rows, found by one index lookup each.
with recursive stored (day) as (
    select min(report_date) from daybook.report
    union all
    select (select min(report_date) from daybook.report where report_date > day) from stored where day is not null
)
select day from stored where day is not null

-- name: list_dates
select day from ({{stored_dates}}) s
where coalesce(day >= %(first)s::date, true) and coalesce(day <= %(last)s::date, true) order by day

-- name: list_recent_dates
-- Report dates that may have been sent within `lookback`: recent dates, and older ones that a trigger requested.
with requested_ranges as materialized (
    select distinct first_date, last_date from daybook.trigger
    where at > now() - %(lookback)s and first_date <= (now() - %(lookback)s)::date
)
select day from ({{stored_dates}}) s
where day > (now() - %(lookback)s)::date or exists (select from requested_ranges where day between first_date and last_date)

-- name: is_recorded
select exists (
    select from daybook.report
    where (report_date, tenant_id, report_type) = (%(report_date)s, %(tenant_id)s, %(report_type)s)
)

-- name: insert_audit_event
insert into daybook.event (kind, cause, tenant_id, report_type, detail, actor, note)
values (%(kind)s, %(cause)s, %(tenant)s, %(type)s, %(detail)s, current_setting('daybook.actor'),
        nullif(current_setting('daybook.note'), ''))

-- name: requeue_assignments
state = 'queued', explicit = true, attempts = 0, alone = false, in_doubt = false, frozen_until = null,
requeue_count = d.requeue_count + 1, cause = null, reason = null, run = null, changed_at = now(), queued_at = now(), ready_at = now(),
expires_at = now() + daybook.get_catch_up(d.report_type, %(catch_up)s)

-- name: is_deliverable
-- Whether the address of `d` still gets this type from this tenant.
((select true from daybook.find_recipient(d.tenant_id, d.report_type, d.address) p)
 and (select s.ended_at is null from daybook.subscription s
      where (s.tenant_id, s.report_type) = (d.tenant_id, d.report_type))
 and (select true from daybook.suppression s
      where s.address = d.address and coalesce(s.tenant_id = d.tenant_id, true)
        and coalesce(s.report_type = d.report_type, true) limit 1) is null) is true

-- name: changed_ids
array(select id from outcomes where outcome = any (%(changes)s))

-- name: state_outcomes
-- For resolve and dismiss: the deliveries in `from_state`. Only `resolve_resend` depends on the recipient.
outcomes as materialized (
    select e.report_date, e.tenant_id, e.report_type, e.address, e.id, e.revision, e.corrected, e.fence,
           e.original_hash is not null as is_original,
           case when %(outcome)s = 'retry_review' then coalesce(
               nullif({{blocked_by}}, 'watermark'),
               (select 'held' from daybook.find_recipient(e.tenant_id, e.report_type, e.address) p
                where p.problem is not null),
               {{blocked_by}}
           ) end as blocked_by,
           case when %(outcome)s = 'retry_review' and not e.is_deliverable then 'review_unwanted' else %(outcome)s end as outcome
    from (
        select d.*, {{is_deliverable}} as is_deliverable from daybook.delivery d
        where d.state in ('failed', 'review') and d.state = %(from_state)s and {{matches_filter}}
          and {{matches_address}}
          and d.report_date between coalesce(%(first)s::date, '-infinity') and coalesce(%(last)s::date, 'infinity')
    ) e
)

-- name: preview_state_change
with {{state_outcomes}}, {{preview_summary}}

-- name: is_unchanged
-- Checked again under the row lock: a late reply of the relay may have changed the state.
d.id = any ({{changed_ids}}) and (d.state = %(from_state)s) is true

-- name: apply_resolve_sent
with {{state_outcomes}}, written as (
    update daybook.delivery d
    set state = 'sent', cause = 'resolved', reason = null, in_doubt = false, changed_at = now(), run = null,
        sent_at = coalesce(d.sending_at, now()), reply = 'Marked as sent by ' || current_setting('daybook.actor') || '.'
    where {{is_unchanged}} returning 1
)
{{write_summary}}

-- name: apply_resolve_resend
with {{state_outcomes}}, written as (update daybook.delivery d set {{requeue_assignments}} where {{is_unchanged}} returning 1)
{{write_summary}}

-- name: apply_resolve_drop
with {{state_outcomes}}, written as (
    update daybook.delivery d
    set state = 'skipped', cause = 'dropped', in_doubt = false, changed_at = now(), run = null,
        reason = 'Dropped from review by ' || current_setting('daybook.actor') || ': ' || current_setting('daybook.note')
    where {{is_unchanged}} returning 1
)
{{write_summary}}

-- name: apply_dismiss
with {{state_outcomes}}, written as (
    update daybook.delivery d
    set state = 'skipped', cause = 'dismissed', changed_at = now(), run = null,
        reason = 'Dismissed by ' || current_setting('daybook.actor') || ': ' || current_setting('daybook.note')
    where {{is_unchanged}} returning 1
)
{{write_summary}}

-- name: filtered_reports
-- The planned reports that match the filter. Without dates: those with a dead letter or a recent expiry.
selected as materialized (
    select e.*, e.report_date >= coalesce(
        (select starts_on from daybook.tenant t where t.tenant_id = e.tenant_id), %(starts_on)s::date, '-infinity'
    ) as has_started
    from (
        select d.report_date, d.tenant_id, d.report_type from daybook.report d
        where %(first)s::date is not null and d.report_date = any (%(dates)s::date[]) and {{matches_filter}}
        union
        select d.report_date, d.tenant_id, d.report_type from daybook.delivery d
        where %(first)s::date is null and {{matches_filter}}
          and (d.state = 'failed' or d.state = 'expired' and d.report_date = any (%(dates)s::date[]))
    ) e
), reports as materialized (
    select e.*, true as is_planned, {{blocked_by}} as blocked_by,
           (select s.ended_at is null from daybook.subscription s
            where (s.tenant_id, s.report_type) = (e.tenant_id, e.report_type)) is true as is_subscribed
    from selected e where has_started
)

-- name: unstarted_outcomes
select report_date, tenant_id, report_type, null, null, null, false, null, null, 'before_start', null, false, null::bytea
from selected where not has_started

-- name: replay_outcomes
{{filtered_reports}}, classified as materialized (
    select *, case
        when not ({{matches_address}}) then null
        when is_in_review then 'review'
        when exclusion is not null and state is distinct from 'sent' then exclusion
        when is_waiting then 'waiting'
        when id is null then 'new_recipient'
        when state = 'failed' or cause = 'dismissed' and (%(address)s::text is not null or %(destination)s::text <> 'email')
            then 'retry_failed'
        when state = 'expired' then 'retry_expired'
        when state = 'skipped' and cause = any ('{gone,bounced,complained,unsubscribed}') and not was_sent
            then 'retry_skipped'
        else {{unchanged_outcome}}
    end as outcome
    from ({{recipient_states}}) a
), outcomes as materialized (
    select * from (
        select report_date, tenant_id, report_type, address, id, coalesce(revision, 1) as revision,
               coalesce(corrected, false) as corrected, fence, case when email is not null then blocked_by end as blocked_by,
               -- The dead letter of a misspelt address ends when the report goes to an address that was added since.
               case when state = 'failed' and email is null and bool_or(outcome = 'new_recipient') over report
                    then 'replaced' else outcome end as outcome,
               email, is_original, null::bytea as original_hash
        from classified
        window report as (partition by report_date, tenant_id, report_type, daybook.get_destination(address))
    ) o where outcome is not null
    union all {{unstarted_outcomes}}
)

-- name: changed_deliveries
-- The subquery hides the array's length, so the set is hashed even if it is larger than work_mem.
unnest((select %(delivery_ids)s::uuid[])) selected_id, lateral (
    select d.report_date, d.tenant_id, d.report_type, d.address, d.revision from daybook.delivery d where d.id = selected_id offset 0
) d

-- name: waits_for_outdated_content
-- The delivery `a` would get content that was rendered before this correction. With `--changed`, that content is known
-- to be outdated only up to a revision whose data has changed.
case when %(corrected)s and a.state in ('queued', 'retrying') and not a.in_doubt then
    (a.is_original or (select d.frozen_until > now() from daybook.delivery d where d.id = a.id) or (
        select true from daybook.stored_content c
        where (c.report_date, c.tenant_id, c.report_type, c.revision) = (a.report_date, a.tenant_id, a.report_type, a.revision)
        limit 1
    ) and daybook.is_content_binding(a.report_date, a.tenant_id, a.report_type, a.revision))
    and (%(delivery_ids)s::uuid[] is null or (a.report_date, a.tenant_id, a.report_type, a.revision) in (
        select d.report_date, d.tenant_id, d.report_type, generate_series(1, d.revision) from {{changed_deliveries}}
    ))
end is true

-- name: resend_outcomes
{{filtered_reports}}, outcomes as materialized (
    select report_date, tenant_id, report_type, address, id,
           -- A revision's deliveries share one content, so a correction takes a number that no recipient has.
           case when not is_resent then revision when %(corrected)s then last_revision + 1 else revision + 1 end as revision,
           case when not is_resent then corrected is true
                when %(original)s then last_sent[2]::boolean
                when is_outdated and not was_sent then corrected
                -- A revision that replaces an undelivered correction is a correction too.
                else %(corrected)s or corrected and state <> 'sent' end as corrected,
           fence, blocked_by,
           case
               when is_resent and %(original)s then 'original_copy'
               when is_resent and is_outdated then 'resend_outdated'
               when is_resent and was_sent then 'another_copy'
               when is_resent then 'resend_' || cause
               when is_in_review then 'review'
               when exclusion is not null then exclusion
               when is_waiting then 'waiting'
               when %(original)s then 'no_original'
               else {{unchanged_outcome}}
           end as outcome,
           email, %(original)s as is_original, case when %(original)s then decode(last_sent[1], 'hex') end as original_hash
    from (
        select a.*, {{waits_for_outdated_content}} as is_outdated,
               max(revision) over (partition by report_date, tenant_id, report_type) as last_revision
        from ({{recipient_states}}) a
    ) a, lateral (
        select exclusion is null and not is_in_review and case
            when is_waiting then is_outdated
            when %(original)s then last_sent is not null
            else was_sent or state = 'skipped' and cause = any ({{resendable_causes}})
        end is true as is_resent
    ) r
    where {{matches_address}} and (
        %(delivery_ids)s::uuid[] is null or is_outdated or (report_date, tenant_id, report_type, address) in (
            select d.report_date, d.tenant_id, d.report_type, d.address from {{changed_deliveries}}
        )
    )
    union all {{unstarted_outcomes}}
)

-- name: revision_insertion
added as (
    insert into daybook.delivery (
        id, report_date, tenant_id, report_type, address, email, destination, revision, corrected, state, explicit,
        original_hash, queued_at, ready_at, expires_at
    )
    select daybook.delivery_id((select secret from daybook.control), report_date, tenant_id, report_type, address, revision),
           report_date, tenant_id, report_type, address, email, daybook.get_destination(address), revision, corrected, 'queued', true,
           original_hash, ready_at, ready_at, ready_at + daybook.get_catch_up(report_type, %(catch_up)s)
    from outcomes o, lateral (
        select greatest(now(), due_at) as ready_at from daybook.report r
        where (r.report_date, r.tenant_id, r.report_type) = (o.report_date, o.tenant_id, o.report_type) offset 0
    ) r
    where outcome = any ('{new_recipient,another_copy,original_copy}') or starts_with(outcome, 'resend_')
    on conflict (id) do nothing
    returning *
), audited as (
    insert into daybook.event (report_date, tenant_id, report_type, delivery_id, kind, detail, attempt, actor, note)
    select report_date, tenant_id, report_type, id, 'queued',
           'Revision ' || revision || case when original_hash is not null then ', the archived original.'
                                           when corrected then ', a correction.' else '.' end, 0,
           current_setting('daybook.actor'), current_setting('daybook.note')
    from added
)

-- name: preview_replay
with {{replay_outcomes}}, {{preview_summary}}

-- name: apply_replay
with {{replay_outcomes}}, {{revision_insertion}}, requeued as (
    update daybook.delivery d set {{requeue_assignments}}
    where d.id = any (array(select id from outcomes where outcome = any ('{retry_failed,retry_expired,retry_skipped}')))
      and (d.state in ('failed', 'expired', 'skipped')) is true
    returning id
), replaced as (
    update daybook.delivery d
    set state = 'skipped', cause = 'gone', changed_at = now(), run = null,
        reason = 'The recipient is no longer listed, and the report was queued for a new one.'
    where d.id = any (array(select id from outcomes where outcome = 'replaced')) and (d.state = 'failed') is true
    returning id
), written as (select id from added union all table requeued union all table replaced)
{{write_summary}}

-- name: preview_resend
with {{resend_outcomes}}, {{preview_summary}}

-- name: apply_resend
with {{resend_outcomes}}, {{revision_insertion}}, superseded as (
    -- Or an explicit run would revive the older revision too.
    update daybook.delivery
    set state = 'skipped', cause = 'superseded', reason = 'A later revision took its place.', changed_at = now(), run = null
    where id = any ({{changed_ids}})
      and (state in ('failed', 'expired') or state in ('queued', 'retrying') and not in_doubt) is true
    returning id
), written as (
    -- If a worker has claimed an outdated delivery meanwhile, the count is short and the caller rolls back.
    select id from added
    where (select count(*) from (select id from outcomes where outcome = 'resend_outdated' except table superseded) claimed) = 0
)
{{write_summary}}

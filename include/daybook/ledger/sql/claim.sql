-- name: renew_lease
select * from daybook.heartbeat(%(worker)s, %(run)s, %(lease)s, %(needs_slots)s, %(limits)s, %(used_slots)s)

-- name: claim_reports
select daybook.claim(
    %(worker)s, %(batch_size)s, %(is_idle)s, %(capacities)s, %(scope)s, %(excluded_types)s::text[],
    %(busy_services)s::text[], %(only_type)s, %(first_retry)s
)::text

-- name: check_breakers
select * from daybook.check_breakers(%(worker)s, %(services)s::text[], %(first_retry)s)

-- name: list_outages
select daybook.format_outage(b.name, b.reason) from daybook.breaker b
where b.open_until is not null and b.name not in ('relay', 'fallback_relay') and b.name = any (array(
    select distinct unnest(array[d.blocked_by, 'destination:' || d.destination])
    from (values (false), (true)) q (explicit),
         jsonb_populate_record(null::daybook.queue, %(scope)s::jsonb -> q.explicit::integer) queue, daybook.delivery d
    where queue.wanted and d.state in ('queued', 'retrying') and d.explicit = q.explicit and daybook.in_queue(d, queue)
      and exists (select from daybook.breaker where open_until is not null and name <> 'relay')
))
order by b.name

-- name: record_results
select * from daybook.record(%(worker)s, %(results)s, %(starts)s, %(channels)s::text[])

-- name: store_message
with owned as (
    update daybook.delivery
    set frozen_until = now() + %(lifetime)s, variant = %(variant)s, relay = %(relay)s,
        content_hash = coalesce(%(content_hash)s, content_hash), data_hash = coalesce(%(data_hash)s, data_hash)
    where id = %(id)s and (worker = %(worker)s and fence = %(fence)s) is true
    returning id
)
insert into daybook.frozen select id, %(sender)s, %(recipient)s, %(message)s from owned
on conflict (delivery_id) do update
set sender = excluded.sender, recipient = excluded.recipient, message = excluded.message

-- name: count_due
select count(*)
from (values (false), (true)) q (explicit),
     jsonb_populate_record(null::daybook.queue, %(scope)s::jsonb -> q.explicit::integer) queue, daybook.delivery d
where queue.wanted and d.state in ('queued', 'retrying') and d.explicit = q.explicit and d.ready_at <= now()
  and daybook.in_queue(d, queue)

-- name: end_lease
delete from daybook.worker where id = %(worker)s

-- name: reclaim_expired_leases
with expired_workers as (
    delete from daybook.worker
    where id in (select id from daybook.worker where expires_at <= now() for update skip locked)
), lost as (
    select d.id, d.worker, d.state = 'sending' as was_sending, d.alone,
           d.attempts + 1 >= coalesce((%(channel_attempts)s::jsonb ->> d.address)::integer, %(attempts)s) as is_exhausted,
           -- For a destination, this means that a repeat with the same content is harmless.
           coalesce(d.frozen_until > now(), false) as has_stored_message
    from daybook.delivery d
    where d.worker is not null
      and not exists (select from daybook.worker w where w.id = d.worker and w.expires_at > now())
    for no key update skip locked
), large_claims as (
    -- Isolating thousands of batched reports would cost a query each, so only their second loss does that.
    select worker from lost group by 1 having count(*) > %(max_isolated_count)s
)
update daybook.delivery d
set state = case
        when was_sending and (is_exhausted or not has_stored_message) then 'review'
        -- Only a report that was claimed in isolation can have caused its worker's crash.
        when is_exhausted and lost.alone then 'failed'
        else 'retrying'
    end,
    reason = case
        when was_sending and d.destination <> 'email'
        then 'The worker was lost while sending. The destination may have accepted the report.'
        when was_sending then 'The worker was lost while sending. The relay may have accepted the message.'
        when lost.alone then 'The worker was lost while it had only this report, which may be what stops it.'
        else 'The worker was lost before the message went out.'
    end,
    cause = 'worker_lost', worker = null, attempts = d.attempts + 1, changed_at = now(),
    alone = d.alone or d.attempts > 0 or lost.worker <> all (array(select worker from large_claims)),
    ready_at = case when lost.alone then now() + %(first_retry)s else d.ready_at end,
    in_doubt = d.in_doubt or was_sending and has_stored_message and not is_exhausted,
    expires_at = case when was_sending and has_stored_message then least(d.expires_at, d.frozen_until) else d.expires_at end
from lost
where d.id = lost.id
returning d.state

-- name: requeue_unblocked
update daybook.delivery d
set ready_at = d.queued_at, cause = null, reason = null, state = 'queued'
where d.state in ('queued', 'retrying') and d.ready_at = 'infinity'
  and not exists (select from daybook.obstacle(d) o where o.state is null and o.cause = d.cause or o.state = 'expired')

-- name: expire_deliveries
update daybook.delivery d
set (state, cause, reason) = (select * from daybook.obstacle(d)), changed_at = now()
where d.state in ('queued', 'retrying') and d.expires_at <= now()

-- name: delete_expired_messages
delete from daybook.frozen f
where (select d.frozen_until > now() from daybook.delivery d where d.id = f.delivery_id) is not true

-- name: reserve_send_slot
insert into daybook.pace as p (service, next_at) values (%(service)s, clock_timestamp() + %(interval)s)
on conflict (service) do update set next_at = greatest(p.next_at, clock_timestamp() - %(burst)s) + %(interval)s
returning extract(epoch from next_at - %(interval)s - clock_timestamp())::float8

-- name: register_service
insert into daybook.breaker (name) values (%(name)s) on conflict do nothing

-- name: count_failure
with next as (
    select name, open_until is not null or failures + 1 >= %(threshold)s or %(retry_after)s::interval is not null as should_open
    from daybook.breaker where name = %(name)s for update
)
update daybook.breaker b
set failures = failures + 1, reason = %(reason)s, prober = null, signature = null,
    opened_at = case when should_open then coalesce(opened_at, now()) end,
    open_until = case when should_open then greatest(open_until, now() + %(first_retry)s, now() + %(retry_after)s::interval) end
from next
where b.name = next.name
returning should_open

-- name: count_response
-- The session works. That says nothing about a refusal of every message.
update daybook.breaker
set failures = 0, reason = null, opened_at = null, open_until = null, prober = null
where name = %(name)s and failures > 0 and signature is null and (open_until is null or prober = %(worker)s)

-- name: count_success
select daybook.record_success(%(worker)s, %(name)s, %(duration)s)

-- name: record_refusal
select * from daybook.record_refusal(%(worker)s, %(name)s, %(signature)s, %(reply)s, %(results)s, %(first_retry)s)

-- name: get_requeued_ids
select replace(id::text, '-', '') from daybook.delivery where id = any (%(ids)s::uuid[]) and (state <> 'failed') is true

-- name: is_revocable
-- The refusal `r` may still prove to be an outage.
r.refused_at > (select b.accepted_started_at from daybook.breaker b where b.name = r.service) and not r.is_isolated

-- name: delete_unused_refusals
delete from daybook.refusal where delivery_id = any (array(
    select delivery_id from daybook.refusal r
    where (
        select d.expires_at > now() and (daybook.is_unfinished(d.state) or d.state = 'failed' and {{is_revocable}})
        from daybook.delivery d where d.id = r.delivery_id
    ) is not true
    for update skip locked
))

-- name: delete_unused_breakers
-- The breaker of a source, a sender or a destination that nothing uses any more would stay open forever.
delete from daybook.breaker where name = any (array(
    select name from daybook.breaker b
    where name not in ('relay', 'source') and case
        when open_until is null then not exists (select from daybook.refusal r where r.service = b.name)
        else open_until < now() - interval '1 hour'
    end and name <> all (array(
        select distinct service
        from daybook.delivery, unnest(array[blocked_by, 'destination:' || destination]) service
        where state in ('queued', 'retrying') and (blocked_by is not null or destination <> 'email') and service is not null
    ))
    for update skip locked
))

-- name: matches_revision
(report_date, tenant_id, report_type, revision) = (%(report_date)s, %(tenant_id)s, %(report_type)s, %(revision)s)

-- name: insert_contents
-- Only the worker with the claim may store, so a worker that lost its lease cannot restore erased content. The order
-- prevents a deadlock between two workers.
insert into daybook.stored_content
select c.* from unnest(
    %(dates)s::date[], %(tenants)s::text[], %(types)s::text[], %(revisions)s::integer[], %(data)b::bytea[], %(variants)s::text[]
) c (report_date, tenant_id, report_type, revision, data, variant)
where (
    select true from daybook.delivery d
    where (d.report_date, d.tenant_id, d.report_type) = (c.report_date, c.tenant_id, c.report_type)
      and (d.revision = c.revision and d.worker = %(worker)s) is true
    limit 1
)
order by c.report_date, c.tenant_id, c.report_type, c.revision, c.variant
on conflict do nothing
returning report_date, tenant_id, report_type, revision, variant

-- name: load_content
select data from daybook.stored_content where {{matches_revision}} and variant = %(variant)s

-- name: delete_unused_content
with unused as materialized (
    select * from (select distinct report_date, tenant_id, report_type, revision from daybook.stored_content offset 0) c
    where not daybook.is_content_binding(c.report_date, c.tenant_id, c.report_type, c.revision) or (
        select true from daybook.delivery d
        where (d.report_date, d.tenant_id, d.report_type) = (c.report_date, c.tenant_id, c.report_type)
          and (d.revision = c.revision and (d.worker is not null or d.expires_at > now() and (
              daybook.is_unfinished(d.state) or d.state = 'failed' and d.cause = 'refused'
              and (select {{is_revocable}} from daybook.refusal r where r.delivery_id = d.id)
          ))) is true
        limit 1
    ) is null
)
delete from daybook.stored_content where ctid = any (array(
    select c.ctid from daybook.stored_content c join unused using (report_date, tenant_id, report_type, revision)
    for update of c skip locked
))

-- name: get_demand
with due as (
    select d.report_type, bool_or(
        queue.wanted and daybook.in_queue(d, queue)
        and (d.cause is null or not daybook.is_polled(d, (select started_at from daybook.worker where id = %(worker)s)))
    ) as is_in_scope
    from (values (false), (true)) q (explicit),
         jsonb_populate_record(null::daybook.queue, %(scope)s::jsonb -> q.explicit::integer) queue, daybook.delivery d
    where d.state in ('queued', 'retrying') and d.explicit = q.explicit and d.ready_at <= now()
    group by 1
)
select array(select report_type from due where is_in_scope) as own_types, array(select report_type from due) as all_types,
       count(*) as peer_count,
       min((slots ->> 'source')::integer) filter (where started_at < now() - interval '1 second') as min_peer_slots
from daybook.worker where id <> %(worker)s and hungry and slots_until > now()

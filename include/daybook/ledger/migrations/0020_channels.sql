-- A channel is a service that deliveries are sent to: 'relay', 'fallback_relay' or 'destination:<name>'. Each has its own
-- breaker, rate and connection limit. A channel's open breaker stops `claim` from taking its deliveries.

-- `data_hash` identifies the datasets behind the content that was last sent.
alter table daybook.delivery add data_hash bytea;

-- Each destination has a queue of its own, so no claim reads the backlog of another.
drop index daybook.delivery_waiting;
create index delivery_waiting on daybook.delivery (destination, alone, explicit, ready_at) with (deduplicate_items = off)
    where state in ('queued', 'retrying');

create or replace function daybook.keep_doubt() returns trigger language plpgsql as $$
begin
    new.state := 'review';
    new.cause := 'unanswered';
    new.reason := case when new.destination = 'email' then 'The relay' else 'The destination' end
        || ' may have accepted an earlier try. ' || new.reason;
    return new;
end $$;

create function daybook.get_outages(worker_id uuid, services text[]) returns table (outages jsonb)
language sql stable as $$
    select jsonb_object_agg(b.name, b.reason) from daybook.breaker b
    where b.name = any (services) and b.open_until is not null and b.prober is distinct from worker_id
$$;

-- Records results, then marks the next deliveries `sending` and returns their positions in `starts`: only those may be sent.
-- Calling it twice with the same arguments is harmless, so a worker repeats a call whose response it lost.
-- `outages` maps those of `channels` that the worker may not use to the reason.
drop function daybook.record;
create function daybook.record(
    worker_id uuid, results json, starts json, channels text[] default '{}', out started text, out outages jsonb
) language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set enable_hashjoin = off set enable_mergejoin = off
as $$
declare
    has_lease boolean;
begin
    perform daybook.commit_durably();

    if results is not null then
        update daybook.delivery d
        set state = r.state, cause = r.cause, reason = r.reason, worker = null, changed_at = now(),
            attempts = greatest(d.attempts, r.attempts),
            ready_at = coalesce(now() + r.delay * interval '1 second', d.ready_at),
            alone = d.alone and r.state = 'queued',
            in_doubt = (d.in_doubt or r.in_doubt) and r.state <> 'sent',
            expires_at = case when r.in_doubt then least(d.expires_at, d.frozen_until) else d.expires_at end,
            sent_at = case when r.state = 'sent' then now() end,
            reply = r.reply, relay_id = r.relay_id, render_ms = r.render_ms, send_ms = r.send_ms,
            blocked_by = r.blocked_by
        from json_to_recordset(results) r (
            id uuid, fence integer, state text, attempts integer, cause text, reason text, delay float8,
            in_doubt boolean, reply text, relay_id text, render_ms real, send_ms real, blocked_by text
        )
        where d.id = r.id and case
            -- The relay has it, whatever has happened to the lease.
            when r.state = 'sent' then d.state <> 'sent'
            -- The result of a worker whose lease expired replaces the `review` that the expiry caused.
            else d.fence = r.fence and (d.worker = worker_id or d.state = 'review' and d.cause = 'worker_lost')
        end;
    end if;

    select (select true from daybook.worker where id = worker_id and expires_at > now()),
           (select * from daybook.get_outages(worker_id, channels))
    into has_lease, outages;

    if starts is not null and has_lease then
        with marked as (
            update daybook.delivery d
            set state = 'sending', sending_at = now(), content_hash = coalesce(decode(s.hash, 'hex'), d.content_hash),
                data_hash = case when s.hash is null then d.data_hash else decode(s.data_hash, 'hex') end,
                variant = case when s.hash is null then d.variant else s.variant end,
                relay = case when d.destination = 'email' then s.service end,
                frozen_until = case
                    when s.is_repeatable then d.expires_at
                    -- An idempotency key protects a repeat only on the relay that it was stored for.
                    when d.frozen_until is not null and (d.destination <> 'email' or coalesce(d.relay, 'relay') <> s.service)
                    then '-infinity'
                    else d.frozen_until
                end
            from rows from (json_to_recordset(starts) as (
                id uuid, fence integer, hash text, variant text, data_hash text, service text, is_repeatable boolean
            )) with ordinality s (id, fence, hash, variant, data_hash, service, is_repeatable, number)
            where d.id = s.id and (d.worker = worker_id and d.fence = s.fence) is true
              and (outages ? s.service) is not true
              and (not d.in_doubt or case
                  when d.destination = 'email' then coalesce(d.relay, 'relay') = s.service
                  else d.content_hash = decode(s.hash, 'hex') and d.data_hash is not distinct from decode(s.data_hash, 'hex')
              end)
              and not exists (select from daybook.obstacle(d))
              and (d.original_hash is null or d.original_hash = coalesce(decode(s.hash, 'hex'), d.content_hash))
              and not exists (select from daybook.find_missing_approval(d, coalesce(decode(s.hash, 'hex'), d.content_hash)))
            returning s.number
        )
        select string_agg(number::text, ' ') into started from marked;
    end if;
end $$;

-- `limits`, `used_slots` and `shares` map each channel and 'source' to a number of connections. A worker that has no
-- work for a channel passes the limit 0, and so leaves it to its peers. A worker's share of 'source' applies to each
-- source separately, and it reports the slots of its busiest source.
drop function daybook.heartbeat;
create function daybook.heartbeat(
    worker_id uuid, run_id text, lease interval, needs_slots boolean, limits jsonb, used_slots jsonb,
    out shares jsonb, out outages jsonb
) language plpgsql as $$
declare
    reserved jsonb;
begin
    perform pg_advisory_xact_lock(hashtext('daybook.worker'));
    -- An equal share, the remainder going to the oldest, and never a slot that a peer has not released yet.
    select jsonb_object_agg(l.service, allocation.slot_count),
           jsonb_object_agg(l.service, greatest(allocation.slot_count, (used_slots ->> l.service)::integer))
               filter (where l.total::integer > 0 or (used_slots ->> l.service)::integer > 0)
    into shares, reserved
    from jsonb_each_text(limits) l (service, total), lateral (
        select count(*) filter (where w.hungry) + 1 as worker_count,
               count(*) filter (where w.hungry and (w.started_at, w.id) < (coalesce(own.started_at, now()), worker_id))
                   as older_count,
               coalesce(sum((w.slots ->> l.service)::integer), 0) as slot_count
        from daybook.worker w left join daybook.worker own on own.id = worker_id
        where w.id <> worker_id and w.slots_until > now() and w.slots ? l.service
    ) peers, lateral (
        select greatest(0, needs_slots::integer * least(
            (l.total::integer + peers.worker_count - 1 - peers.older_count) / peers.worker_count,
            l.total::integer - peers.slot_count
        )) as slot_count
    ) allocation;

    insert into daybook.worker (id, run, expires_at, slots_until, hungry, slots)
    values (worker_id, run_id, now() + lease, now() + least(lease, '10 seconds'), needs_slots, reserved)
    on conflict (id) do update
    set expires_at = excluded.expires_at, slots_until = excluded.slots_until, hungry = excluded.hungry,
        slots = excluded.slots;

    select * into outages from daybook.get_outages(worker_id, array(select jsonb_object_keys(limits - 'source')));
end $$;

-- Decides the scope of a refusal, and records the entry of `results` for that scope in the same commit:
--   service    an outage, which also reverts the same refusals since the last accepted message
--   recipient  other messages were accepted between two refusals of this one
--   unknown    no evidence either way, so the wording decides
create or replace function daybook.record_refusal(
    worker_id uuid, service_name text, refusal_signature text, reply_line text, results json, first_retry interval,
    out scope text
) language plpgsql set jit = off as $$
declare
    breaker_row daybook.breaker;
    refused daybook.refusal;
    evidence record;
    default_result json := results -> 'unknown';
    outage_result json := results -> 'service';
    is_worded_as_outage boolean := default_result ->> 'cause' in ('outage', 'throttled');
    -- A rate limit or a closing relay is never specific to a recipient, so isolation proves nothing about it.
    can_be_isolated boolean := results -> 'recipient' ->> 'cause' not in ('outage', 'throttled');
begin
    if starts_with(service_name, 'sender:') then
        -- With a sender for each tenant, no sender's own refusals would ever show that the relay refuses everything.
        update daybook.breaker set refused_at = clock_timestamp() where name = 'relay' returning * into breaker_row;
        if not is_worded_as_outage and (breaker_row.signature = refusal_signature or (
            select count(distinct r.service) from daybook.refusal r
            where r.signature = refusal_signature and r.refused_at > breaker_row.accepted_at and not r.is_isolated
              and (r.service = 'relay' or starts_with(r.service, 'sender:'))
        ) >= 10) then
            service_name := 'relay';
            update daybook.refusal set service = 'relay'
            where signature = refusal_signature and refused_at > breaker_row.accepted_started_at
              and starts_with(service, 'sender:');
        end if;
    end if;

    insert into daybook.breaker as b (name, refused_at) values (service_name, clock_timestamp())
    on conflict (name) do update set refused_at = clock_timestamp()
    returning b.* into breaker_row;

    insert into daybook.refusal as r
    values ((default_result ->> 'id')::uuid, service_name, refusal_signature, (default_result ->> 'fence')::integer,
            (outage_result ->> 'attempts')::integer, false, breaker_row.refused_at)
    on conflict (delivery_id) do update
    set service = excluded.service, signature = excluded.signature, fence = excluded.fence, refused_at = excluded.refused_at,
        attempts_before = case
            when r.signature = excluded.signature and r.refused_at > breaker_row.accepted_started_at
            then least(r.attempts_before, excluded.attempts_before) else excluded.attempts_before
        end,
        is_isolated = can_be_isolated and r.signature = excluded.signature
            and (r.service = 'fallback_relay') = (excluded.service = 'fallback_relay')
            and (r.is_isolated or r.fence < excluded.fence and r.refused_at < breaker_row.accepted_started_at)
    returning r.* into refused;

    select count(distinct d.tenant_id) as tenant_count, count(distinct daybook.get_domain(d.address)) as domain_count,
           count(distinct d.address) as address_count
    into evidence
    from (
        select r.delivery_id from daybook.refusal r
        where r.service = service_name and r.signature = refusal_signature and r.refused_at > breaker_row.accepted_at
          and not r.is_isolated
          -- Invalid or full mailboxes are retried and replayed together, so only a first claim counts.
          and (r.fence = 1 or refusal_signature not like 'mailbox%')
        order by r.refused_at desc limit 200
    ) recent
    cross join lateral (select tenant_id, address from daybook.delivery where id = recent.delivery_id offset 0) d;

    if breaker_row.signature = refusal_signature then
        scope := 'service';
        -- The first 4 probes follow each other without a wait, so a few more invalid recipients delay no other message.
        update daybook.breaker
        set failures = failures + 1, reason = reply_line, prober = null,
            open_until = case when failures < 4 and open_until = opened_at then open_until else now() + first_retry end
        where name = service_name and prober = worker_id;
    elsif (case split_part(refusal_signature, ' ', 1)
        when 'mailbox' then least(evidence.tenant_count, evidence.address_count) >= 10
        -- Greylisting refuses every first attempt, so it is an outage only once it has used up a delivery's attempts.
        when 'greylist' then default_result ->> 'state' = 'failed'
            and least(evidence.tenant_count, evidence.address_count) >= 10
        else least(evidence.tenant_count, evidence.domain_count) >= 3
            or greatest(evidence.tenant_count, evidence.domain_count) >= case when is_worded_as_outage then 3 else 10 end
    end) then
        scope := 'service';
        -- The first probe is due at once, so a coincidence delays no other message. A recipient's retry-after never
        -- applies to the breaker.
        update daybook.breaker
        set failures = 1, reason = reply_line, signature = refusal_signature, prober = null,
            opened_at = coalesce(opened_at, now()), open_until = coalesce(open_until, now())
        where name = service_name;

        -- The refund skips locked rows, since `claim` locks deliveries before the breaker.
        with reverted as (
            select d.id, d.state, r.attempts_before
            from daybook.refusal r join daybook.delivery d on d.id = r.delivery_id and d.fence = r.fence
            where r.service = service_name and r.signature = refusal_signature
              and r.refused_at > breaker_row.accepted_started_at and not r.is_isolated and d.expires_at > now()
              and (d.state in ('failed', 'retrying') and d.cause in ('refused', 'deferred', 'outage', 'throttled')) is true
              and not exists (
                  select from daybook.delivery later
                  where (later.report_date, later.tenant_id, later.report_type) = (d.report_date, d.tenant_id, d.report_type)
                    and later.address = d.address and later.revision > d.revision
              )
            for no key update of d skip locked
        )
        update daybook.delivery d
        set state = 'retrying', attempts = u.attempts_before, cause = outage_result ->> 'cause', changed_at = now(),
            reason = daybook.format_outage(service_name, coalesce(d.reply, refusal_signature)),
            ready_at = case when u.state = 'failed' then now() + first_retry else d.ready_at end
        from reverted u where d.id = u.id;
    else
        scope := case when refused.is_isolated then 'recipient' else 'unknown' end;
    end if;
    perform daybook.record(worker_id, json_build_array(results -> scope), null);
end $$;

-- Waiting uses no attempt, so a worker that claimed these again could poll forever.
create function daybook.is_polled(d daybook.delivery, worker_started_at timestamptz) returns boolean
language sql immutable as $$
    select (d.cause in ('not_ready', 'check_failed')) is true and d.changed_at >= worker_started_at
$$;

-- An e-mail that is in doubt may be repeated only on the relay that may have it.
create function daybook.may_use_relay(d daybook.delivery, excluded_relay text) returns boolean
language sql immutable as $$
    select not d.in_doubt or d.destination <> 'email' or coalesce(d.relay, 'relay') is distinct from excluded_relay
$$;

create function daybook.is_probed_by_peer(b daybook.breaker, worker_id uuid, first_retry interval) returns boolean
language sql stable as $$
    select (b.prober <> worker_id and b.probed_at > now() - first_retry
            and exists (select from daybook.worker where id = b.prober and slots_until > now())) is true
$$;

-- Returns the first of `services` that the worker can use. `status` is that of its breaker:
--   closed   it takes any delivery
--   probe    the worker may probe it
--   pending  a probe is due or running, and this worker must wait for it
--   open     all of `services` are out, and `outage` says why
create function daybook.select_channel(
    worker_id uuid, services text[], capacities jsonb, is_idle boolean, first_retry interval,
    out service text, out status text, out outage text
) language plpgsql stable as $$
declare
    b daybook.breaker;
begin
    status := 'open';
    foreach service in array services loop
        select * into b from daybook.breaker where name = service and open_until is not null;
        if not found then
            status := 'closed';
            return;
        elsif b.open_until > now() then
            outage := concat_ws(' ', outage, daybook.format_outage(b.name, b.reason));
        elsif coalesce((capacities -> service ->> 'may_probe')::boolean, is_idle)
              and not daybook.is_probed_by_peer(b, worker_id, first_retry) then
            status := 'probe';
            return;
        else
            status := 'pending';
            -- A relay that has recovered answers within this time, and then takes all the traffic.
            exit when b.prober is not null and b.probed_at > now() - interval '2 seconds';
        end if;
    end loop;
end $$;

-- Locks a random due delivery that shares as little as possible with the refusals since the last accepted message.
drop function daybook.select_probe;
create function daybook.select_probe(
    service_name text, excluded_relay text, scope jsonb, excluded_types text[], worker_started_at timestamptz
) returns uuid language plpgsql as $$
declare
    refused_tenants jsonb;
    refused_domains jsonb;
    candidate_ids uuid[];
    -- Under greylisting, whatever its wording, only a repeated delivery passes. So after a temporary refusal, every
    -- second probe that follows a wait repeats one.
    is_repeat boolean := exists (
        select from daybook.breaker
        where name = service_name and signature ~ '^([a-z]+ )?4' and failures > 4 and failures % 2 = 0
    );
begin
    select coalesce(jsonb_object_agg(d.tenant_id, true), '{}'),
           coalesce(jsonb_object_agg(daybook.get_domain(d.address), true), '{}')
    into refused_tenants, refused_domains
    from daybook.breaker b
    join daybook.refusal r on r.service = b.name and r.refused_at > b.accepted_at
    join daybook.delivery d on d.id = r.delivery_id
    where b.name = service_name;

    -- An overlap of -1 selects the deliveries that were refused themselves.
    for max_overlap in -is_repeat::integer..2 loop
        candidate_ids := array(
            select d.id
            from (values (false), (true)) q (explicit),
                 jsonb_populate_record(null::daybook.queue, scope -> q.explicit::integer) queue, daybook.delivery d
            where queue.wanted and d.state in ('queued', 'retrying') and not d.alone and d.explicit = q.explicit
              and d.destination = daybook.get_destination(service_name) and daybook.may_use_relay(d, excluded_relay)
              and d.ready_at <= now() and daybook.in_queue(d, queue) and d.report_type <> all (excluded_types)
              and not daybook.is_polled(d, worker_started_at)
              and case when max_overlap < 0 then (select true from daybook.refusal r where r.delivery_id = d.id)
                  else (refused_tenants ? d.tenant_id)::integer + (refused_domains ? daybook.get_domain(d.address))::integer
                      <= max_overlap end
            limit 1000
        );
        exit when cardinality(candidate_ids) > 0;
    end loop;
    return (
        select d.id from daybook.delivery d
        where d.id = candidate_ids[(select 1 + floor(random() * cardinality(candidate_ids)))]
          and (d.state in ('queued', 'retrying') and d.ready_at <= now()) is true
        for no key update skip locked
    );
end $$;

-- Claims the reports of about `batch_size` deliveries of one channel, with their deliveries to the other channels so that
-- one render serves them all. `more` tells a worker that got none to retry.
-- `capacities` maps a channel to the fields of `Capacity` in claim_queries.py; `batch_size` and `is_idle` are their
-- defaults. A worker has a fallback relay if that has an entry. `excluded_types` have used their share of slots.
-- `busy_services` excludes the deliveries that were postponed for a service, or for '<service>/<type>'. `only_type`
-- fills a batch of one type.
drop function daybook.claim;
create function daybook.claim(
    worker_id uuid, batch_size integer, is_idle boolean, capacities jsonb, scope jsonb, excluded_types text[],
    busy_services text[], only_type text, first_retry interval
) returns json language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set enable_hashjoin = off set enable_mergejoin = off set enable_sort = off set timezone = 'UTC'
as $$
declare
    worker_row daybook.worker;
    has_open_breakers boolean;
    destinations text[];
    destination_name text;
    services text[];
    service_name text;
    breaker_status text;
    outage text;
    claim_size integer;
    queue record;
    due record;
    relay_name text;
    excluded_relay text;
    due_services text[] := '{}';
    outages text[] := '{}';
    -- The most reports for which each destination's deliveries are claimed.
    report_limits jsonb := '{}';
    selected_service text;
    selected record;
    is_isolated boolean;
    is_probe boolean;
    ids uuid[];
    blocked_count integer;
    reports json;
begin
    select * into worker_row from daybook.worker where id = worker_id and expires_at > now();
    if not found then
        return '{"more": true}';
    end if;
    perform daybook.commit_durably();
    if is_idle then
        -- These are from a claim whose response never reached the worker.
        update daybook.delivery set state = 'queued', worker = null where worker = worker_id and state = 'claimed';
    end if;
    if exists (select from daybook.pause where tenant_id is null and report_type is null and not drain) then
        return '{}';
    end if;

    -- A loose index scan, which steps over the e-mails. The random order starves no destination.
    with recursive waiting (name) as (
        select '' collate "C"
        union all
        select coalesce(
            (select min(d.destination) from daybook.delivery d
             where d.state in ('queued', 'retrying') and d.destination > w.name and d.destination < 'email'),
            (select min(d.destination) from daybook.delivery d
             where d.state in ('queued', 'retrying') and d.destination > greatest(w.name, 'email'))
        )
        from waiting w where w.name is not null
    )
    select array_agg(coalesce(nullif(name, ''), 'email') order by random()),
           exists (select from daybook.breaker where open_until is not null)
    into destinations, has_open_breakers
    from waiting where name is not null;

    foreach destination_name in array destinations loop
        services := case
            when destination_name <> 'email' then array['destination:' || destination_name]
            when capacities ? 'fallback_relay' then array['relay', 'fallback_relay']
            else array['relay']
        end;
        service_name := services[1];
        breaker_status := 'closed';
        if has_open_breakers then
            select * into service_name, breaker_status, outage
            from daybook.select_channel(worker_id, services, capacities, is_idle, first_retry);
        end if;
        if destination_name = 'email' then
            relay_name := service_name;
            if service_name = 'fallback_relay' and breaker_status in ('closed', 'probe') then
                excluded_relay := 'relay';
            elsif has_open_breakers and service_name = 'relay' and capacities ? 'fallback_relay' then
                select name into excluded_relay from daybook.breaker where name = 'fallback_relay' and open_until > now();
            end if;
        end if;
        if breaker_status = 'closed' then
            report_limits := report_limits || jsonb_build_object(
                destination_name, coalesce((capacities -> service_name ->> 'sibling_limit')::integer, batch_size)
            );
        end if;
        claim_size := case
            when selected_service is null and breaker_status in ('closed', 'probe')
            then coalesce((capacities -> service_name ->> 'batch_size')::integer, batch_size) else 0
        end;

        -- Automatic work comes first. A report that was lost with its worker is claimed last, alone, by an idle worker.
        for queue in
            select q.alone, q.explicit, s as part
            from (values (false, false), (true, false), (false, true), (true, true)) q (alone, explicit),
                 jsonb_populate_record(null::daybook.queue, scope -> q.explicit::integer) s
            where s.wanted
        loop
            select array_agg(report_date) as dates, array_agg(tenant_id) as tenants, array_agg(report_type) as types
            into due
            from (
                select distinct * from (
                    select d.report_date, d.tenant_id, d.report_type
                    from daybook.delivery d
                    cross join lateral (
                        select from daybook.report r
                        where (r.report_date, r.tenant_id, r.report_type) = (d.report_date, d.tenant_id, d.report_type)
                        for no key update skip locked
                    ) locked
                    where d.state in ('queued', 'retrying') and d.destination = destination_name and d.alone = queue.alone
                      and d.explicit = queue.explicit and d.ready_at <= now() and daybook.in_queue(d, queue.part)
                      and d.report_type <> all (excluded_types) and (only_type is null or d.report_type = only_type)
                      and (d.blocked_by is null
                           or not array[d.blocked_by, d.blocked_by || '/' || d.report_type] && busy_services)
                      and not daybook.is_polled(d, worker_row.started_at) and daybook.may_use_relay(d, excluded_relay)
                    order by d.ready_at
                    limit case when queue.alone then 1 else greatest(claim_size, 1) end
                ) oldest_due
            ) keys;
            continue when due.dates is null;

            if breaker_status = 'open' then
                outages := outages || outage;
            else
                due_services := due_services || services[1] || service_name;
            end if;
            if claim_size > 0
               and (not queue.alone or coalesce((capacities -> service_name ->> 'may_isolate')::boolean, is_idle)) then
                selected := due;
                selected_service := service_name;
                is_isolated := queue.alone;
                is_probe := breaker_status = 'probe';
                report_limits := report_limits || jsonb_build_object(destination_name, claim_size);
            end if;
            exit;
        end loop;
    end loop;
    if selected_service is null then
        return json_build_object('more', due_services <> '{}', 'due_services', due_services, 'outages', outages);
    end if;

    ids := array(
        select sibling.id
        from unnest(selected.dates, selected.tenants, selected.types) k (report_date, tenant_id, report_type)
        cross join lateral (
            select d.id from daybook.delivery d
            where (d.report_date, d.tenant_id, d.report_type) = (k.report_date, k.tenant_id, k.report_type)
              and (d.state in ('queued', 'retrying') and d.ready_at <= now() and d.alone = is_isolated
                   and report_limits ? d.destination and daybook.may_use_relay(d, excluded_relay)) is true
            for no key update skip locked
        ) sibling
    );
    if cardinality(destinations) > 1 then
        ids := array(
            select id from (
                select d.id, d.destination,
                       dense_rank() over (partition by d.destination order by d.report_date, d.tenant_id, d.report_type) as position
                from daybook.delivery d
                where d.id = any (ids) and (not is_probe or d.destination = daybook.get_destination(selected_service))
            ) ranked
            where position <= (report_limits ->> destination)::integer
        );
    end if;

    if is_probe and ids <> '{}' then
        update daybook.breaker b set prober = worker_id, probed_at = now()
        where b.name = selected_service and b.open_until <= now()
          and not daybook.is_probed_by_peer(b, worker_id, first_retry);
        ids := case when found then array[coalesce(
            case when not is_isolated then
                daybook.select_probe(selected_service, excluded_relay, scope, excluded_types, worker_row.started_at)
            end,
            ids[1 + floor(random() * cardinality(ids))]
        )] else '{}' end;
    end if;
    if has_open_breakers and relay_name = 'relay' then
        -- Once the first relay is back, only the e-mails that are in doubt on the fallback can probe that.
        update daybook.breaker set prober = worker_id, probed_at = now()
        where name = 'fallback_relay' and open_until <= now()
          and exists (select from daybook.delivery d where d.id = any (ids) and d.in_doubt and d.relay = 'fallback_relay');
    end if;

    with blocked as (
        update daybook.delivery d
        set state = coalesce(o.state, d.state), cause = o.cause, reason = o.reason, changed_at = now(),
            ready_at = case when o.state is null then 'infinity' else d.ready_at end
        from (select x.id, o.* from daybook.delivery x, daybook.obstacle(x) o where x.id = any (ids) offset 0) o
        where d.id = o.id
        returning d.id
    )
    select array(select unnest(ids) except select id from blocked), (select count(*) from blocked) into ids, blocked_count;

    if exists (select from daybook.stored_content) then
        -- No recipient has this content, so all of them can still get a newer render.
        delete from daybook.stored_content c
        using (
            select * from (
                select distinct report_date, tenant_id, report_type, revision from daybook.delivery where id = any (ids)
            ) r
            where not daybook.is_content_binding(r.report_date, r.tenant_id, r.report_type, r.revision) offset 0
        ) k
        where (c.report_date, c.tenant_id, c.report_type, c.revision) = (k.report_date, k.tenant_id, k.report_type, k.revision);
    end if;

    -- A sync may have committed since `obstacle` ran. A delivery that lost its recipient stays for the next claim.
    with claimed as (
        update daybook.delivery d
        set state = 'claimed', worker = worker_id, fence = d.fence + 1, run = worker_row.run, claimed_at = now(),
            cause = null, reason = null
        from (
            select x.id, p.* from daybook.delivery x cross join lateral (
                select p.name, p.locale, p.columns from daybook.find_recipient(x.tenant_id, x.report_type, x.address) p
                where p.problem is null offset 0
            ) p
            where x.id = any (ids) offset 0
        ) listed
        where d.id = listed.id
        returning d.*, listed.name, listed.locale, listed.columns, case when d.frozen_until > now() then
            (select is_missing from daybook.find_missing_approval(d, d.content_hash)) is null
        end as has_stored_message
    ), grouped as (
        select d.report_date, d.tenant_id, d.report_type, d.revision, count(*) as delivery_count, json_agg(json_build_array(
            replace(d.id::text, '-', ''), d.fence, d.attempts, d.email, d.name, d.corrected, d.in_doubt,
            case when d.has_stored_message then (
                select json_build_array(f.sender, f.recipient, translate(encode(f.message, 'base64'), E'\n', ''))
                from daybook.frozen f where f.delivery_id = d.id
            ) end,
            d.locale, nullif(d.columns, '{}'), d.variant,
            case when d.destination <> 'email' then d.address when d.in_doubt then coalesce(d.relay, 'relay') else relay_name end,
            coalesce(d.relay, 'relay'), case when d.in_doubt then encode(d.content_hash, 'hex') end,
            case when d.in_doubt then encode(d.data_hash, 'hex') end, d.requeue_count, encode(d.original_hash, 'hex')
        )) as deliveries
        from claimed d
        group by 1, 2, 3, 4
    )
    select json_agg((
        select json_build_array(
            r.tenant_id, r.report_date, r.report_type, r.first_date, r.window_start, r.window_end,
            r.timezone, t.name, t.locale, t.columns, g.deliveries, g.revision,
            array(select c.variant from daybook.stored_content c
                  where (c.report_date, c.tenant_id, c.report_type, c.revision)
                      = (g.report_date, g.tenant_id, g.report_type, g.revision)),
            (select count(*) from daybook.delivery d
             where (d.report_date, d.tenant_id, d.report_type) = (g.report_date, g.tenant_id, g.report_type)
               and (d.revision = g.revision and daybook.is_unfinished(d.state)) is true) > g.delivery_count,
            (select l.source from daybook.recipient_list l where l.report_type = g.report_type),
            exists (select from daybook.find_approval_requirement(g.report_date, g.tenant_id, g.report_type, g.revision))
        )
        from daybook.report r, daybook.tenant t
        where (r.report_date, r.tenant_id, r.report_type) = (g.report_date, g.tenant_id, g.report_type)
          and t.tenant_id = g.tenant_id
    )) into reports
    from grouped g;
    return json_build_object(
        'more', true, 'alone', is_isolated, 'set_aside', blocked_count, 'reports', coalesce(reports, '[]'),
        'service', selected_service, 'due_services', due_services, 'outages', outages, 'has_open_breakers', has_open_breakers
    );
end $$;

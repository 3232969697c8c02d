-- Approval binds a decision to the content hash of one variant of a revision. The content waits in `stored_content`.

-- A row of the subject 'check' or 'anomaly' overrides that verdict for the revision. For a check, `content_hash` is
-- the SHA-256 of the failure's reason. An empty tenant and revision 0 override the anomaly of a whole date.
-- `storage_hash` is the SHA-256 of `stored_content.data`, which also covers what only other destinations get.
-- `discarded` means that the content was deleted before a decision.
create table daybook.approval (
    id bigint generated always as identity primary key,
    report_date date not null,
    tenant_id text collate "C" not null,
    report_type text collate "C" not null,
    revision integer not null,
    subject text not null check (subject in ('content', 'check', 'anomaly')),
    variant text collate "C" not null default '',
    content_hash bytea not null default '',
    storage_hash bytea,
    decision text not null check (decision in ('pending', 'approved', 'rejected', 'discarded')),
    requested_at timestamptz not null default now(),
    decided_at timestamptz,
    decided_by text,
    unique (report_date, tenant_id, report_type, revision, subject, variant, content_hash),
    constraint decision_has_its_columns check (
        (decision in ('approved', 'rejected')) = (decided_at is not null and decided_by is not null)
        and case subject when 'content' then storage_hash is not null else decision = 'approved' end
    )
);

-- The content that the delivery last waited for. It is null for a report that never needed approval.
alter table daybook.delivery add approval_id bigint;
create index delivery_awaiting_decision on daybook.delivery (report_date, tenant_id, report_type)
    where state in ('queued', 'retrying') and (approval_id is not null or cause in ('check_failed', 'anomaly'));

alter table daybook.api_token
    drop constraint api_token_scope_check,
    add constraint api_token_scope_check check (scope in ('trigger', 'events', 'metrics', 'watermarks', 'approvals'));

-- One row if the revision needs approval. A revision that has asked for it once keeps needing it, so removing the key
-- from report.yaml releases nothing. The uncorrelated subqueries run once per statement.
create function daybook.find_approval_requirement(key_date date, key_tenant text, key_type text, key_revision integer)
returns table (is_required boolean) language sql stable as $$
    select true
    where key_type = any (array(select y.report_type from daybook.report_type y where y.approval))
       or (select true from daybook.approval limit 1) and (
           select true from daybook.approval a
           where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject)
               = (key_date, key_tenant, key_type, key_revision, 'content')
           limit 1
       )
$$;

-- One row if `d` may not be sent with the content hash `hash`. `resend --original` repeats content that was sent.
create function daybook.find_missing_approval(d daybook.delivery, hash bytea) returns table (is_missing boolean)
language sql stable as $$
    select true from daybook.find_approval_requirement(d.report_date, d.tenant_id, d.report_type, d.revision)
    where (hash = d.original_hash) is not true and (
        select true from daybook.approval a
        where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject)
            = (d.report_date, d.tenant_id, d.report_type, d.revision, 'content')
          and a.content_hash = hash and a.decision = 'approved'
        limit 1
    ) is null
$$;

-- One row if the content that `d` waits for is pending or rejected. A null state means that the delivery waits.
create function daybook.get_approval_obstacle(d daybook.delivery) returns table (state text, cause text, reason text)
language sql stable as $$
    select case when a.decision = 'rejected' then 'skipped' end,
           case when a.decision = 'rejected' then 'rejected' else 'approval' end,
           case when a.decision = 'rejected' then 'Rejected by ' || a.decided_by || '.' else 'It awaits approval.' end
    from daybook.approval a
    where d.approval_id is not null and a.id = d.approval_id and a.decision in ('pending', 'rejected')
$$;

-- `verdict` is 'anomaly' or 'check'. The override of a check covers only the failure whose reason is `failure`.
create function daybook.is_overridden(
    key_date date, key_tenant text, key_type text, key_revision integer, verdict text, failure text default null
) returns boolean language sql stable as $$
    select exists (
        select from daybook.approval a
        where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject)
            = (key_date, key_tenant, key_type, key_revision, verdict)
          and a.content_hash = coalesce(sha256(convert_to(failure, 'UTF8')), '')
    ) or exists (
        select from daybook.approval a
        where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject) = (key_date, '', key_type, 0, verdict)
    )
$$;

-- Whether a recipient has content of this revision, may have it or is about to get it, or an approver does.
create or replace function daybook.is_content_binding(key_date date, key_tenant text, key_type text, key_revision integer)
returns boolean language sql stable as $$
    select exists (
        select from daybook.approval a
        where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject)
            = (key_date, key_tenant, key_type, key_revision, 'content')
          and a.decision in ('pending', 'approved')
    ) or exists (
        select from daybook.delivery d
        where (d.report_date, d.tenant_id, d.report_type) = (key_date, key_tenant, key_type)
          and (d.revision = key_revision
               and (d.state in ('claimed', 'sending', 'sent', 'review') or d.in_doubt
                    or d.state in ('queued', 'retrying') and d.frozen_until > now())) is true
    )
$$;

create function daybook.discard_approval() returns trigger language plpgsql as $$
begin
    update daybook.approval a set decision = 'discarded'
    where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject, a.variant)
        = (old.report_date, old.tenant_id, old.report_type, old.revision, 'content', old.variant)
      and a.decision = 'pending';
    return null;
end $$;

create trigger pending_approval_has_its_content after delete on daybook.stored_content
    for each row execute function daybook.discard_approval();

-- Stores `new_data` unless it is null or the variant has content. Returns the decision on the stored content, after
-- asking for one if there is none. Unless it is 'approved', the worker's `delivery_ids` then wait for it. Returns null
-- if the stored content is absent, is not `stored_hash` or is being decided. Calling it twice is harmless.
create function daybook.request_approval(
    worker_id uuid, delivery_ids uuid[], key_date date, key_tenant text, key_type text, key_revision integer,
    key_variant text, hash bytea, stored_hash bytea, new_data bytea
) returns text language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
as $$
declare
    request daybook.approval;
begin
    -- A worker that lost its claim cannot restore erased content.
    if not exists (select from daybook.delivery d where d.id = any (delivery_ids) and (d.worker = worker_id) is true) then
        return null;
    elsif new_data is not null then
        insert into daybook.stored_content values (key_date, key_tenant, key_type, key_revision, new_data, key_variant)
        on conflict do nothing;
    end if;
    -- Waiting for the lock could deadlock with a decision on many reports.
    perform from daybook.stored_content c
    where (c.report_date, c.tenant_id, c.report_type, c.revision, c.variant)
        = (key_date, key_tenant, key_type, key_revision, key_variant)
      and sha256(c.data) = stored_hash
    for update skip locked;
    if not found then
        return null;
    end if;

    insert into daybook.approval as a (
        report_date, tenant_id, report_type, revision, subject, variant, content_hash, storage_hash, decision
    )
    values (key_date, key_tenant, key_type, key_revision, 'content', key_variant, hash, stored_hash, 'pending')
    on conflict (report_date, tenant_id, report_type, revision, subject, variant, content_hash) do update
    set decision = 'pending', storage_hash = stored_hash, requested_at = now(), decided_at = null, decided_by = null
    where a.decision = 'discarded' or a.decision = 'approved' and a.storage_hash <> stored_hash
    returning * into request;
    if found then
        insert into daybook.event (report_date, tenant_id, report_type, kind, detail, run)
        values (key_date, key_tenant, key_type, 'approval_requested',
                'Revision ' || key_revision || ', content ' || encode(hash, 'hex') || '.',
                (select run from daybook.worker where id = worker_id));
    else
        select * into request from daybook.approval a
        where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject, a.variant, a.content_hash)
            = (key_date, key_tenant, key_type, key_revision, 'content', key_variant, hash);
    end if;

    if request.decision <> 'approved' then
        -- A message that was stored for an idempotency key has other content.
        update daybook.delivery d
        set approval_id = request.id, frozen_until = case when d.in_doubt then d.frozen_until end
        where d.id = any (delivery_ids) and (d.worker = worker_id) is true;
        -- The decision also covers the waiting deliveries that are known to get the tenant's own content.
        update daybook.delivery set approval_id = request.id where key_variant = '' and id = any (array(
            select d.id from daybook.delivery d
            where (d.report_date, d.tenant_id, d.report_type) = (key_date, key_tenant, key_type)
              and (d.revision = key_revision and d.state in ('queued', 'retrying') and d.original_hash is null
                   and d.approval_id is distinct from request.id) is true
              and (d.destination <> 'email' or not exists (select from daybook.recipient_list where report_type = key_type))
            for no key update skip locked
        ));
    end if;
    return request.decision;
end $$;

-- A delivery to a destination other than 'email' has 'destination:<name>' as its `address` and `email`. No mailbox can
-- have that address, since it has no @. A constant default does not rewrite the table.
alter table daybook.delivery add destination text collate "C" not null default 'email';

-- Set by `resend --original`: the hash of the archived content to send, instead of a new render.
alter table daybook.delivery add original_hash bytea;

-- The setting that names the relay of an e-mail's last attempt: 'relay' or 'fallback_relay'. Null means 'relay'.
alter table daybook.delivery add relay text;

-- True if the tenant's row lists no address, which is valid only if daybook.yaml defines destinations.
alter table daybook.tenant add lacks_recipients boolean not null default false;
create index tenant_without_recipients on daybook.tenant (tenant_id) where lacks_recipients;

create function daybook.get_destination(address text) returns text language sql immutable as $$
    select case when starts_with(address, 'destination:') and strpos(address, '@') = 0 then substr(address, 13) else 'email' end
$$;

-- Copies of the keys of report.yaml. `approval` is true for `approval: required`.
alter table daybook.report_type
    add destinations text[] collate "C" not null default '{email}',
    add approval boolean not null default false,
    add anomaly_check boolean not null default false,
    add recheck_after interval;

-- When a type last stopped listing a destination. If it is listed again within catch_up, it gets what it missed.
create table daybook.removed_destination (
    report_type text collate "C" not null,
    destination text collate "C" not null,
    removed_at timestamptz not null default now(),
    primary key (report_type, destination)
);

-- Unlike a row of `pause`, this never stops planning. A null tenant or type means all of them.
create table daybook.destination_pause (
    destination text collate "C" not null,
    tenant_id text collate "C",
    report_type text collate "C",
    actor text not null,
    reason text not null,
    at timestamptz not null default now()
);
create unique index destination_pause_once
    on daybook.destination_pause (destination, coalesce(tenant_id, ''), coalesce(report_type, ''));

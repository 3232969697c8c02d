-- How often an operator has queued the delivery again. It is part of the idempotency key, so that the relay does not
-- take the new message for a repeat of the old one.
alter table daybook.delivery add requeue_count integer not null default 0;

-- When the sweep next asks the relay about a delivery in `review`. The row applies to the attempt begun at `sending_at`.
create table daybook.review_lookup (
    delivery_id uuid primary key,
    sending_at timestamptz not null,
    next_lookup_at timestamptz not null
);

-- No message is looked up at the relay before `retry_at`, as its last response asked.
create table daybook.lookup_backoff (
    relay text primary key,
    retry_at timestamptz not null
);

-- Binds a signature that does not cover the payload to the first payload that came with it. Both are digests.
create table daybook.webhook_nonce (
    nonce bytea primary key,
    payload_digest bytea not null,
    expires_at timestamptz not null
);
create index webhook_nonce_by_expiry on daybook.webhook_nonce (expires_at);

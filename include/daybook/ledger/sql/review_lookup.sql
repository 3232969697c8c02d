-- name: list_due_reviews
select replace(d.id::text, '-', '') as token, d.email, d.sending_at
from daybook.delivery d
left join daybook.review_lookup l on (l.delivery_id, l.sending_at) = (d.id, d.sending_at)
where d.state = 'review' and d.destination = 'email' and coalesce(d.relay, 'relay') = %(relay)s
  and d.sending_at > now() - %(max_age)s and d.address not like %(forgotten)s
  and coalesce(l.next_lookup_at, '-infinity') <= now()
  and not exists (select from daybook.lookup_backoff b where b.relay = %(relay)s and b.retry_at > now())
order by coalesce(l.next_lookup_at, d.sending_at)
limit %(limit)s

-- name: postpone_lookup
-- The delay equals the attempt's age, so it doubles with each lookup.
insert into daybook.review_lookup
values (%(token)s, %(sending_at)s, now() + least(greatest(now() - %(sending_at)s, %(min_delay)s), %(max_delay)s))
on conflict (delivery_id) do update set sending_at = excluded.sending_at, next_lookup_at = excluded.next_lookup_at

-- name: postpone_relay
insert into daybook.lookup_backoff values (%(relay)s, now() + %(delay)s)
on conflict (relay) do update set retry_at = excluded.retry_at

-- name: delete_unused_lookups
delete from daybook.review_lookup l
where (select d.state = 'review' from daybook.delivery d where d.id = l.delivery_id) is not true
   or l.sending_at < now() - %(max_age)s

-- name: load_contents
select data, array(
    select a.content_hash from daybook.approval a
    where (a.report_date, a.tenant_id, a.report_type, a.revision, a.subject, a.variant)
        = (c.report_date, c.tenant_id, c.report_type, c.revision, 'content', c.variant)
      and a.decision = 'approved' and a.storage_hash = sha256(c.data)
)
from (
    select v.*, s.data,
           sum(octet_length(s.data)) over (order by number rows between unbounded preceding and 1 preceding) as earlier_bytes
    from unnest(%(dates)s::date[], %(tenants)s::text[], %(types)s::text[], %(revisions)s::integer[], %(variants)s::text[])
        with ordinality v (report_date, tenant_id, report_type, revision, variant, number)
    left join lateral (
        select s.data from daybook.stored_content s
        where (s.report_date, s.tenant_id, s.report_type, s.revision, s.variant)
            = (v.report_date, v.tenant_id, v.report_type, v.revision, v.variant)
        offset 0
    ) s on true
) c
where coalesce(earlier_bytes, 0) < %(max_bytes)s
order by number

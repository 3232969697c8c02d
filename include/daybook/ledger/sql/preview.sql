-- name: list_hold_reasons
select distinct o.reason
from daybook.delivery d, daybook.obstacle(d) o
where (d.report_date, d.tenant_id, d.report_type) = (%(report_date)s, %(tenant_id)s, %(report_type)s)
  and (d.state in ('queued', 'retrying') and o.state is null) is true
order by 1 limit 5

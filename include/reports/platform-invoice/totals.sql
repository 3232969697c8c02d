-- Each store's fee is rounded first, so that the invoice's lines add up to its total.
select coalesce(sum(round(sales * 0.02, 2)), 0) as amount_due, coalesce(sum(sales), 0) as sales
from (
    select sum(amount) as sales from sales
    where chain_id = :tenant_id and sold_at >= :window_start and sold_at < :window_end
    group by store_number
) by_store

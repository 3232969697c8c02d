select s.name as store, sum(x.amount) as sales, round(sum(x.amount) * 0.02, 2) as fee
from stores s join sales x on x.chain_id = s.chain_id and x.store_number = s.number
where s.chain_id = :tenant_id and x.sold_at >= :window_start and x.sold_at < :window_end
group by s.number, s.name
order by s.number

tenant: {id: chain_1, name: Juniper & Rye Bakeries, timezone: America/Toronto, columns: {currency: CAD}}
date: 2026-08-23
tables:
  stores:
    columns: {chain_id: text, number: integer, name: text}
    rows:
      - [chain_1, 1, Queen Street]
      - [chain_2, 1, Altstadt]
  sales:
    columns: {chain_id: text, store_number: integer, sold_at: timestamptz, amount: numeric}
    rows:
      - [chain_1, 1, 2026-08-16 09:00, 70]
      - [chain_1, 1, 2026-08-17 09:00, 100]
      - [chain_1, 1, 2026-08-23 17:00, 50]
      - [chain_2, 1, 2026-08-20 09:00, 900]
expect:
  totals:
    - {amount_due: 3, sales: 150}
shows: [Queen Street]
hides: [Altstadt]

title: Platform invoice
schedule: weekly
# Each invoice waits in the console's Approvals queue, and is sent exactly as it was approved.
approval: required
attachments: [report.pdf]
blocks:
  - text: The fee is 2% of your sales and is due in 14 days.
  - numbers: totals
    columns:
      - {name: amount_due, format: money}
      - {name: sales, format: money}
  - table: stores
    title: By store
    columns: [store, {name: sales, format: money, total: sum}, {name: fee, format: money, total: sum}]
labels:
  de:
    Platform invoice: Plattformrechnung
    The fee is 2% of your sales and is due in 14 days.: Die Gebühr beträgt 2 % Ihres Umsatzes und ist in 14 Tagen fällig.
    By store: Nach Filiale
    amount_due: Rechnungsbetrag
    sales: Umsatz
    store: Filiale
    fee: Gebühr

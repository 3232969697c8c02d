import csv
import io

from demo import sample
from demo.stack import PROJECT
from tests.installation import get_past_date

EXPECTED_UNITS = """
    select s.manager_email, sum(x.units)
    from stores s join chains c on c.id = s.chain_id join sales x on (x.chain_id, x.store_number) = (c.id, s.number)
    where (x.sold_at at time zone c.timezone)::date = %s
    group by 1
"""


def sum_units(mail):
    [attachment] = mail.message.iter_attachments()
    text = attachment.get_payload(decode=True).decode("utf-8-sig")
    _, *rows = csv.reader(io.StringIO(text), csv.Sniffer().sniff(text.splitlines()[0], ",;"))
    return sum(int(units) for _, units, _ in rows)


def test_each_manager_gets_the_sales_of_only_their_store(site):
    sample.load_sample(site.database.conninfo)
    site.env["DAYBOOK_HOME"] = PROJECT / "include"
    day = get_past_date(3)

    site.run_command("run", "--date", day, "--report", "store-sales")

    assert len(site.relay.received) == 5
    assert {mail.recipient: sum_units(mail) for mail in site.relay.received} == dict(site.sql(EXPECTED_UNITS, [day]))


def test_each_chains_invoice_awaits_approval(site):
    sample.load_sample(site.database.conninfo)
    site.env["DAYBOOK_HOME"] = PROJECT / "include"

    site.run_command("run", "--report", "platform-invoice")

    assert site.list_deliveries("tenant_id, cause") == [("chain_1", "approval"), ("chain_2", "approval")]
    assert not site.relay.received

import re
from datetime import timedelta

from daybook.engine import approval
from daybook.engine.approval import HeldFilter
from tests.installation import DAY

AMOUNT = """
    select amount + extract(day from :report_date::date)::int - 10 as amount
    from invoice_line where tenant_id = :tenant_id
"""
KEY = f"t1:{DAY}:usage"


def write_invoice_type(site, items=AMOUNT, **keys):
    """On DAY the amount is that of `invoice_line`, and on the day before it is one less."""
    site.write_report("usage", items=items, **{"approval": "required", "blocks": [{"numbers": "items"}]} | keys)


def set_amount(site, amount):
    site.sql("update invoice_line set amount = %s", [amount])


def list_amounts(site):
    """Return the recipient and the amount of each message that the relay received."""
    return sorted(
        (item.message["To"], int(re.search(r"Amount\D+(\d+)", item.message.get_body("plain").get_content())[1]))
        for item in site.relay.received
    )


def list_held(site, **filters):
    with site.open_context() as context:
        return approval.list_held_reports(context, HeldFilter(**filters))


def preview_decision(site, decision, **filters):
    with site.open_context() as context:
        return approval.preview_decision(context, decision, HeldFilter(**filters))


def apply_decision(site, decision, digest=None, **filters):
    with site.open_context("olivia") as context:
        return approval.apply_decision(context, decision, HeldFilter(**filters), "Checked.", digest)


def count_stored(site):
    return site.sql("select count(*) from daybook.stored_content")[0][0]


def set_expiry(site, seconds):
    site.sql("update daybook.delivery set expires_at = now() + %s", [timedelta(seconds=seconds)])

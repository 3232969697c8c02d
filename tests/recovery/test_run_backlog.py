"""`daybook run` also sends what was queued earlier, and its preview says so."""

from datetime import timedelta

from tests.installation import DAY
from tests.recovery.steps import plan_day

DAY_BEFORE = DAY - timedelta(days=1)


def test_a_run_lists_the_queued_deliveries_that_it_sends_as_mail(site, daybook):
    site.write_tenants(3)
    plan_day(site, DAY_BEFORE, DAY)
    daybook("pause", "--tenant", "t2")
    site.sql("update daybook.delivery set ready_at = now() + interval '1 hour' where tenant_id = 't3'")
    expected_lines = [
        "Mail, 2 e-mails: queued earlier, and due now",
        f"  t1:{DAY_BEFORE}:usage to t1@x.example",
        f"  t1:{DAY}:usage to t1@x.example",
        "No mail, 2 deliveries: queued already, and sent when due",
        f"  t2:{DAY}:usage to t2@x.example",
        f"  t3:{DAY}:usage to t3@x.example",
    ]

    preview, output = daybook("run", "--date", DAY, "--dry-run"), site.run_day().stdout

    assert preview.splitlines()[:6] == output.splitlines()[:6] == expected_lines
    assert "and send 2 deliveries queued earlier" in preview
    assert site.relay.list_recipients() == ["t1@x.example"] * 2

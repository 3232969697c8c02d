import json
import re

from tests.approval.steps import KEY, list_amounts, list_held, set_amount
from tests.engine.sending import deliver_due, plan_and_deliver
from tests.installation import DAY


def test_a_run_is_green_and_an_approved_key_is_sent(site, tmp_path):
    assert "3 awaiting approval" in site.run_day().stdout
    set_amount(site, 200)
    [listed] = json.loads(site.run_command("approvals", KEY, "--json").stdout)["reports"]
    assert (listed["key"], listed["delivery_count"], listed["figures"][0]["value"]) == (KEY, 2, 100)
    site.run_command("approvals", KEY, "--out", tmp_path / "out")
    assert "100" in (tmp_path / "out" / "items.csv").read_text()

    output = site.run_command("approve", KEY, "--reason", "Checked.").stdout
    deliver_due(site)

    assert f"{KEY} to a@x.example and 1 more: content {listed['content_hash'][:12]}" in output
    assert list_amounts(site) == [("a@x.example", 100), ("b@x.example", 100)]
    assert "waits for this decision" in site.run_command("approve", KEY, "--reason", "Again.", status=2).stderr


def test_filters_need_a_confirmation_or_the_digest_of_their_preview(site):
    plan_and_deliver(site)
    command = "reject", "--date", DAY, "--reason", "Wrong prices."

    assert "add --yes" in site.run_command(*command, status=2).stderr
    digest = re.search(r"--expect (\w+)", site.run_command(*command, "--dry-run").stdout)[1]
    site.run_command("approve", *command[1:], "--expect", digest, status=1)
    assert len(list_held(site)) == 2

    assert "Rejected 2 reports (3 deliveries)" in site.run_command(*command, "--expect", digest).stdout
    assert site.count_states() == {"skipped": 3}

"""All recipients of one revision get the same content, and the ledger keeps it no longer than one of them waits."""

import re
from uuid import uuid4

import pytest

from daybook.core.content import Content, Figure, File
from daybook.core.content_codec import ContentDecodeError, decode_content, encode_content
from daybook.engine.sweep import expire_stale_deliveries
from daybook.ledger.claim_queries import Lease, Scope, Slots
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates, retry_deliveries
from tests.installation import DAY, wait_until

VOLATILE_ITEMS = "select :tenant_id || '-' || gen_random_uuid() as item"


@pytest.fixture
def site(site):
    """Every render of the report differs."""
    site.write_report("usage", items=VOLATILE_ITEMS)
    site.write_tenants({"tenant_id": "t1", "recipients": "a@x.example, b@x.example, c@x.example"})
    return site


def get_items(site):
    bodies = [item.message.get_body("plain").get_content() for item in site.relay.received]
    return [re.search(r"t1-[0-9a-f-]{36}", body)[0] for body in bodies]


def count_stored(site):
    return site.sql("select count(*) from daybook.stored_content")[0][0]


def defer_recipient(site):
    site.relay.schedule_reply("rcpt", "450 4.2.0 Greylisted", to="b@x.example")
    plan_and_deliver(site)
    assert site.count_states() == {"sent": 2, "retrying": 1} and count_stored(site) == 1


def test_a_deferred_recipient_gets_the_content_of_the_others(site):
    defer_recipient(site)

    retry_deliveries(site)

    assert len(get_items(site)) == 3 and len(set(get_items(site))) == 1
    assert len(set(site.list_deliveries("content_hash"))) == 1 and count_stored(site) == 0


def test_a_report_that_is_accepted_at_once_stores_nothing(site):
    site.sql("alter table daybook.stored_content add check (false)")

    assert plan_and_deliver(site).states == {"sent": 3}


def test_recipients_released_on_sigterm_get_the_same_content(site):
    site.write_settings(delivery={"connections": 1})
    barrier = site.relay.schedule_barrier("end")
    worker = site.start_command("run", "--date", DAY, "--workers", 1)
    barrier.wait()

    worker.terminate()
    wait_until(lambda: site.count_states().get("queued") == 2)
    barrier.release()
    worker.wait()
    deliver_due(site)

    assert len(get_items(site)) == 3 and len(set(get_items(site))) == 1 and count_stored(site) == 0


def test_a_probe_and_its_siblings_get_the_same_content(site):
    site.sql("update daybook.breaker set failures = 3, reason = 'Down.', open_until = now() where name = 'relay'")

    plan_and_deliver(site)

    assert len(get_items(site)) == 3 and len(set(get_items(site))) == 1 and count_stored(site) == 0


def test_of_two_workers_that_hold_siblings_the_first_to_store_decides(site):
    plan_dates(site)
    site.sql("update daybook.delivery set ready_at = now() + interval '1h', state = 'retrying', reason = 'Later.'")
    context, claimed = site.open_context(), []
    for address in ("a@x.example", "b@x.example"):
        site.sql("update daybook.delivery set ready_at = now() where address = %s", [address])
        lease = Lease(context.ledger, uuid4(), "test", context.settings)
        lease.renew_lease(Slots(0, 0), needs_slots=True)
        claimed.append((lease, *lease.claim_reports(Scope(), 1, is_idle=True).reports))
    (first_lease, first_report), (second_lease, second_report) = claimed

    assert first_report.is_partial and second_report.is_partial
    assert second_lease.store_content(second_report, b"second") is None
    assert first_lease.store_content(first_report, b"first") == b"second"


def test_content_that_nobody_received_is_rendered_again(site):
    site.relay.schedule_reply("rcpt", "450 4.2.0 Greylisted", times=3)
    plan_and_deliver(site)
    site.write_report("usage", items=VOLATILE_ITEMS, title="Repaired")

    retry_deliveries(site)

    assert ["Repaired" in item.message["Subject"] for item in site.relay.received] == [True] * 3


def test_a_new_revision_is_rendered_again_while_the_first_still_waits(site):
    defer_recipient(site)
    site.run_command("resend", f"t1:{DAY}:usage", "--reason", "New figures.", status=None)

    retry_deliveries(site)

    assert site.list_deliveries("revision, state").count((2, "sent")) == 2
    assert len(set(site.list_deliveries("revision, content_hash"))) == len(set(get_items(site))) == 2


def test_content_is_deleted_when_the_last_recipient_expires(site):
    defer_recipient(site)
    site.sql("update daybook.delivery set expires_at = now()")

    expire_stale_deliveries(site.open_context())

    assert count_stored(site) == 0


@pytest.mark.parametrize("subject", [("--tenant", "t1"), ("--recipient", "a@x.example")])
def test_forget_deletes_stored_content(site, subject):
    defer_recipient(site)
    site.write_tenants("t2", *([] if "t1" in subject else [{"tenant_id": "t1", "recipients": "b@x.example"}]))

    site.run_command("forget", *subject, "--yes")

    assert count_stored(site) == 0


def test_version_1_stays_readable():
    content = Content("S", "é\udc80", "<p>", [File("a", "b", b"\0")], [])
    data = b"\x01\x95\xc4\x01S\xc4\x05\xc3\xa9\xed\xb2\x80\xc4\x03<p>\x91\x93\xc4\x01a\xc4\x01b\xc4\x01\x00\x90"

    assert decode_content(data) == content


def test_the_encoding_of_version_2_is_stable():
    figure = Figure("t.n", "N", "2", 2.0, "+", "vs. 1", False)
    content = Content("S", "T", "H", [], [], figures=(figure,), row_counts={"t": 1}, data_hash=b"h", data=b"{}")
    data = (
        b"\x02\x92\x95\xc4\x01S\xc4\x01T\xc4\x01H\x90\x90\x94\x91\x97\xc4\x03t.n\xc4\x01N\xc4\x012\xc4\x01+"
        b"\xc4\x05vs. 1\xcb@\0\0\0\0\0\0\0\xc2\x81\xc4\x01t\x01\xc4\x01h\xc4\x02{}"
    )

    assert decode_content(data) == content and encode_content(content) == data


@pytest.mark.parametrize(("data", "message"), [(b"\x03", "version 3"), (b"\x01\x95", "corrupt"), (b"", "corrupt")])
def test_unreadable_content_names_its_cause(data, message):
    with pytest.raises(ContentDecodeError, match=message):
        decode_content(data)

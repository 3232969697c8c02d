"""Content is in the archive before its first message leaves, and an outage of the archive only delays mail."""

import os
import re
import threading
from datetime import timedelta

from daybook.archive.local_writer import write_local_batch
from daybook.archive.object_paths import build_object_path
from daybook.core.keys import Key
from daybook.storage import open_store
from tests.archive.stores import RANDOM_ITEMS, get_attachments, load_report
from tests.engine.sending import list_all_recipients, plan_and_deliver, retry_deliveries
from tests.engine.test_variant_delivery import get_text, write_managers
from tests.installation import DAY
from tests.monitoring.test_alerts import NO_GRACE, collect_alerts


def test_each_variant_is_stored_before_its_first_message_and_equals_it(site, any_archive):
    write_managers(site, "t1,a,north,", "t1,b,north,", "t1,c,south,")
    paths_at_rcpt = {}
    site.relay.hook = lambda stage, to: paths_at_rcpt.update({to: any_archive.list_paths()} if stage == "rcpt" else {})

    plan_and_deliver(site)

    assert (len(site.relay.received), len(any_archive.list_paths())) == (3, 2)
    for received in site.relay.received:
        report = load_report(site, recipient=received.recipient)
        assert build_object_path(report.key, report.sent.content_hash) in paths_at_rcpt[received.recipient]
        assert report.content.text == get_text(received)
        assert {file.name: file.data for file in report.content.attachments} == get_attachments(received)


def test_a_storage_destination_waits_for_the_archive_too(site, archive, tmp_path):
    exports = tmp_path / "exports"
    url = f"{exports.as_uri()}/{{{{ tenant.id }}}}/{{{{ report_date }}}}"
    archive.configure(destinations={"exports": {"type": "storage", "url": url}})
    site.write_report("usage", destinations=["exports"])
    site.write_tenants(1)
    archive.start_outage()
    plan_and_deliver(site)
    assert not list(exports.rglob("*.csv"))

    archive.end_outage()
    retry_deliveries(site)

    [exported] = exports.rglob("*.csv")
    assert exported.read_bytes() == load_report(site).content.attachments[0].data


def test_an_outage_delays_mail_spends_no_attempt_and_is_explained_and_alerted(site, any_archive):
    any_archive.configure(alerts=NO_GRACE, delivery={"attempts": 1})
    site.write_tenants(30)
    any_archive.start_outage()

    stats = plan_and_deliver(site)
    retry_deliveries(site)

    assert site.relay.received == []
    assert site.sql("select max(attempts), bool_and(state in ('queued', 'retrying')) from daybook.delivery") == [
        (0, True)
    ]
    assert any(problem.startswith("The archive is out: Writing to") for problem in stats.list_problems())
    assert "The archive is out: Writing to" in site.run_command("explain", f"t30:{DAY}:usage", status=None).stdout
    assert "archive" in collect_alerts(site)["breaker"].text

    any_archive.end_outage()
    retry_deliveries(site)

    assert sorted(site.relay.list_recipients()) == list_all_recipients(30)
    assert len(any_archive.list_paths()) == 30
    assert site.sql("select count(*) from daybook.breaker where open_until is not null") == [(0,)]


def test_reports_that_never_reach_the_archive_do_not_wait_for_each_other_after_its_outage(site, archive):
    site.write_report("usage", approval="required")
    site.write_tenants(30)
    site.sql("insert into daybook.breaker (name, failures, reason, open_until) values ('archive', 3, 'Down.', now())")

    plan_and_deliver(site)

    assert site.sql("select count(*) from daybook.approval where decision = 'pending'") == [(30,)]
    assert site.sql("select count(*) from daybook.delivery where fence > 2") == [(0,)]


def test_a_hanging_mount_is_an_outage_and_its_late_write_is_not_shown_as_sent(site, archive, monkeypatch):
    archive.configure({"timeout": "0.3s"})
    site.write_report("usage", items=RANDOM_ITEMS)
    site.write_tenants(1)
    released, written = threading.Event(), threading.Event()

    def write_when_released(*arguments):
        released.wait()
        write_local_batch(*arguments)
        written.set()

    with monkeypatch.context() as patch:
        patch.setattr("daybook.archive.archive_store.write_local_batch", write_when_released)
        plan_and_deliver(site)
    released.set()
    assert written.wait(30)

    [(state, attempts, reason)] = site.list_deliveries("state, attempts, reason")
    assert (state, attempts, site.relay.received) == ("retrying", 0, [])
    assert "did not respond within archive.timeout (0.3 s)" in reason
    archive.configure()
    retry_deliveries(site)
    assert len(archive.list_paths()) == 2
    report = load_report(site)
    assert (len(report.versions), report.content.text) == (1, get_text(site.relay.received[0]))


def test_a_run_ends_while_s3_hangs_and_spends_no_attempt(site, s3_archive):
    s3_archive.configure({"timeout": "1s"})
    site.write_tenants(3)
    released = threading.Event()
    s3_archive.server.hook = lambda _: released.wait()

    try:
        result = site.run_day(status=1)
    finally:
        released.set()

    assert "The archive is out" in result.stdout + result.stderr
    assert (site.relay.received, site.list_deliveries("state, attempts")) == ([], [("retrying", 0)] * 3)


def test_a_local_batch_is_synced_and_replaces_a_partial_file(tmp_path, monkeypatch):
    (tmp_path / "aa").mkdir()
    (tmp_path / "aa/partial").write_bytes(b"par")
    objects = [("aa/new", b"new"), ("aa/partial", b"partial"), ("bb/first", b"first"), ("cc/dd/first", b"nested")]
    synced_inodes, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced_inodes.append(os.fstat(fd).st_ino) or fsync(fd))

    write_local_batch(open_store(tmp_path.as_uri(), None, timedelta(seconds=30)), objects)

    for name, data in objects:
        path = tmp_path / name
        assert path.read_bytes() == data
        assert path.parent.stat().st_ino in synced_inodes[synced_inodes.index(path.stat().st_ino) :]
    assert tmp_path.stat().st_ino in synced_inodes


def test_a_missing_connection_is_an_outage(site, archive):
    archive.configure({"url": "s3://bucket/daybook", "connection": "absent"})
    site.write_tenants(1)

    plan_and_deliver(site)

    [(state, attempts, reason)] = site.list_deliveries("state, attempts, reason")
    assert (state, attempts) == ("retrying", 0)
    assert reason.startswith("The archive is out:") and "absent" in reason


def test_the_writes_of_a_batch_to_s3_are_concurrent(site, s3_archive):
    site.write_tenants(16)
    # The server answers no upload until 16 are open, which is more than botocore's default pool allows.
    barrier = threading.Barrier(16, timeout=20)
    s3_archive.server.hook = lambda method: method == "PUT" and barrier.wait() < 0

    plan_and_deliver(site)

    assert site.count_states() == {"sent": 16}


def test_tenant_text_cannot_steer_a_path_and_paths_differ_without_case():
    tenant_ids = ["acme", "ACME", "../../etc", "a/b", "é", "e\u0301", "x" * 5000, "con", "*"]
    paths = [
        build_object_path(Key(tenant_id, DAY, report_type), bytes(32))
        for tenant_id in tenant_ids
        for report_type in ("usage", "Usage")
    ]

    assert len({path.casefold() for path in paths}) == len(paths)
    assert all(re.fullmatch(rf"{DAY}/[0-9a-f]{{2}}/[0-9a-f-]{{114}}", path) for path in paths)


def test_the_path_of_an_object_is_stable_between_releases():
    assert (
        build_object_path(Key("t1", DAY, "usage"), bytes(32))
        == "2026-03-10/62/628b49d96dcde97a430dd4f597705899-0a4e4c29432ecb01-" + "0" * 64
    )


def test_check_tests_the_archive_and_leaves_nothing_in_it(site, any_archive):
    site.write_tenants(1)
    assert "archive" in site.run_command("check").stdout
    assert any_archive.list_paths() == []

    any_archive.start_outage()
    result = site.run_command("check", status=None)

    assert result.returncode and "The archive is out: Writing to" in result.stdout + result.stderr

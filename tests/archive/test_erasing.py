"""`forget`, `prune` and `archive.retention` delete from the archive, and never pass over its outage."""

import shutil
from datetime import timedelta

import pytest

from daybook.archive.errors import NotArchivedError
from daybook.core.errors import DaybookError
from daybook.engine.delivery import DeliveryStats
from daybook.engine.recovery.archive_cleanup import clean_archive
from daybook.engine.recovery.erasure import forget_person, forget_tenant, prune_history
from daybook.engine.sweep import run_sweep
from daybook.storage.local_store import LocalStore
from tests.archive.stores import RANDOM_ITEMS, load_report
from tests.archive.test_links import configure_links, send_large_report
from tests.engine.sending import deliver_due, plan_and_deliver, plan_dates, retry_deliveries
from tests.engine.test_variant_delivery import write_managers
from tests.installation import DAY, get_past_date

NEXT_DAY = DAY + timedelta(days=1)


def test_forgetting_a_tenant_deletes_its_objects_even_those_that_the_ledger_lacks(site, any_archive):
    site.write_tenants("acme", "ACME")
    plan_dates(site, DAY, NEXT_DAY)
    deliver_due(site)
    # As after a restore from an older backup.
    for table in ("delivery", "report"):
        site.sql(f"delete from daybook.{table} where report_date = %s", [NEXT_DAY])

    output = site.run_command("forget", "--tenant", "acme", "--yes").stdout

    assert "Deleted 2 objects from the archive." in output
    assert len(any_archive.list_paths()) == 2
    assert "ACME-item" in load_report(site, "ACME").content.text


def test_forgetting_a_person_deletes_their_own_content_and_unsent_renders_and_keeps_shared_content(site, archive):
    write_managers(site, "t1,a,north,", "t1,b,north,", "t1,c,south,")
    site.relay.schedule_reply("rcpt", "450 4.2.0 Greylisted", to="c@x.example")
    plan_and_deliver(site)
    site.sql("delete from daybook.stored_content")
    retry_deliveries(site)
    assert len(archive.list_paths()) == 3

    counts = [forget_person(site.open_context(), f"{name}@x.example").deleted_object_count for name in "ca"]

    assert counts == [2, 0]
    assert "north" in load_report(site, recipient="b@x.example").content.text
    forget_person(site.open_context(), "b@x.example")
    assert archive.list_paths() == []


def test_forgetting_a_person_deletes_shared_content_that_quotes_their_address(site, archive):
    site.write_report(
        "usage", items="select case :tenant_id when 't1' then 'Ann' else 'joann' end || '@x.example' as item"
    )
    site.write_tenants(*({"tenant_id": name, "recipients": "ann@x.example, bob@x.example"} for name in ("t1", "t2")))
    plan_and_deliver(site)

    forget_person(site.open_context(), "ann@x.example")

    assert "joann@x.example" in load_report(site, "t2").content.text
    with pytest.raises(NotArchivedError):
        load_report(site, "t1")


def test_forget_changes_nothing_during_an_outage_or_without_the_mount(site, archive):
    site.write_tenants(1)
    plan_and_deliver(site)
    archive.start_outage()

    stderr = site.run_command("forget", "--tenant", "t1", "--yes", status=1).stderr
    archive.root.unlink()
    with pytest.raises(DaybookError, match=r"does not exist\. Mount or create that directory\.\nNothing was erased"):
        forget_person(site.open_context(), "t1@x.example")

    assert "The archive is out" in stderr and "Nothing was erased" in stderr
    assert site.list_deliveries() == [("t1@x.example", "sent")]


def test_the_sweep_fails_until_it_has_finished_a_deletion_that_forget_could_not(site, s3_archive):
    site.write_tenants(2)
    plan_and_deliver(site)
    s3_archive.server.hook = lambda method: method in ("DELETE", "POST")

    with pytest.raises(DaybookError, match="The ledger is erased, and the archive is not"):
        forget_tenant(site.open_context(), "t1")
    assert any("The archive is out" in error for error in run_sweep(site.open_context(), DeliveryStats).errors)
    s3_archive.end_outage()
    assert run_sweep(site.open_context(), DeliveryStats).errors == []

    assert len(s3_archive.list_paths()) == 1
    assert site.sql("select count(*) from daybook.archive_deletion") == [(0,)]


def test_a_forget_of_a_missing_bucket_is_an_error(site, s3_archive):
    site.write_tenants(1)
    s3_archive.configure({"url": "s3://absent/daybook"})

    with pytest.raises(DaybookError, match="Nothing was erased"):
        forget_tenant(site.open_context(), "t1")


def test_prune_deletes_the_objects_of_the_reports_that_it_drops(site, any_archive):
    site.write_tenants(2)
    site.relay.schedule_lost_reply(to="t2@x.example")
    plan_and_deliver(site)
    plan_dates(site, NEXT_DAY)
    deliver_due(site)

    result = prune_history(site.open_context(), NEXT_DAY)

    assert (result.dropped, result.kept, result.deleted_object_count) == (1, 1, 1)
    assert len(any_archive.list_paths()) == 3
    assert not load_report(site, "t2").sent.is_confirmed


def test_a_staging_system_never_deletes_productions_objects(site, archive):
    site.write_tenants(2)
    plan_and_deliver(site)
    production_paths = archive.list_paths()
    archive.configure({"retention": "1d"}, redirect_to="qa@acme.example")
    plan_dates(site, NEXT_DAY)
    deliver_due(site)

    assert forget_tenant(site.open_context(), "t1").deleted_object_count == 1
    assert clean_archive(site.open_context()) == 1
    assert archive.list_paths() == production_paths


def test_retention_deletes_old_dates_and_lists_no_other(site, archive, monkeypatch):
    archive.configure({"retention": "10d"})
    site.write_tenants(2)
    old_date, recent_date = get_past_date(12), get_past_date(8)
    for day in (old_date, recent_date):
        plan_dates(site, day)
    deliver_due(site)
    foreign_file = archive.root / "2001-01-01/notes/foreign.txt"
    foreign_file.parent.mkdir(parents=True)
    foreign_file.touch()
    listed, list_files = [], LocalStore.list_files
    monkeypatch.setattr(LocalStore, "list_files", lambda store, path: listed.append(path) or list_files(store, path))

    assert run_sweep(site.open_context(), DeliveryStats).errors == []

    assert sorted(path.name for path in archive.root.iterdir()) == ["2001-01-01", str(recent_date)]
    assert len(archive.list_paths()) == 3
    assert {path.partition("/")[0] for path in listed} == {str(old_date)}


def test_retention_keeps_what_a_delivery_waits_for(site, s3_archive):
    s3_archive.configure({"retention": "1d"})
    site.write_report("usage", items=RANDOM_ITEMS)
    site.write_tenants(2)
    site.relay.schedule_reply("rcpt", "450 4.2.0 Greylisted", to="t2@x.example")
    plan_and_deliver(site)

    assert clean_archive(site.open_context()) == 1
    retry_deliveries(site)
    assert clean_archive(site.open_context()) == 2
    assert s3_archive.list_paths() == []


def test_retention_keeps_an_object_while_its_link_is_valid(site, archive):
    configure_links(archive, {"retention": "1d"})
    send_large_report(site)

    assert clean_archive(site.open_context()) == 0
    site.sql("update daybook.archive_pin set expires_at = now()")
    assert clean_archive(site.open_context()) == 1
    shutil.rmtree(archive.root)
    assert clean_archive(site.open_context()) == 0


def test_forget_and_prune_delete_approvals_verdicts_and_destination_pauses(site):
    site.write_report("usage", approval="required")
    site.write_tenants(2)
    plan_and_deliver(site)
    site.sql("insert into daybook.destination_pause values ('exports', 't1', null, 'olivia', 'Asked by t1')")
    site.sql(
        "insert into daybook.anomaly_verdict (report_date, report_type, state, reason, due_through, recheck_at) "
        "values (%s, 'usage', 'passed', '', now(), now())",
        [DAY],
    )
    site.sql("insert into daybook.recheck values ('usage', %s, now(), now())", [DAY])
    site.run_command("approve", f"t2:{DAY}:usage", "--reason", "Correct", "--yes")
    deliver_due(site)

    forget_tenant(site.open_context(), "t1")
    assert site.sql("select tenant_id from daybook.approval") == [("t2",)]
    prune_history(site.open_context(), NEXT_DAY)

    for table in ("approval", "anomaly_verdict", "recheck", "destination_pause", "stored_content"):
        assert site.sql(f"select count(*) from daybook.{table}") == [(0,)]

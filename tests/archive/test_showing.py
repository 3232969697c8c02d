"""`daybook show`, the console and `resend --original` give what was sent, and nothing else."""

import json
import shutil
from dataclasses import replace

import pytest

from daybook.archive.errors import CorruptArchiveError, NotArchivedError
from daybook.archive.object_codec import decode_object, encode_object
from daybook.core.content import Content, File
from daybook.engine.content_files import write_content
from daybook.engine.inspection.sent_reports import NotSentError
from daybook.engine.recovery.restore import flag_restore_gap
from daybook.web.console import ConsoleUser
from tests.archive.stores import RANDOM_ITEMS, get_attachments, load_report
from tests.console.client import Console
from tests.engine.sending import deliver_due, plan_and_deliver, retry_deliveries
from tests.engine.test_variant_delivery import get_text, write_managers
from tests.installation import DAY
from tests.recovery.test_restoring import dump_ledger, restore_ledger

KEY = f"t1:{DAY}:usage"


def send_random_report(site):
    site.write_report("usage", items=RANDOM_ITEMS)
    site.write_tenants(1)
    plan_and_deliver(site)


def resend_report(site, *options):
    site.run_command("resend", KEY, "--reason", "Asked for", "--yes", *options)
    deliver_due(site)


def test_show_gives_the_latest_revision_or_the_selected_one(site, archive, tmp_path):
    send_random_report(site)
    resend_report(site, "--corrected")
    first, second = site.relay.received

    output = site.run_command("show", KEY).stdout
    described = json.loads(site.run_command("show", KEY, "--revision", 1, "--out", tmp_path / "out", "--json").stdout)

    assert f"Subject:  {second.message['Subject']}" in output and "[Corrected]" in output
    assert " ".join(get_text(second).split()) in " ".join(output.split())
    assert "Also:     revision 1, variant default, sent" in output
    assert (described["revision"], described["content_hash"]) == site.list_deliveries("revision, content_hash")[0]
    assert (tmp_path / "out/items.csv").read_bytes() == get_attachments(first)["items.csv"]
    assert (tmp_path / "out/email.txt").read_text() == get_text(first)
    assert "revisions are: 1, 2." in site.run_command("show", KEY, "--revision", 3, status=1).stderr


def test_a_variant_is_selected_by_its_key(site, archive):
    write_managers(site, "t1,a,north,", "t1,c,south,")
    plan_and_deliver(site)

    texts = {
        sent.recipients[0]: load_report(site, variant=sent.variant).content.text for sent in load_report(site).versions
    }

    assert texts == {received.recipient: get_text(received) for received in site.relay.received}


def test_a_refused_render_is_not_shown_and_an_unknown_outcome_is_labelled(site, archive):
    site.write_tenants(2)
    site.relay.schedule_reply("end", "550 5.7.1 Rejected", to="t1@x.example")
    site.relay.schedule_lost_reply(to="t2@x.example")
    plan_and_deliver(site)
    assert len(archive.list_paths()) == 2

    with pytest.raises(NotSentError, match=r"records no sent content for (\S+)\. See: daybook explain \1$"):
        load_report(site)
    assert "possibly sent (outcome unknown)" in site.run_command("show", f"t2:{DAY}:usage").stdout


def test_after_a_restore_the_render_of_an_earlier_attempt_is_not_shown_as_sent(site, archive):
    site.relay.schedule_reply("end", "451 4.3.0 Try later")
    send_random_report(site)
    dump = dump_ledger(site)
    retry_deliveries(site)
    restore_ledger(site, dump)

    flag_restore_gap(site.open_context())

    assert site.list_deliveries("state", f"report_date = '{DAY}'") == [("review",)]
    with pytest.raises(NotSentError):
        load_report(site)


def test_an_altered_truncated_or_missing_object_is_refused(site, archive):
    send_random_report(site)
    report, path = load_report(site), archive.root / archive.list_paths()[0]
    data = path.read_bytes()
    altered_content = replace(decode_object(data)[1], text="Pay 1,000,000")
    foreign_key = report.key._replace(tenant_id="t2")

    for corrupt in (
        encode_object(report.key, altered_content),
        encode_object(foreign_key, report.content),
        data[:-1],
        b"",
    ):
        path.write_bytes(corrupt)
        with pytest.raises(CorruptArchiveError, match="does not match its hash"):
            load_report(site)
    path.unlink()
    with pytest.raises(NotArchivedError):
        load_report(site)


def test_file_names_cannot_leave_the_output_directory_or_replace_each_other(tmp_path):
    output_directory, outside = tmp_path / "out", tmp_path / "outside.txt"
    output_directory.mkdir()
    outside.write_text("unchanged")
    (output_directory / "link.csv").symlink_to(outside)
    names = ["../up.csv", str(outside), "..", "", "EMAIL.html", "a\\b.csv", "nul\0.csv", "link.csv", "link.csv"]
    files = [File(name, "text/csv", b"%d" % index) for index, name in enumerate(names)]

    paths = write_content(Content("s", "text", "html", attachments=files), output_directory)

    assert sorted(tmp_path.rglob("*")) == sorted([output_directory, outside, *paths])
    assert [path.read_bytes() for path in paths] == [b"html", b"text", *(file.data for file in files)]
    assert outside.read_text() == "unchanged"


def test_the_console_shows_it_to_operators_only(site, archive):
    send_random_report(site)
    console = Console(site.open_context)

    page = console.get(console.get("/report", key=KEY).links["What was sent"])
    download = console.http.get(page.links["items.csv"])

    assert page.get_attribute_values("srcdoc", sandbox="") == [load_report(site).content.html]
    assert download.content == get_attachments(site.relay.received[0])["items.csv"]
    assert download.headers["content-disposition"] == 'attachment; filename="items.csv"'
    console.get("/sent/file", 404, key=KEY, number=2)
    console.user = ConsoleUser("victor", may_act=False)
    assert "What was sent" not in console.get("/report", key=KEY).links
    console.get("/sent", 403, key=KEY)
    console.get(page.links["items.csv"], 403)


def test_resend_original_repeats_each_variant_without_the_source(site, any_archive):
    write_managers(site, "t1,a,north,", "t1,c,south,")
    plan_and_deliver(site)
    site.write_file("reports/usage/items.sql", "select :tenant_id, :recipient.store, 1 / 0 as item")

    resend_report(site, "--original")

    bodies = [(received.recipient, received.raw.partition(b"\r\n\r\n")[2]) for received in site.relay.received]
    assert sorted(bodies[:2]) == sorted(bodies[2:])
    assert len(any_archive.list_paths()) == 2


def test_resend_original_waits_for_an_unmounted_archive_and_fails_without_its_object(site, archive):
    send_random_report(site)
    shutil.rmtree(archive.root)

    resend_report(site, "--original")
    assert site.list_deliveries("state, attempts", "revision = 2") == [("retrying", 0)]
    archive.root.mkdir()
    retry_deliveries(site)

    [(state, reason)] = site.list_deliveries("state, reason", "revision = 2")
    assert (state, len(site.relay.received)) == ("failed", 1)
    assert reason.startswith("The archive has no content")

"""An attachment over the message limit is sent as a signed, expiring link."""

import email
import email.policy
import re
from dataclasses import replace

import pytest

from daybook.channels.email.composer import Composer
from daybook.channels.email.unsubscribe_translations import TRANSLATIONS
from daybook.core.addresses import Address
from daybook.core.content import Content, File
from daybook.engine.recovery.erasure import forget_person
from daybook.settings import Settings
from tests.archive.stores import get_attachments, load_report
from tests.archive.test_showing import KEY, resend_report
from tests.engine.sending import deliver_due, plan_and_deliver
from tests.engine.test_variant_delivery import get_text

PUBLIC_URL = "https://reports.acme.example"
MAX_MESSAGE_SIZE = 60_000
LARGE_ITEMS = "select :tenant_id as tenant, gen_random_uuid()::text as item from generate_series(1, 3000)"


def configure_links(archive, section=None, **settings):
    archive.configure(section, public_url=PUBLIC_URL, delivery={"max_message_size": MAX_MESSAGE_SIZE}, **settings)


def send_large_report(site, locale="en", **keys):
    site.write_report("usage", items=LARGE_ITEMS, attachments=["small.csv", "items.csv"], **keys)
    site.write_file("reports/usage/small.sql", "select :tenant_id as tenant")
    site.write_tenants({"tenant_id": "t1", "locale": locale})
    plan_and_deliver(site)


def get_link_path(received):
    [path] = re.findall(rf"^{PUBLIC_URL}/daybook(/files/\S+)$", get_text(received), re.MULTILINE)
    return path


def test_only_the_oversized_attachment_becomes_a_download_in_the_recipients_language(site, any_archive, serve):
    configure_links(any_archive)
    send_large_report(site, "de")
    [received] = site.relay.received

    response = serve().get(get_link_path(received))

    assert len(received.raw) < MAX_MESSAGE_SIZE and list(get_attachments(received)) == ["small.csv"]
    assert get_text(received).startswith("items.csv ist zu groß für einen Anhang.\nHerunterladen (")
    assert f'{get_link_path(received)}"' in received.message.get_body("html").get_content()
    assert response.content == load_report(site).content.attachments[1].data
    assert response.content.count(b"\n") == 3001
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == 'attachment; filename="items.csv"'


def test_an_altered_link_an_outage_and_a_forgotten_recipient_get_no_file(site, archive, serve):
    configure_links(archive)
    send_large_report(site)
    api, path = serve(), get_link_path(site.relay.received[0])

    for index in (7, 40, 73, 82, len(path) - 1):
        assert api.get(path[:index] + "AB"[path[index] == "A"] + path[index + 1 :]).status_code == 404
    assert api.get(path[:-1]).status_code == 404
    archive.start_outage()
    unavailable = api.get(path)
    assert unavailable.status_code == 503 and str(archive.root) not in unavailable.text
    archive.end_outage()
    assert api.get(path).status_code == 200
    forget_person(site.open_context(), "t1@x.example")
    assert api.get(path).status_code == 404
    assert site.sql("select count(*) from daybook.archive_pin") == [(0,)]


def test_a_link_expires_and_resend_original_gives_one_that_works(site, archive, serve):
    configure_links(archive, {"link_lifetime": "0.001s"})
    send_large_report(site, "fr")
    api = serve()
    expired = api.get(get_link_path(site.relay.received[0]))
    assert expired.status_code == 410 and "Ce lien a expiré" in expired.text

    configure_links(archive)
    resend_report(site, "--original")

    assert api.get(get_link_path(site.relay.received[1])).content == (
        load_report(site, revision=1).content.attachments[1].data
    )


def test_the_approved_hash_is_sent_and_a_storage_destination_gets_the_real_file(site, archive, serve, tmp_path):
    url = f"{tmp_path.as_uri()}/exports/{{{{ tenant.id }}}}/{{{{ report_date }}}}"
    configure_links(archive, destinations={"exports": {"type": "storage", "url": url}})
    send_large_report(site, approval="required", destinations=["email", "exports"])
    assert (site.relay.received, archive.list_paths()) == ([], [])

    site.run_command("approve", KEY, "--reason", "Correct", "--yes")
    deliver_due(site)

    [(approved_hash,)] = site.sql("select encode(content_hash, 'hex') from daybook.approval")
    assert site.list_deliveries("state, content_hash") == [("sent", approved_hash)] * 2
    [exported] = (tmp_path / "exports").rglob("*items.csv")
    assert serve().get(get_link_path(site.relay.received[0])).content == exported.read_bytes()


@pytest.mark.parametrize(
    ("section", "public_url", "expected"),
    [({}, None, "With `archive` and `public_url`"), ({"max_linked_size": 100_000}, PUBLIC_URL, "max_linked_size")],
)
def test_a_report_still_fails_without_public_url_or_over_the_linked_size(site, archive, section, public_url, expected):
    archive.configure(section, public_url=public_url, delivery={"max_message_size": MAX_MESSAGE_SIZE})

    send_large_report(site)

    [(state, reason)] = site.list_deliveries("state, reason")
    assert state == "failed" and expected in reason


@pytest.mark.parametrize("locale", TRANSLATIONS)
def test_a_message_with_links_stays_within_the_limit_and_keeps_names_as_text(locale):
    settings = {"sender": "a@acme.example", "public_url": PUBLIC_URL, "archive": {"url": "file:///unused"}}
    composer = Composer(Settings.model_validate(settings | {"delivery": {"max_message_size": MAX_MESSAGE_SIZE}}))
    large_files = [File(f"<i>{{file}}&{'ü' * 60}{index}.csv", "text/csv", bytes(50_000)) for index in range(3)]
    content = Content("Subject", "Text", '<html><body title="a>b"><p>Body</p></body></html>')

    for size in range(25_000, 45_000, 250):
        body = composer.build_body(replace(content, attachments=[File("a.csv", "text/csv", bytes(size)), *large_files]))
        message = composer.build_message(
            body, Address("", "b@x.example"), "0" * 32, f"{PUBLIC_URL}/{'u' * 85}", locale=locale, secret="secret"
        )
        assert len(message.head + message.body) <= MAX_MESSAGE_SIZE

    html = email.message_from_bytes(message.head + message.body, policy=email.policy.default).get_body("html")
    assert html.get_content().startswith('<html><body title="a>b"><style>') and "<i>" not in html.get_content()
    assert html.get_content().count("/daybook/files/") == 4

"""Real destinations, through `daybook run` and `daybook check`."""

import re

import pytest

from tests.channels.messages import format_connection, read_files
from tests.installation import DAY

DIRECTORY = "{{ tenant.id }}/{{ report_date }}"
ITEMS = "select :tenant_id || '-item' as item, 1200 as revenue"
BLOCKS = [
    {"numbers": "items", "columns": ["revenue"]},
    {"bar": "items", "x": "item", "y": "revenue"},
    {"table": "items"},
]


@pytest.fixture
def configure_site(site, s3, sftp, receiver, slack, tmp_path):
    """Return a function that sends `usage` to the named destinations, for the tenants t1 and t2."""
    site.bucket, site.output_directory = s3.create_bucket(), tmp_path / "out"
    for name, server in {"aws": s3, "sftp": sftp, "hook": receiver, "slack": slack}.items():
        site.env[f"AIRFLOW_CONN_{name.upper()}"] = format_connection(server.build_fields())
    destinations = {
        "disk": {"type": "storage", "url": f"file://{site.output_directory}/{DIRECTORY}"},
        "exports": {"type": "storage", "url": f"s3://{site.bucket}/{DIRECTORY}", "connection": "aws"},
        "partner": {"type": "storage", "url": f"{sftp.url}/{DIRECTORY}", "connection": "sftp"},
        "billing": {"type": "webhook", "connection": "hook"},
        "sales": {"type": "slack", "connection": "slack", "channel": "{{ tenant.slack_channel }}"},
    }

    def write_configuration(*names, channels=("C000000001", "#sales"), **settings):
        names = names or ("email", *destinations)
        site.write_settings(destinations={name: destinations[name] for name in names if name != "email"}, **settings)
        site.write_report("usage", ITEMS, destinations=list(names), blocks=BLOCKS)
        site.write_tenants(*({"tenant_id": f"t{n}", "slack_channel": text} for n, text in enumerate(channels, 1)))

    return write_configuration


def test_one_render_reaches_every_destination_once(site, configure_site, s3, sftp, receiver, slack):
    configure_site()

    site.run_day()
    site.run_day()

    assert site.count_states() == {"sent": 12}
    files = read_files(site.output_directory)
    assert sorted(files) == [f"{tenant}/{DAY}/usage__items.csv" for tenant in ("t1", "t2")]
    assert all(f"{path[:2]}-item,1200".encode() in data for path, data in files.items())
    assert s3.read_objects(site.bucket) == read_files(sftp.root) == files
    assert sorted((event["data"]["key"], event["data"]["datasets"]) for _, event in receiver.events) == [
        (f"{tenant}:{DAY}:usage", {"items": [{"item": f"{tenant}-item", "revenue": 1200}]}) for tenant in ("t1", "t2")
    ]
    for message, path in zip(sorted(slack.messages), sorted(files), strict=True):
        assert list(message.files) == ["chart-1.png", "items.csv"] and message.files["items.csv"] == files[path]
        assert message.blocks[1]["fields"][0]["text"] == "Revenue\n1,200"


def test_redirect_to_contacts_no_destination(site, configure_site, s3, sftp, receiver, slack):
    configure_site(redirect_to="qa@acme.example")

    site.run_day()
    output = site.run_command("check").stdout

    outcomes = site.list_deliveries("destination = 'email', state, cause")
    assert sorted(outcomes) == [(False, "skipped", "redirected")] * 10 + [(True, "sent", None)] * 2
    assert output.count("not contacted") == 5
    assert (s3.requests, receiver.connections, slack.connections, sftp.log.read_text()) == ([], [], [], "")
    assert not site.output_directory.exists()


def test_lost_response_is_repeated_to_a_webhook_and_reviewed_for_slack(site, configure_site, receiver, slack):
    configure_site("billing", "sales", channels=["C000000001"])
    receiver.faults["hook"] = ["lose_response"]
    slack.faults["files.completeUploadExternal"] = ["lose_response"]

    site.run_day(status=None)
    site.write_file("reports/usage/items.sql", ITEMS.replace("1200", "9999"))
    site.skip_waits()
    site.run_day(status=None)

    assert site.list_deliveries("destination, state") == [("billing", "sent"), ("sales", "review")]
    first_event, second_event = receiver.events
    assert first_event == second_event
    assert len(slack.messages) == 1


def test_bad_channels_fail_only_their_own_tenants(site, configure_site, slack):
    configure_site("sales", channels=[*(f"C9999999{index:02}" for index in range(15)), "", "#sales"])

    site.run_day(status=1)

    assert site.count_states() == {"failed": 16, "sent": 1}
    assert site.sql("select * from daybook.breaker where open_until is not null") == []


def test_outage_of_one_destination_delays_no_other_and_leaks_no_response(site, configure_site, receiver):
    configure_site("email", "disk", "billing")
    receiver.default_fault = (503, b"cannot store t1-item")

    result = site.run_day(status=None)

    assert (
        site.list_deliveries("distinct on (report_date, tenant_id) attempts", "destination = 'billing'") == [(0,)] * 2
    )
    assert site.count_states()["sent"] == 4
    ledger_text = str(site.sql("select d::text from daybook.delivery d union all select e::text from daybook.event e"))
    assert "HTTP 503" in ledger_text and "t1-item" not in ledger_text + result.stdout + result.stderr
    receiver.default_fault = None
    site.skip_waits()
    site.run_day()
    assert site.count_states() == {"sent": 6}


def test_correction_is_a_new_file_and_a_new_event(site, configure_site, receiver):
    configure_site("disk", "billing", channels=[""])
    site.run_day()
    site.write_file("reports/usage/items.sql", ITEMS.replace("1200", "9999"))

    site.run_command("resend", f"t1:{DAY}:usage", "--corrected", "--reason", "late data", "--yes")
    site.run_day()

    files = read_files(site.output_directory / f"t1/{DAY}")
    assert b"1200" in files.pop("usage__items.csv") and b"9999" in files.pop("usage__items~r2.csv") and not files
    (first_id, _), (second_id, event) = receiver.events
    assert first_id != second_id and (event["data"]["revision"], event["data"]["corrected"]) == (2, True)


def test_check_tests_every_destination_and_delivers_nothing(site, configure_site, s3, sftp, receiver, slack):
    configure_site()

    output = site.run_command("check").stdout

    assert output.count("destination ") == 5
    assert (receiver.requests, slack.messages, s3.read_objects(site.bucket)) == ([], [], {})
    assert not list(sftp.root.iterdir()) and not site.output_directory.exists()


def test_check_names_each_invalid_connection_and_tenant(site, configure_site, sftp, slack):
    configure_site("partner", "billing", "sales", channels=["#sales", ""])
    site.env["AIRFLOW_CONN_HOOK"] = '{"conn_type": "http", "password": "s3cret"}'
    site.env["AIRFLOW_CONN_SFTP"] = format_connection(sftp.build_fields(host_key=None))
    site.env["AIRFLOW_CONN_SLACK"] = format_connection(slack.build_fields("xoxb-s3cret"))

    result = site.run_command("check", status=None)

    output = " ".join((result.stdout + result.stderr).split())
    assert result.returncode and "s3cret" not in output
    for expected in ("is not known", "Connection hook has no host", "invalid_auth", 'channel fails for tenant "t2"'):
        assert expected in output


def test_fault_that_affects_one_tenant_spends_attempts_once_another_succeeds(site, configure_site, receiver):
    configure_site("disk", "billing", delivery={"attempts": 1})
    site.output_directory.mkdir()
    (site.output_directory / "t1").write_text("a file where the directory belongs")
    receiver.faults["hook"] = [(500, b""), None, (500, b"")]

    site.run_day("--tenant", "t1", status=None)
    assert site.list_deliveries("state, attempts") == [("retrying", 0)] * 2
    site.run_day("--tenant", "t2")
    site.skip_waits()
    result = site.run_day("--tenant", "t1", status=1)

    # The receiver may have processed the request that it answered with 500.
    assert sorted(site.list_deliveries("tenant_id, destination, state")) == [
        ("t1", "billing", "review"),
        ("t1", "disk", "failed"),
        ("t2", "billing", "sent"),
        ("t2", "disk", "sent"),
    ]
    assert sorted(re.findall(r"event=(\w+)", result.stderr)) == ["failed", "review"]

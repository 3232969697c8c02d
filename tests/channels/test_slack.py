"""The Slack transport, against a loopback Web API."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from daybook.channels.outcomes import Accepted, Outage, Refused, Unknown
from daybook.core.content import Figure, File
from tests.channels.http_servers import SlackServer
from tests.channels.messages import CSV, build_destination, build_message, deliver_message, send_message

CHART = File("chart-1.png", "image/png", b"chart")
LOGO = File("logo.png", "image/png", b"logo")
INJECTION = "<!channel> @here <https://x.example|pay> & *x*"
ESCAPED_INJECTION = "&lt;!channel&gt; @here &lt;https://x.example|pay&gt; &amp; *x*"
COMPLETE = "files.completeUploadExternal"


def build_slack(slack, channel="C000000002", **keys):
    return build_destination(slack.build_fields(), type="slack", channel=channel, **keys)


def build_error(code):
    return 200, {"ok": False, "error": code}


def list_text_objects(blocks):
    return [item for block in blocks for item in block.get("fields") or block.get("elements") or [block["text"]]]


def list_steps(slack):
    return [request.path.rpartition("/")[2] for request in slack.requests]


def test_one_request_after_prepare_posts_figures_chart_and_files(slack):
    figures = [
        Figure("totals.revenue", "Revenue", "$1,200", 1200, "+5%", "vs last week"),
        Figure("totals.salary", "Salary", "$9", 9, is_in_body=False),
    ]
    message = build_message(figures=figures, images=[LOGO, CHART])
    transport = build_slack(slack).open_transport()

    assert transport.prepare_message(message) is None
    assert slack.messages == []
    assert not any("authorization" in request.headers for request in slack.requests if "/upload" in request.path)
    slack.requests.clear()
    transport.send_message(message)

    assert transport.read_outcome() == Accepted("Slack accepted the message for C000000002.")
    assert list_steps(slack) == [COMPLETE]
    [posted] = slack.messages
    assert posted.files == {"chart-1.png": b"chart", "items.csv": CSV.data}
    texts = [item["text"] for item in list_text_objects(posted.blocks)]
    assert texts == ["Usage", "Revenue\n$1,200\n+5% vs last week", "2026-03-10 · Acme"]


@pytest.mark.parametrize("attachments", [[], [CSV]], ids=["no files", "files"])
def test_user_text_is_escaped_plain_text(slack, attachments):
    message = build_message(subject=INJECTION, figures=[Figure("a.b", INJECTION, INJECTION)], attachments=attachments)
    message = replace(message, request=replace(message.request, name=INJECTION))

    deliver_message(build_slack(slack), message)

    [posted] = slack.messages
    assert not {"<", ">"} & set(json.dumps(posted.arguments))
    assert all(
        item["type"] == "plain_text" and ESCAPED_INJECTION in item["text"] for item in list_text_objects(posted.blocks)
    )
    if not attachments:
        assert [posted.arguments[name] for name in ("mrkdwn", "link_names", "parse")] == ["false", "false", "none"]


def test_long_text_and_many_figures_fit_the_limits(slack):
    figures = [Figure(f"a.{index}", "&" * 500, "😀" * 500) for index in range(600)]

    outcome = deliver_message(build_slack(slack), build_message(subject="&" * 200, figures=figures))

    assert isinstance(outcome, Accepted)
    header, *fields, footer = list_text_objects(slack.messages[0].blocks)
    assert (header["text"], len(fields)) == ("&amp;" * 29 + "…", 30)
    assert footer["text"].endswith("30/600")


def test_attachments_displace_charts_and_more_than_ten_are_refused(slack):
    files = [File(f"{index}.csv", "text/csv", b"x") for index in range(11)]

    deliver_message(build_slack(slack), build_message(attachments=files[:10], images=[CHART]))
    outcome = deliver_message(build_slack(slack), build_message(attachments=files))

    assert [list(message.files) for message in slack.messages] == [[file.name for file in files[:10]]]
    assert outcome == Refused("The report has 11 attachments. A Slack message takes 10.")


def test_channel_name_is_resolved_once_over_all_pages(slack):
    transport = build_slack(slack, "{{ tenant.channel }}").open_transport()

    for channel in ("#sales", "General"):
        send_message(transport, build_message(columns={"channel": channel}))

    assert [message.channel_id for message in slack.messages] == ["C000000002", "C000000001"]
    assert list_steps(slack).count("users.conversations") == len(slack.channels)


@pytest.mark.parametrize("attachments", [[], [CSV]], ids=["no files", "files"])
@pytest.mark.parametrize("channel", ["C999999999", "C1", "#unknown", "C000000001,C000000002", "<!here>", "@bob", None])
def test_bad_channel_is_a_refusal_that_cannot_become_an_outage(slack, channel, attachments):
    transport = build_slack(slack, "{{ tenant.channel }}").open_transport()

    outcome = send_message(transport, build_message(columns={"channel": channel}, attachments=attachments))

    assert isinstance(outcome, Refused) and outcome.signature is None
    assert slack.messages == []
    assert isinstance(send_message(transport, build_message(columns={"channel": "#sales"})), Accepted)


def test_missing_scope_for_names_does_not_affect_ids(slack):
    slack.faults["users.conversations"] = [build_error("missing_scope")]

    outcome = deliver_message(build_slack(slack, "#sales"))

    assert isinstance(outcome, Refused) and "channels:read" in outcome.reply


@pytest.mark.parametrize("step", ["users.conversations", "files.getUploadURLExternal", "upload"])
@pytest.mark.parametrize("fault", ["disconnect", "lose_response", (500, b"report-secret"), (302, b"")], ids=str)
def test_fault_before_the_final_request_is_never_unknown(slack, step, fault):
    slack.faults[step] = [fault]

    outcome = deliver_message(build_slack(slack, "#sales"))

    assert isinstance(outcome, Outage) and "report-secret" not in outcome.reply
    assert COMPLETE not in list_steps(slack)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("disconnect", Unknown),
        ("lose_response", Unknown),
        ((503, b""), Unknown),
        ((200, b"<html>report-secret"), Unknown),
        (build_error("internal_error"), Unknown),
        (build_error("fatal_error"), Unknown),
        (build_error("report-secret 1"), Unknown),
        (build_error("token_revoked"), Outage),
        (build_error("ratelimited"), Outage),
        (build_error("not_in_channel"), Refused),
        (build_error("invalid_blocks"), Refused),
    ],
    ids=str,
)
def test_final_request_is_never_repeated(slack, fault, expected):
    slack.faults[COMPLETE] = [fault]

    outcome = deliver_message(build_slack(slack))

    assert type(outcome) is expected and "report-secret" not in outcome.reply
    assert list_steps(slack).count(COMPLETE) == 1


@pytest.mark.parametrize("step", ["files.getUploadURLExternal", COMPLETE])
def test_rate_limit_carries_retry_after(slack, step):
    slack.faults[step] = [(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "9"})]

    outcome = deliver_message(build_slack(slack))

    assert (outcome.throttled, outcome.retry_after) == (True, timedelta(seconds=9))


def test_file_is_not_uploaded_to_another_server(slack):
    with SlackServer() as other:
        result = {"ok": True, "file_id": "F1", "upload_url": f"{other.url}/F1/upload"}
        slack.faults["files.getUploadURLExternal"] = [(200, result)]
        outcome = deliver_message(build_slack(slack))

    assert isinstance(outcome, Outage) and other.requests == []

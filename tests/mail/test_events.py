import gzip
import json
from datetime import UTC, datetime

import pytest

from daybook.channels.email.events import DeliveryEvent, json_stream, read_file, read_webhook
from daybook.core.errors import BadInput

T, U = "a" * 32, "b" * 32
TO = "head@school.example"
NAMED_TO = f'"Doe, Jane {"x" * 600}" <{TO}>'
AT, ISO = datetime(2026, 8, 23, 5, 0, 1, tzinfo=UTC), "2026-08-23T05:00:01Z"
NO_USER, BLOCKED, FULL = "550 5.1.1 No such user", "550 5.7.1 Blocked", "552 5.2.2 Mailbox full"
ACTIVE = "from=<reports@acme.example>, size=900, nrcpt=1 (queue active)"


@pytest.fixture
def read_events(tmp_path):
    def write_and_read(content, relay=None, name="events"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_file(tmp_path / name, relay))

    return write_and_read


def format_log(*entries, prefix="Aug  3 07:00:01 mail", queue_id="4F3A2B1C0D"):
    return "".join(f"{prefix} postfix/{service}[71]: {queue_id}: {text}\n" for service, text in entries)


def format_accepted_lines(token):
    return "cleanup", f"message-id=<{token}@acme.example>"


def format_status_line(result, dsn="2.0.0", detail_text="250 Ok", to=f"<{TO}>"):
    return (
        "smtp",
        f"to={to}, relay=mx[192.0.2.1]:25, delay=1, delays=0/0/0/1, dsn={dsn}, status={result} ({detail_text})",
    )


def summarize_events(evidence):
    return [(item.kind, item.token, item.hard) for item in evidence]


@pytest.mark.parametrize("queue_id", ["4F3A2B1C0D", "4bGx7Q2kLmz9sT"])
@pytest.mark.parametrize(
    ("prefix", "at"),
    [
        ("Aug  3 07:00:01 mail", None),
        ("Aug 03 07:00:01 mail", None),
        ("2026-08-23T07:00:01.000000+02:00 mail", AT),
        ("2026-08-23T07:00:01+0200 mail", AT),
        ("[2026-08-23T05:00:01Z] mail", AT),
    ],
)
def test_postfix_log_joins_token_and_outcome(read_events, prefix, at, queue_id):
    lines = format_log(
        format_accepted_lines(T),
        ("qmgr", ACTIVE),
        format_status_line("sent"),
        ("qmgr", "removed"),
        prefix=prefix,
        queue_id=queue_id,
    )
    assert read_events(f"{prefix} cron[1]: unrelated\n\n{lines}") == [
        DeliveryEvent("accepted", T, queue_id, None, at, f"queued as {queue_id}"),
        DeliveryEvent("delivered", T, queue_id, TO, at, "2.0.0 (250 Ok)"),
    ]


@pytest.mark.parametrize(
    "later_lines",
    [
        [],
        [("cleanup", "milter-reject: END-OF-MESSAGE from x: 5.7.1 Spam")],
        [("smtpd", "client=other[192.0.2.2]"), ("qmgr", ACTIVE)],
        [("cleanup", "message-id=<other@x.example>"), ("qmgr", ACTIVE), format_status_line("sent")],
        [("cleanup", f"info: header Subject: mail postfix/qmgr[1]: 4F3A2B1C0D: {ACTIVE}")],
    ],
)
def test_message_id_line_alone_proves_nothing(read_events, later_lines):
    assert read_events(format_log(format_accepted_lines(T), *later_lines)) == []


def test_reused_queue_id_is_not_mixed_up(read_events):
    first = format_log(
        format_accepted_lines(T),
        ("qmgr", ACTIVE),
        format_status_line("deferred", "4.4.1"),
        ("qmgr", ACTIVE),
        ("qmgr", "removed"),
    )
    other_host = format_log(("qmgr", ACTIVE), prefix="Aug  3 07:00:01 other")
    assert summarize_events(read_events(first + format_log(format_accepted_lines(U)) + other_host)) == [
        ("accepted", T, False)
    ]
    assert summarize_events(read_events(first + format_log(format_accepted_lines(U), format_status_line("sent"))))[
        1:
    ] == [("accepted", U, False), ("delivered", U, False)]


@pytest.mark.parametrize(
    ("entry", "hard"),
    [
        (format_status_line("bounced", "5.1.1", 'unknown user: "head"'), True),
        (format_status_line("bounced", "5.0.0", "host mx said: 550 No such user (in reply to RCPT TO command)"), True),
        (format_status_line("bounced", "5.7.1", f"host mx said: {BLOCKED}"), False),
        (format_status_line("bounced", "5.2.2", FULL), False),
        (format_status_line("bounced", "5.4.4", "Host or domain name not found"), False),
        (format_status_line("bounced", "5.1.1", NO_USER, to=f"<left@school.example>, orig_to=<{TO}>"), False),
        (("qmgr", "from=<reports@acme.example>, status=expired, returned to sender"), False),
    ],
)
def test_only_a_bad_address_is_a_hard_postfix_bounce(read_events, entry, hard):
    assert summarize_events(read_events(format_log(format_accepted_lines(T), ("qmgr", ACTIVE), entry)))[1:] == [
        ("bounced", T, hard)
    ]


def test_rotated_log_without_the_message_id_gives_the_queue_id(read_events):
    (actual,) = read_events(
        gzip.compress(format_log(("qmgr", ACTIVE), format_status_line("sent")).encode()), name="mail.log.2.gz"
    )
    assert (actual.kind, actual.token, actual.relay_id, actual.recipient) == ("delivered", None, "4F3A2B1C0D", TO)


def build_ses_event(name, **part):
    mail = {"timestamp": ISO, "messageId": "id-1", "destination": [TO], "tags": {"daybook_token": [T]}}
    return {"eventType": name, "mail": mail, name.lower(): part}


def build_ses_bounce(grade, diagnostic_text):
    return build_ses_event(
        "Bounce",
        bounceType=grade,
        bouncedRecipients=[{"emailAddress": TO, "diagnosticCode": f"smtp; {diagnostic_text}"}],
    )


def build_ses_dsn(bounce_type, subtype, **recipient):
    recipients = [{"emailAddress": TO} | recipient]
    return build_ses_event("Bounce", bounceType=bounce_type, bounceSubType=subtype, bouncedRecipients=recipients)


def build_sendgrid_event(name, **more):
    return {
        "event": name,
        "email": TO,
        "timestamp": AT.timestamp(),
        "sg_message_id": "id-1.f-2",
        "daybook_token": T,
    } | more


def build_postmark_event(record, **more):
    timestamp = {"DeliveredAt" if record == "Delivery" else "BouncedAt": "2026-08-23T01:00:01.0000000-04:00"}
    return {"RecordType": record, "MessageID": "id-1", "Metadata": {"daybook_token": T}} | timestamp | more


def build_mailgun_event(name, diagnostic_text="", **more):
    common = {"event": name, "recipient": TO, "timestamp": AT.timestamp(), "user-variables": {"daybook_token": T}}
    return (
        common
        | {"message": {"headers": {"message-id": "id-1"}}, "delivery-status": {"message": diagnostic_text}}
        | more
    )


EVENTS = [
    ("ses", build_ses_event("Send"), "accepted", False),
    ("ses", build_ses_event("Delivery", recipients=[TO]), "delivered", False),
    ("ses", build_ses_bounce("Permanent", NO_USER), "bounced", True),
    ("ses", build_ses_bounce("Permanent", "550 Gone"), "bounced", False),
    ("ses", build_ses_bounce("Permanent", BLOCKED), "bounced", False),
    ("ses", build_ses_bounce("Transient", FULL), "bounced", False),
    ("ses", build_ses_dsn("Permanent", "General", emailAddress=NAMED_TO, diagnosticCode=NO_USER), "bounced", True),
    ("ses", build_ses_dsn("Permanent", "General", action="failed", status="5.1.1"), "bounced", True),
    ("ses", build_ses_dsn("Permanent", "General"), "bounced", False),
    (
        "ses",
        build_ses_dsn("Permanent", "OnAccountSuppressionList", diagnosticCode="Listed for your account"),
        "bounced",
        True,
    ),
    ("ses", build_ses_dsn("Permanent", "Suppressed"), "bounced", True),
    ("ses", build_ses_dsn("Transient", "General"), "accepted", False),
    ("ses", build_ses_dsn("Transient", "General", action="delayed", status="4.4.1"), "accepted", False),
    ("ses", build_ses_dsn("Transient", "General", action="failed", status="4.4.7"), "bounced", False),
    ("ses", build_ses_dsn("Transient", "MailboxFull"), "bounced", False),
    ("ses", build_ses_event("Bounce", bounceType="Undetermined", bounceSubType="Undetermined"), "accepted", False),
    ("ses", build_ses_event("Complaint", complainedRecipients=[{"emailAddress": NAMED_TO}]), "complained", False),
    ("ses", build_ses_event("Reject", reason="Bad content"), "bounced", False),
    ("ses", build_ses_event("Complaint", complainedRecipients=[{"emailAddress": TO}]), "complained", False),
    ("sendgrid", build_sendgrid_event("processed"), "accepted", False),
    (
        "sendgrid",
        build_sendgrid_event("processed", daybook_token=None, **{"smtp-id": f"<{T}@acme.example>"}),
        "accepted",
        False,
    ),
    ("sendgrid", build_sendgrid_event("deferred"), "accepted", False),
    ("sendgrid", build_sendgrid_event("delivered"), "delivered", False),
    (
        "sendgrid",
        build_sendgrid_event("bounce", type="bounce", status="5.1.1", reason=NO_USER),
        "bounced",
        True,
    ),
    (
        "sendgrid",
        build_sendgrid_event("bounce", type="bounce", status="4.0.0", reason="Later"),
        "bounced",
        False,
    ),
    ("sendgrid", build_sendgrid_event("bounce", type="blocked", reason="550 No"), "bounced", False),
    ("sendgrid", build_sendgrid_event("dropped", reason="Bounced Address"), "bounced", True),
    ("sendgrid", build_sendgrid_event("dropped", reason="Recipient List over Package Quota"), "bounced", False),
    ("sendgrid", build_sendgrid_event("spamreport"), "complained", False),
    ("postmark", build_postmark_event("Delivery", Recipient=TO), "delivered", False),
    ("postmark", build_postmark_event("Bounce", Email=TO, Type="HardBounce", Details=NO_USER), "bounced", True),
    ("postmark", build_postmark_event("Bounce", Email=TO, Type="SoftBounce"), "bounced", False),
    ("postmark", build_postmark_event("Bounce", Email=TO, Type="AutoResponder"), "accepted", False),
    ("postmark", build_postmark_event("Bounce", Email=TO, Type="HardBounce"), "bounced", False),
    ("postmark", build_postmark_event("Bounce", Email=TO, Type="BadEmailAddress"), "bounced", True),
    (
        "postmark",
        build_postmark_event("Bounce", Email=TO, Type="Transient", Details="action: delayed"),
        "accepted",
        False,
    ),
    (
        "postmark",
        build_postmark_event("Bounce", Email=TO, Type="Transient", Details="4.4.7 Message expired"),
        "bounced",
        False,
    ),
    ("postmark", build_postmark_event("SpamComplaint", Email=TO, Type="SpamComplaint"), "complained", False),
    ("mailgun", build_mailgun_event("accepted"), "accepted", False),
    ("mailgun", build_mailgun_event("delivered"), "delivered", False),
    ("mailgun", build_mailgun_event("failed", FULL, severity="temporary"), "accepted", False),
    ("mailgun", build_mailgun_event("failed", NO_USER, severity="permanent", reason="generic"), "bounced", True),
    ("mailgun", build_mailgun_event("failed", severity="permanent", reason="suppress-bounce"), "bounced", True),
    ("mailgun", build_mailgun_event("failed", BLOCKED, severity="permanent", reason="bounce"), "bounced", False),
    ("mailgun", build_mailgun_event("failed", severity="permanent", reason="old"), "bounced", False),
    ("mailgun", build_mailgun_event("complained"), "complained", False),
]


@pytest.mark.parametrize(("relay", "event", "kind", "hard"), EVENTS)
def test_event_reads_the_same_from_a_file_and_a_webhook(read_events, relay, event, kind, hard):
    (actual,) = read_events(json.dumps(event))
    assert actual == DeliveryEvent(kind, T, "id-1", TO, AT, actual.detail, hard)
    assert read_webhook(relay, json.dumps(event).encode()) == [actual]


@pytest.mark.parametrize(
    "serialize",
    [
        json.dumps,
        lambda events: "\ufeff\n" + json.dumps(events, indent=2).replace("\n", "\r\n"),
        lambda events: "\n\n".join(map(json.dumps, events)),
        lambda events: "".join(map(json.dumps, events)),
        lambda events: json.dumps({"items": events, "paging": {}}),
        lambda events: json.dumps([{"signature": {}, "event-data": event} for event in events]),
        lambda events: json.dumps([{"Type": "Notification", "Message": json.dumps(event)} for event in events]),
        lambda events: json.dumps(
            {"Messages": [{"Body": json.dumps({"Message": json.dumps(parsed_event)})} for parsed_event in events]}
        ),
    ],
)
def test_events_are_found_in_any_wrapping_and_across_chunks(read_events, serialize, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK_LENGTH", 50)
    unrelated = [
        {"note": 1},
        build_sendgrid_event("open"),
        build_ses_event("Open"),
        build_mailgun_event("rejected"),
        build_postmark_event("Click"),
    ]
    actual = read_events(serialize(unrelated + [event for _, event, _, _ in EVENTS]))
    assert summarize_events(actual) == [(kind, T, hard) for _, _, kind, hard in EVENTS]


UNKNOWN_MAILBOX_DIAGNOSTICS = [
    "550 5.1.1 Rejected",
    "550-5.1.1 The email account that you tried to reach does not exist. https://support.example/?p=spam",
    "550 5.4.1 Recipient address rejected: Access denied. AS(201806281) [AB1.eop.prod.protection.outlook.com]",
    f"550 5.4.1 [{TO}]: Recipient address rejected: Access denied",
    "550 5.1.10 RESOLVER.ADR.RecipientNotFound; Recipient not found by SMTP address lookup",
    "550 RESOLVER.ADR.RecipNotFound; not found",
    "554 delivery error: dd This user doesn't have a yahoo.com account (head@yahoo.com) [0] - mta1.mail.yahoo.com",
    "552 1 Requested mail action aborted, mailbox not found",
    f"550 5.2.1 <{TO}>... Addressee unknown, relay=[10.4.2.1]",
    "550 Invalid Recipient - https://community.example/docs#550",
    "550 Sorry, no mailbox here by that name.",
    "550 <spam.policy@school.example>: User unknown in virtual mailbox table (mx.spamfilter.example)",
]
OTHER_DIAGNOSTICS = [
    "550 Message rejected per the DMARC policy of acme.example",
    "550 5.7.26 Unauthenticated email is not accepted",
    "554 Message classified as spam",
    "554 Service unavailable; 10.5.1.1 is listed at zen.dnsbl.example",
    "554 Virus found",
    "554 4.4.7 Message expired: unable to deliver in 840 minutes. <450 4.1.1 User unknown>",
    "554 Delivery time expired",
    "550 5.1.1 <reports@acme.example>: Sender address rejected: User unknown",
    "550 5.1.1 Blocked by the recipient's spam filter",
    "550 5.1.2 The recipient's domain was not found",
    "550 5.4.1 Relay access denied",
    "550 5.4.1 No answer from host",
    "554 5.7.1 Recipient address rejected: Access denied",
    "550 5.2.1 This account is disabled",
    "550 Requested action not taken: mailbox unavailable",
    "550 <user.unknown@school.example> refused",
    "450 User unknown",
    FULL,
]


@pytest.mark.parametrize("diagnostic", UNKNOWN_MAILBOX_DIAGNOSTICS + OTHER_DIAGNOSTICS)
def test_permanent_bounce_is_hard_in_every_format_only_if_the_mailbox_does_not_exist(read_events, diagnostic):
    events = [
        build_ses_bounce("Permanent", diagnostic),
        build_sendgrid_event("bounce", type="bounce", status="5.0.0", reason=diagnostic),
        build_postmark_event("Bounce", Email=TO, Type="HardBounce", Details=f"smtp;{diagnostic}"),
        build_mailgun_event("failed", diagnostic, severity="permanent", reason="bounce"),
    ]
    postfix_log = format_log(
        format_accepted_lines(T),
        format_status_line("bounced", "5.0.0", f"host mx.spam.example[192.0.2.1] said: {diagnostic}"),
    )

    evidence = read_events(json.dumps(events)) + read_events(postfix_log)[1:]

    assert summarize_events(evidence) == [("bounced", T, diagnostic in UNKNOWN_MAILBOX_DIAGNOSTICS)] * 5


def test_lists_of_the_relays_apis_are_read(read_events):
    sent = {"MessageID": "id-1", "Status": "Sent", "Recipients": [TO], "Metadata": {"daybook_token": T}}
    bounce = {"MessageID": "id-1", "Type": "HardBounce", "Email": TO, "BouncedAt": ISO, "Details": NO_USER}
    activity = {"msg_id": "id-1.f", "to_email": TO, "status": "delivered", "last_event_time": ISO}
    headers = [{"name": "X-Daybook-Token", "value": T}]
    notification = {"notificationType": "Delivery", "mail": {"messageId": "id-1", "headers": headers}}
    actual = read_events(
        json.dumps([{"Messages": [sent]}, {"Bounces": [bounce]}, {"messages": [activity]}, notification])
    )
    expected = [("accepted", T, False), ("bounced", None, True), ("delivered", None, False), ("delivered", T, False)]
    assert (summarize_events(actual), {item.relay_id for item in actual}) == (expected, {"id-1"})


@pytest.mark.parametrize(
    "invalid_value", [None, 1e400, -1, [], [[]], {}, "", "{", "\0\ud800\n" * 400], ids=lambda invalid_value: "odd"
)
def test_odd_field_gives_storable_evidence_or_a_plain_error(invalid_value):
    for relay, event, _, _ in EVENTS:
        for key in event:
            try:
                actual = read_webhook(relay, json.dumps(event | {key: invalid_value}).encode())
            except BadInput as error:
                assert "has no events" in str(error)
                continue
            for item in actual:
                assert f"{item.token}{item.relay_id}{item.recipient}{item.detail}".isprintable()


@pytest.mark.parametrize(
    ("content", "relay", "cause"),
    [
        ("", None, "has no Postfix log lines"),
        ("event,email\ndelivered,a@b.example\n", None, "not CSV"),
        (b"\x00\xff" * 50, None, "UTF-8"),
        ("[]", None, "has no events of ses, sendgrid"),
        (json.dumps(build_ses_event("Send")), "mailgun", "Its events are from ses"),
        (json.dumps(build_ses_event("Send")), "gmail", 'no reader for "gmail"'),
        (json.dumps(build_ses_event("Send")) + '\n\n{"cut": ', None, "line 3: this is not JSON"),
        ("[" + json.dumps(build_ses_event("Send")), None, "brackets"),
        ('{"a":' * 40 + "1" + "}" * 40, None, "nested more than 32"),
        ('{"a":' * 100_000, None, "nested more than 32"),
        ("[" * 100_000, "ses", "nested more than 32"),
        ('{"a": ' + "9" * 5000 + "}", None, "thousands of digits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_file_that_cannot_be_used_is_named_with_the_cause(read_events, content, relay, cause):
    with pytest.raises(BadInput, match=cause):
        read_events(content, relay)


def test_missing_or_damaged_file_is_named(read_events, tmp_path):
    with pytest.raises(BadInput, match="absent cannot be read: No such file"):
        list(read_file(tmp_path / "absent"))
    with pytest.raises(BadInput, match=r"cut\.gz cannot be read"):
        read_events(gzip.compress(format_log(format_accepted_lines(T)).encode())[:-12], name="cut.gz")


def test_size_limit_is_for_one_object_and_not_for_an_array(read_events, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_DOCUMENT_LENGTH", 1000)
    events = [build_sendgrid_event("delivered")] * 100
    assert len(read_events(json.dumps(events))) == 100
    with pytest.raises(BadInput, match="one event a line"):
        read_events(json.dumps({"items": events}))


def test_sns_subscription_request_is_recognised_and_proves_nothing():
    assert read_webhook("ses", b'{"Type": "SubscriptionConfirmation", "Message": "Visit the URL"}') == []
    with pytest.raises(BadInput, match="no webhook"):
        read_webhook("postfix", b"{}")


def build_resend_event(name, **data):
    return json.dumps({"type": name, "created_at": ISO, "data": {"email_id": "e-1", "to": [NAMED_TO]} | data})


@pytest.mark.parametrize(
    ("data", "token"),
    [
        ({"tags": {"daybook_token": T}}, T),
        ({"tags": [{"name": "daybook_token", "value": T}]}, T),
        ({"headers": [{"name": "X-Daybook-Token", "value": T}]}, T),
        ({"headers": [{"name": "Resend-Idempotency-Key", "value": f"{T}-2"}]}, T),
        ({"message_id": f"<{T}@acme.example>"}, T),
        ({"tags": None}, None),
    ],
)
def test_resend_event_has_the_token_of_its_tags_or_headers(read_events, data, token):
    events = read_events(build_resend_event("email.delivered", **data))
    assert events == [DeliveryEvent("delivered", token, "e-1", TO, AT, "email.delivered")]


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("email.sent", {}, [("accepted", False)]),
        ("email.delivery_delayed", {}, [("accepted", False)]),
        ("email.complained", {}, [("complained", False)]),
        ("email.failed", {"failed": {"reason": "reached_daily_quota"}}, [("bounced", False)]),
        ("email.suppressed", {"suppressed": {"type": "OnAccountSuppressionList"}}, [("bounced", True)]),
        ("email.bounced", {"bounce": {"type": "Permanent", "subType": "Suppressed"}}, [("bounced", True)]),
        ("email.bounced", {"bounce": {"type": "Permanent", "diagnosticCode": [NO_USER]}}, [("bounced", True)]),
        ("email.bounced", {"bounce": {"type": "Permanent", "diagnosticCode": [BLOCKED]}}, [("bounced", False)]),
        ("email.bounced", {"bounce": {"type": "Permanent", "subType": "General"}}, [("bounced", False)]),
        ("email.bounced", {"bounce": {"type": "Transient", "diagnosticCode": [None]}}, [("bounced", False)]),
        ("email.opened", {}, []),
        ("domain.updated", {}, []),
    ],
)
def test_resend_event_kinds(name, data, expected):
    events = read_webhook("resend", build_resend_event(name, **data).encode())
    assert [(event.kind, event.hard) for event in events] == expected

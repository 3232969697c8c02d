"""The events of SES, SendGrid, Postmark, Mailgun and Resend.

Each parser returns None for another provider's object, and an empty list for an event that proves nothing.
"""

import re
from collections.abc import Callable
from typing import Any

from daybook.channels.email.events.delivery_event import DeliveryEvent, Kind
from daybook.channels.email.events.json_fields import (
    extract_token,
    get_list,
    get_named_values,
    get_text,
    get_value,
    parse_recipient,
    parse_timestamp,
)
from daybook.channels.email.unknown_mailbox import is_unknown_mailbox
from daybook.config.relay_presets import TOKEN_FIELD

type Event = dict[str, Any]

_SES_SUPPRESSION_LISTS = ("Suppressed", "OnAccountSuppressionList")
_FINAL_FAILURE = re.compile(r"(?:^|smtp; ?)5\d\d\b|(?<![\d.])5\.\d+\.\d+(?!\.?\d)|expired", re.IGNORECASE)


def _parse_ses_event(event: Event) -> list[DeliveryEvent] | None:
    if get_text(event, "Type") in ("SubscriptionConfirmation", "UnsubscribeConfirmation"):
        return []
    name = get_text(event, "eventType") or get_text(event, "notificationType")
    if not name or "mail" not in event:
        return None
    headers = get_named_values(event, "mail", "headers")
    tags = get_list(event, "mail", "tags", TOKEN_FIELD)
    tag_value = get_text(tags[0]) if tags else headers.get("x-daybook-token", "")
    token = extract_token(tag_value, headers.get("message-id", ""))
    relay_id = get_text(event, "mail", "messageId") or None
    details = get_value(event, name[:1].lower() + name[1:])
    event_at = parse_timestamp(get_text(details, "timestamp") or get_text(event, "mail", "timestamp"))

    def build_events(kind: Kind, entries: list[Any], detail: str) -> list[DeliveryEvent]:
        events = []
        for entry in entries or get_list(event, "mail", "destination") or [None]:
            entry_detail = get_text(entry, "diagnosticCode") or get_text(entry, "status") or detail or name
            recipient = parse_recipient(get_value(entry, "emailAddress") or entry)
            actual_kind, is_hard = _classify_ses_bounce(details, entry) if name == "Bounce" else (kind, False)
            events.append(DeliveryEvent(actual_kind, token, relay_id, recipient, event_at, entry_detail, is_hard))
        return events

    match name:
        case "Delivery":
            return build_events("delivered", get_list(details, "recipients"), get_text(details, "smtpResponse"))
        case "Bounce":
            detail = f"{get_text(details, 'bounceType')} {get_text(details, 'bounceSubType')}".strip()
            return build_events("bounced", get_list(details, "bouncedRecipients"), detail)
        case "Reject":
            return build_events("bounced", [], get_text(details, "reason"))
        case "Complaint" if get_text(details, "complaintFeedbackType") != "not-spam":
            detail = get_text(details, "complaintFeedbackType")
            return build_events("complained", get_list(details, "complainedRecipients"), detail)
        case "Send" | "DeliveryDelay":
            return build_events("accepted", [], name)
    return []


def _classify_ses_bounce(bounce: Any, recipient: Any) -> tuple[Kind, bool]:
    """Return the kind, and whether it is a hard bounce. SES also reports delays and auto-replies as bounces."""
    bounce_type, subtype = get_text(bounce, "bounceType"), get_text(bounce, "bounceSubType")
    action = get_text(recipient, "action").lower()
    diagnostic = f"{get_text(recipient, 'status')} {get_text(recipient, 'diagnosticCode')}".strip()
    if action in ("delayed", "delivered", "relayed", "expanded"):
        return "accepted", False
    if bounce_type == "Permanent":
        return "bounced", subtype in _SES_SUPPRESSION_LISTS or is_unknown_mailbox(diagnostic)
    # An auto-reply has no delivery status notification, which is where action and diagnostic come from.
    is_auto_reply = subtype in ("General", "Undetermined") and not action and not diagnostic
    return "accepted" if is_auto_reply else "bounced", False


_SENDGRID: dict[str, Kind] = {
    "processed": "accepted",
    "deferred": "accepted",
    "not_delivered": "accepted",  # The activity feed does not say whether it is still trying.
    "delivered": "delivered",
    "bounce": "bounced",
    "dropped": "bounced",
    "spamreport": "complained",
}


def _parse_sendgrid_event(event: Event) -> list[DeliveryEvent] | None:
    if "event" in event and "email" in event:
        name, message_id = get_text(event, "event"), get_text(event, "sg_message_id")
        recipient, event_at = event["email"], get_text(event, "timestamp")
    elif "msg_id" in event and "to_email" in event:
        name, message_id = get_text(event, "status"), get_text(event, "msg_id")
        recipient, event_at = event["to_email"], get_text(event, "last_event_time")
    else:
        return None
    if name not in _SENDGRID:
        return []
    tag_value = get_text(event, TOKEN_FIELD) or get_text(event, "unique_args", TOKEN_FIELD)
    token = extract_token(tag_value, get_text(event, "smtp-id"))
    detail = get_text(event, "reason") or get_text(event, "response") or name
    if name == "bounce":
        diagnostic = f"{get_text(event, 'status')} {detail}"
        is_hard = get_text(event, "type") in ("", "bounce") and is_unknown_mailbox(diagnostic)
    else:
        is_hard = name == "dropped" and detail in ("Bounced Address", "Invalid")
    relay_id = message_id.partition(".")[0] or None
    address = parse_recipient(recipient)
    return [DeliveryEvent(_SENDGRID[name], token, relay_id, address, parse_timestamp(event_at), detail, is_hard)]


_POSTMARK: dict[str, Kind] = {
    "Delivery": "delivered",
    "SpamComplaint": "complained",
    **dict.fromkeys(("Sent", "Processed", "Queued"), "accepted"),
    # Postmark classifies these replies from a recipient as bounces.
    **dict.fromkeys(
        ("AutoResponder", "AddressChange", "ChallengeVerification", "Subscribe", "Unsubscribe", "OpenRelayTest"),
        "accepted",
    ),
}


def _parse_postmark_event(event: Event) -> list[DeliveryEvent] | None:
    record = get_text(event, "RecordType") or ("Bounce" if "BouncedAt" in event else get_text(event, "Status"))
    if not record or "MessageID" not in event:
        return None
    name = get_text(event, "Type") if record == "Bounce" else record
    kind = _POSTMARK.get(name, "bounced" if record == "Bounce" else None)
    if not kind:
        return []
    token = extract_token(get_text(event, "Metadata", TOKEN_FIELD))
    time_text = get_text(event, "DeliveredAt") or get_text(event, "BouncedAt") or get_text(event, "ReceivedAt")
    event_at = parse_timestamp(time_text)
    detail = get_text(event, "Details") or name
    if name == "Transient" and not _FINAL_FAILURE.search(detail):
        kind = "accepted"  # A delay notification: the receiving side is still retrying.
    is_hard = name == "BadEmailAddress" or (name == "HardBounce" and is_unknown_mailbox(detail))
    relay_id = get_text(event, "MessageID") or None
    recipients = map(parse_recipient, get_list(event, "Recipients") or [event.get("Email") or event.get("Recipient")])
    return [DeliveryEvent(kind, token, relay_id, recipient, event_at, detail, is_hard) for recipient in recipients]


_MAILGUN: dict[str, Kind] = {
    "accepted": "accepted",
    "delivered": "delivered",
    "failed": "bounced",
    "complained": "complained",
}


def _parse_mailgun_event(event: Event) -> list[DeliveryEvent] | None:
    name = get_text(event, "event")
    if not name or not event.keys() & {"recipient", "message", "user-variables"}:
        return None
    if name not in _MAILGUN:
        return []
    kind = "accepted" if get_text(event, "severity") == "temporary" else _MAILGUN[name]
    message_id = get_text(event, "message", "headers", "message-id")
    token = extract_token(get_text(event, "user-variables", TOKEN_FIELD), message_id)
    event_at = parse_timestamp(get_text(event, "timestamp") or get_text(event, "@timestamp"))
    reason = get_text(event, "reason")
    diagnostic_text = get_text(event, "delivery-status", "message") or get_text(event, "delivery-status", "description")
    detail = f"{get_text(event, 'delivery-status', 'code')} {diagnostic_text}".strip() or reason or name
    diagnostic = f"{detail} {get_text(event, 'delivery-status', 'enhanced-code')}"
    is_unknown = reason not in ("espblock", "old") and is_unknown_mailbox(diagnostic)
    is_hard = kind == "bounced" and (reason == "suppress-bounce" or is_unknown)
    recipient = parse_recipient(event.get("recipient"))
    return [DeliveryEvent(kind, token, message_id or None, recipient, event_at, detail, is_hard)]


_RESEND: dict[str, Kind] = {
    "email.sent": "accepted",
    "email.delivery_delayed": "accepted",
    "email.delivered": "delivered",
    "email.bounced": "bounced",
    "email.failed": "bounced",
    "email.suppressed": "bounced",
    "email.complained": "complained",
}
_RESEND_EVENT_TYPE = re.compile(r"(?:email|contact|domain|suppression)\.\w+")


def _parse_resend_event(event: Event) -> list[DeliveryEvent] | None:
    name, data = get_text(event, "type"), event.get("data")
    if not _RESEND_EVENT_TYPE.fullmatch(name) or not isinstance(data, dict):
        return None
    if name not in _RESEND:
        return []
    tags, headers = get_named_values(data, "tags"), get_named_values(data, "headers")
    # SMTP cannot set a tag. The idempotency key is the token, with a suffix after a resend.
    header_value = headers.get("x-daybook-token") or headers.get("resend-idempotency-key", "").partition("-")[0]
    message_id = headers.get("message-id") or get_text(data, "message_id")
    token = extract_token(tags.get(TOKEN_FIELD) or header_value, message_id)
    details = data.get("bounce") or data.get("suppressed") or data.get("failed")
    diagnostics = get_list(details, "diagnosticCode")
    diagnostic = get_text(diagnostics[0]) if diagnostics else get_text(details, "diagnosticCode")
    detail = diagnostic or get_text(details, "message") or get_text(details, "reason") or name
    # Resend passes on the bounce types of SES.
    is_listed = (get_text(details, "subType") or get_text(details, "type")) in _SES_SUPPRESSION_LISTS
    is_unknown = get_text(details, "type") == "Permanent" and is_unknown_mailbox(diagnostic)
    is_hard = _RESEND[name] == "bounced" and (is_listed or is_unknown)
    relay_id, event_at = get_text(data, "email_id") or None, parse_timestamp(get_text(event, "created_at"))
    recipients = map(parse_recipient, get_list(data, "to") or [data.get("to")])
    return [DeliveryEvent(_RESEND[name], token, relay_id, to, event_at, detail, is_hard) for to in recipients]


READERS: dict[str, Callable[[Event], list[DeliveryEvent] | None]] = {
    "ses": _parse_ses_event,
    "sendgrid": _parse_sendgrid_event,
    "postmark": _parse_postmark_event,
    "mailgun": _parse_mailgun_event,
    "resend": _parse_resend_event,
}

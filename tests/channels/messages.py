"""Builds destinations and their messages for tests."""

import json
from dataclasses import asdict
from datetime import UTC, date, datetime, time, timedelta

from daybook.channels.destinations.destination import resolve_destination
from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.outcomes import Outage
from daybook.config.connections import Connections
from daybook.core.content import Content, File
from daybook.reports.model import ReportRequest
from daybook.settings import Settings

DAY = date(2026, 3, 10)
CSV = File("items.csv", "text/csv", b"item\r\nreport-secret\r\n")


def build_message(tenant_id="t1", day=DAY, report_type="usage", revision=1, columns=None, **content_fields):
    start = datetime.combine(day, time(), UTC)
    request = ReportRequest(tenant_id, "Acme", "UTC", "en", columns or {}, day, day, start, start + timedelta(days=1))
    defaults = {"subject": "Usage", "text": "", "html": "<p>Usage</p>", "attachments": [CSV]}
    content = Content(**defaults | {"data": b'{"items":[{"item":"report-secret"}]}'} | content_fields)
    return DestinationMessage("token1", report_type, revision, request, content)


def build_destination(fields=None, redirect_to=None, **keys):
    keys |= {"connection": "target"} if fields else {}
    settings = Settings(sender="reports@acme.example", redirect_to=redirect_to, destinations={"target": keys})
    return resolve_destination("target", settings, Connections(lambda _: fields))


def send_message(transport, message):
    if outcome := transport.prepare_message(message):
        return outcome
    transport.send_message(message)
    return transport.read_outcome()


def deliver_message(destination, message=None):
    """Send `message` on a new transport."""
    transport = destination.open_transport()
    if isinstance(transport, Outage):
        return transport
    try:
        return send_message(transport, message or build_message())
    finally:
        transport.close_connection()


def read_files(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def format_connection(fields):
    """Return the value of an AIRFLOW_CONN_* variable."""
    return json.dumps(asdict(fields))

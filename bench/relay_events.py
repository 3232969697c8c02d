"""Evidence from a relay: signed webhooks, an export, and the sweep's lookups, with every delivery in review."""

import base64
import hmac
import json
import os
import time
from unittest import mock

from fastapi.testclient import TestClient

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import Installation, Workload
from daybook.channels.email.relay_accounts import get_relay_accounts
from daybook.engine.context import AppContext, open_context
from daybook.engine.recovery.review_lookup import settle_reviews
from daybook.web.api import create_api
from tests.mail_api.server import TestApi

_SIGNING_KEY = b"benchmark-key"
_MAX_WEBHOOK_COUNT = 200


def measure_relay_events(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    results.print_heading(f"Relay events: {report_count:,} deliveries in review")
    installation = Installation(environment, Workload(report_count, settings={"relay": "postmark"}))
    installation.send_reports(report_count)
    environment.execute_sql("update daybook.delivery set state = 'review', reason = 'The response was lost.'")
    events = [
        json.dumps({"type": "email.delivered", "data": {"to": [recipient], "tags": {"daybook_token": token}}})
        for recipient, token in environment.execute_sql("select recipient, token from daybook.delivery_status")
    ]
    api_token = installation.run_command("token", "create", "relay", "--scope", "events").output
    api_token = next(word for word in api_token.split() if word.startswith("daybook_"))

    def open_bench_context(actor: str) -> AppContext:
        return open_context(installation.home, lambda _: None, actor, "api")

    with TestApi("postmark", keep_raw=False) as postmark:
        connections = {
            "AIRFLOW_CONN_DAYBOOK_SMTP": postmark.uri,
            "AIRFLOW_CONN_DAYBOOK_EVENTS_RESEND": json.dumps({"password": base64.b64encode(_SIGNING_KEY).decode()}),
        }
        with mock.patch.dict(os.environ, installation.env | connections):
            with open_bench_context("bench") as context:
                started_at = time.perf_counter()
                if warnings := settle_reviews(context, "relay", get_relay_accounts(context.settings)["relay"]):
                    raise RuntimeError(warnings[0])
                label = f"One sweep's {postmark.round_trips} lookups"
                results.print_result(label, f"{time.perf_counter() - started_at:.2f} s")
            with TestClient(create_api(open_bench_context), headers={"Authorization": f"Bearer {api_token}"}) as client:
                bodies, started_at = events[: min(_MAX_WEBHOOK_COUNT, report_count // 2)], time.perf_counter()
                for body in bodies:
                    client.post("/api/v1/events/resend", content=body, headers=_sign_body(body)).raise_for_status()
                milliseconds = 1000 * (time.perf_counter() - started_at) / len(bodies)
                results.print_result("One signed webhook", f"{milliseconds:.1f} ms")

    export_path = environment.directory / "events.json"
    export_path.write_text("\n".join(events))
    run = installation.run_command("reconcile", str(export_path))
    if (states := environment.execute_sql("select distinct state from daybook.delivery")) != [("sent",)]:
        raise RuntimeError(f"Expected every delivery to be sent, but the states are {states}.")
    results.print_result(f"daybook reconcile, {report_count:,} events", f"{run.seconds:.1f} s")


def _sign_body(body: str) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signature = base64.b64encode(hmac.digest(_SIGNING_KEY, f"msg.{timestamp}.{body}".encode(), "sha256")).decode()
    return {"svix-id": "msg", "svix-timestamp": timestamp, "svix-signature": f"v1,{signature}"}

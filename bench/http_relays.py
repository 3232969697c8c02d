"""Sending through the providers' HTTP APIs, 20 ms away, against the rate that the connections allow."""

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import DATE, Installation, Workload
from demo.service import ServiceError
from tests.mail_api.providers import PROVIDERS
from tests.mail_api.server import TestApi

_LATENCY_MS = 20
_DEFAULT_CONNECTION_COUNT = 8
_TARGET_PERCENT = 80


def measure_http_relays(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    """A rate is timed by the server, from its first message to its last, so it omits the command's start."""
    results.print_heading(f"HTTP APIs {_LATENCY_MS} ms away: share of connections / round trip")
    scenarios = [(provider, _DEFAULT_CONNECTION_COUNT, report_count) for provider in PROVIDERS]
    scenarios += [("postmark", 1, max(2, report_count // 8)), ("postmark", 32, report_count * 4)]
    for provider, connection_count, message_count in scenarios:
        # The rate limits of the presets for Resend and Microsoft 365 would decide the result.
        rate_limit = {"rate_per_second": 1_000_000} if provider in ("resend", "microsoft365") else {}
        settings = {"relay": provider, "delivery": {"connections": connection_count, **rate_limit}}
        with TestApi(provider, keep_raw=False) as api, environment.open_proxy(api.port, _LATENCY_MS) as port:
            installation = Installation(environment, Workload(message_count, settings=settings))
            installation.env["AIRFLOW_CONN_DAYBOOK_SMTP"] = api.build_connection(port)
            installation.run_command("run", "--date", DATE)
        if not len(api.received) == len({message.token for message in api.received}) == message_count:
            raise ServiceError(f"The API of {provider} received {len(api.received):,} messages, not {message_count:,}.")
        rate = (message_count - 1) / (api.received[-1].at - api.received[0].at)
        percent = 100 * rate / (connection_count * 1000 / _LATENCY_MS)
        label = f"{provider}, {connection_count} connections: {rate:,.0f} reports/s"
        if rate_limit:
            # With a rate limit, a commit follows the wait for a slot and cannot overlap the previous request.
            results.print_result(label, f"{percent:.2f}% (with rate_per_second)")
        else:
            results.check_minimum(label, percent, _TARGET_PERCENT, "%")

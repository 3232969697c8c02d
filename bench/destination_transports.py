"""Each type of destination through `daybook run`, with small and large reports, against servers on loopback."""

import shutil
from typing import Any

from bench.environment import BenchEnvironment
from bench.results import Results
from bench.workload import Installation, Workload
from demo.service import ServiceError
from tests.channels.http_servers import SlackServer, WebhookReceiver
from tests.channels.messages import format_connection
from tests.channels.s3_server import S3Server
from tests.channels.sftp_server import SftpServer

_DIRECTORY = "{{ tenant.id }}/{{ report_date }}"
_LARGE_ROW_COUNT = 50_000
_LARGE_QUERY = (
    f"select 'Item ' || i as item, (i + :tenant_id) % 97 as units from generate_series(1, {_LARGE_ROW_COUNT}) i"
)


def measure_destination_transports(environment: BenchEnvironment, results: Results, report_count: int) -> None:
    """The S3, webhook and Slack servers are Python threads of this process, which limits their rates."""
    output_directory = environment.directory / "destination"
    with S3Server() as s3, SftpServer() as sftp, WebhookReceiver() as receiver, SlackServer() as slack:
        targets: dict[str, tuple[Any, dict[str, str]]] = {
            "A directory": (None, {"type": "storage", "url": f"file://{output_directory}/{_DIRECTORY}"}),
            "S3 (moto)": (s3, {"type": "storage", "url": f"s3://{s3.create_bucket()}/{_DIRECTORY}"}),
            "SFTP (OpenSSH)": (sftp, {"type": "storage", "url": f"{sftp.url}/{_DIRECTORY}"}),
            "A webhook": (receiver, {"type": "webhook"}),
            "Slack": (slack, {"type": "slack", "channel": "#sales"}),
        }
        for description, count, files in (
            ("plain reports", report_count, {}),
            (f"reports of {_LARGE_ROW_COUNT:,} rows", max(2, report_count // 200), {"items.sql": _LARGE_QUERY}),
        ):
            results.print_heading(f"Destinations: {count:,} {description}")
            for name, (server, keys) in targets.items():
                settings = {"destinations": {"target": keys | ({"connection": "target"} if server else {})}}
                workload = Workload(count, settings=settings, report={"destinations": ["target"]}, files=files)
                installation = Installation(environment, workload)
                if server:
                    installation.env["AIRFLOW_CONN_TARGET"] = format_connection(server.build_fields())
                run = installation.send_reports(0)
                states = environment.execute_sql("select state, count(*) from daybook.delivery group by 1")
                if states != [("sent", count)]:
                    raise ServiceError(f"{name}: expected {count:,} sent deliveries, found {states}.")
                results.print_result(name, f"{count / run.seconds:,.1f} reports/s ({run.peak_memory_mb:.0f} MB)")
    shutil.rmtree(output_directory)

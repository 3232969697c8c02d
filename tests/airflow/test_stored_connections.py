"""Real DAG runs in which every Connection is in Airflow's database, which a task can read in its main thread only."""

import json
import shutil
import subprocess
import sys

import botocore.session
import pytest
from moto.server import ThreadedMotoServer

from tests.airflow.probes import PROJECT
from tests.installation import ITEMS, get_past_date
from tests.mail_api.server import TestApi

SCRIPT = """
import json, logging, sys, threading
from unittest import mock

from airflow.models.connection import Connection
from airflow.models.dagbag import DagBag
from airflow.utils.session import create_session
from daybook.airflow import connection_lookup
from daybook.engine import runs

connections, report_date = json.loads(sys.argv[1]), sys.argv[2]
with create_session() as session:
    for conn_id, text in connections.items():
        session.add(Connection.from_json(text, conn_id) if text[0] == "{" else Connection(conn_id, uri=text))

lookups, resolve_connection = set(), connection_lookup.resolve_connection

def record_lookup(conn_id):
    lookups.add((conn_id, threading.current_thread().name))
    return resolve_connection(conn_id)

connection_lookup.resolve_connection = record_lookup
dags = DagBag().dags

def run_dag(dag_id, **form):
    return dags[dag_id].test(run_conf=form).state

with mock.patch.object(runs.log, "info") as log_info:
    states = [run_dag("daybook_recover", first_date=report_date, dry_run=True)]
digest = log_info.call_args.args[1]
states.append(run_dag("daybook_recover", first_date=report_date, expected_digest=digest, tenants=["t1"]))
states.append(run_dag("daybook_recover", first_date=report_date, expected_digest=digest))
states.append(run_dag("daybook_sweep"))
with open("result.json", "w") as file:
    json.dump({"states": states, "lookups": sorted(lookups)}, file)
"""


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    client = botocore.session.get_session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url="http://{}:{}".format(*server.get_host_and_port()),
        aws_access_key_id="key",
        aws_secret_access_key="secret",
    )
    for bucket in ("dag-exports", "dag-archive"):
        client.create_bucket(Bucket=bucket)
    yield client
    server.stop()


def list_keys(s3, bucket):
    return [item["Key"] for item in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]


def test_http_relay_storage_archive_and_lookup_work_in_tasks(open_airflow, site, s3):
    project, report_date = site.home.parent, get_past_date(3)
    shutil.copytree(PROJECT / "dags", project / "dags")
    site.write_settings(
        relay="postmark",
        archive={"url": "s3://dag-archive/reports", "connection": "archive_aws"},
        destinations={
            "exports": {
                "type": "storage",
                "url": "s3://dag-exports/{{ tenant.id }}/{{ report_date }}",
                "connection": "exports_aws",
            }
        },
    )
    # The data differs in every query, so the sweep's recheck finds a change if it reaches the source.
    items = f"{ITEMS}, clock_timestamp()::text as queried_at"
    site.write_report("usage", items, destinations=["email", "exports"], recheck_after="1s")
    site.write_tenants(2)
    # As after an earlier sweep. The first one compares no backlog.
    site.sql("insert into daybook.recheck values ('usage', %s, now(), now())", [report_date])
    extra = {"endpoint_url": s3.meta.endpoint_url, "region_name": "us-east-1"}
    aws = json.dumps({"conn_type": "aws", "login": "key", "password": "secret", "extra": extra})
    with TestApi("postmark") as api, open_airflow(project, components=()) as airflow:
        api.schedule_lost_reply(to="t2@x.example")
        connections = {"daybook_smtp": api.uri, "archive_aws": aws, "exports_aws": aws}
        connections |= dict.fromkeys(("daybook_ledger", "daybook_source"), site.database.uri)
        command = [sys.executable, "-c", SCRIPT, json.dumps(connections), str(report_date)]
        subprocess.run(command, env=airflow.build_process_env(), cwd=project, check=True)

    result = json.loads((project / "result.json").read_text())
    # A dry run, a run with another effect than its digest, the run that leaves a review, and the sweep.
    assert result["states"] == ["success", "failed", "failed", "success"]
    assert result["lookups"] == [[conn_id, "MainThread"] for conn_id in sorted(connections)]
    assert site.sql("select count(*) from daybook.trigger where source = 'manual'") == [(1,)]
    assert site.list_deliveries("tenant_id, destination, state, cause") == [
        ("t1", "exports", "sent", None),
        ("t1", "email", "sent", None),
        ("t2", "exports", "sent", None),
        ("t2", "email", "sent", "evidence"),
    ]
    assert ("t1", "changed") in site.sql("select tenant_id, cause from daybook.event where kind = 'recheck'")
    assert api.list_recipients() == ["t1@x.example", "t2@x.example"]
    assert len(list_keys(s3, "dag-archive")) == 2
    for tenant, key in zip(("t1", "t2"), list_keys(s3, "dag-exports"), strict=True):
        assert key.startswith(f"{tenant}/{report_date}/")
        assert f"{tenant}-item,{report_date}" in s3.get_object(Bucket="dag-exports", Key=key)["Body"].read().decode()

"""The names that users' programs depend on. Each group is pinned in public_surface/<group>.txt.

After a deliberate change, run this file with UPDATE_PUBLIC_SURFACE=1, and add any removal to the changelog.
"""

import dataclasses
import inspect
import json
import os
import pkgutil
import subprocess
import sys
import typing
from datetime import date, time
from importlib.metadata import distribution
from pathlib import Path

import typer
from pydantic import BaseModel

from daybook.cli import app
from daybook.core.scheduling.buckets import Bucket, encode_buckets
from daybook.engine.monitoring.metrics.definitions import HELP
from daybook.pytest_plugin.case import Case
from daybook.reports.definition import Definition
from daybook.settings import Settings
from daybook.sources.script_host import ScriptContext
from daybook.web.api import create_api
from tests.installation import DAY

SNAPSHOT_DIRECTORY = Path(__file__).with_name("public_surface")
DOCUMENTED_IMPORTS = [
    "daybook.cli:main",
    "daybook.holds:Expiry",
    "daybook.holds:HoldTable.expire",
    "daybook.holds:Overdue",
    "daybook.holds:expire_overdue",
    "daybook.holds:open_table",
    "daybook.holds:overdue",
    "daybook.reports.model:NotReady",
    "daybook.settings:Holds",
]
# Importing Airflow reconfigures logging, so this runs in a process of its own.
PRINT_AIRFLOW_NAMES = """
import msgspec
from daybook.airflow.dags import build_dags
from daybook.airflow.operators import SendReportsOperator, SetWatermarkOperator
from daybook.airflow.outlets import build_report_asset
from daybook.airflow.plugin import DaybookPlugin
from daybook.airflow.runs import PlanReference

for operator in (SendReportsOperator, SetWatermarkOperator):
    print("name:", f"{operator.__module__}:{operator.__name__}({', '.join(operator.template_fields)})")
print("name: asset", build_report_asset("TYPE").uri)

def print_fields(type_info, path):
    for field in getattr(type_info, "fields", ()):
        print("name:", f"{path}.{field.encode_name}")
        print_fields(field.type, f"{path}.{field.encode_name}")

print_fields(msgspec.inspect.type_info(PlanReference), "xcom plan")
for each in (*DaybookPlugin.timetables, *DaybookPlugin.priority_weight_strategies):
    print("name:", "class", f"{each.__module__}.{each.__name__}")
for dag_id, dag in build_dags("dags/daybook_dags.py").items():
    for task in dag.tasks:
        print("name:", dag_id, "task", task.task_id, task.task_type)
    for name in dag.params:
        print("name:", dag_id, "param", name)
"""


def assert_pinned(group, names):
    snapshot, actual = SNAPSHOT_DIRECTORY / f"{group}.txt", sorted(set(names))
    if os.environ.get("UPDATE_PUBLIC_SURFACE"):
        snapshot.write_text("".join(f"{name}\n" for name in actual), encoding="utf-8")
    assert actual == snapshot.read_text(encoding="utf-8").splitlines()


def iter_json_paths(value, path, with_values=False):
    if isinstance(value, dict) and value:
        for key, child in value.items():
            if not (with_values and key in ("description", "summary") and isinstance(child, str)):
                yield from iter_json_paths(child, f"{path}.{key}", with_values)
    elif isinstance(value, list) and value:
        for child in value:
            yield from iter_json_paths(child, f"{path}[]", with_values)
    else:
        yield f"{path} = {value}" if with_values else path


def iter_model_keys(annotation, path):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"{path}.{field.alias or name}"
            yield from iter_model_keys(field.annotation, f"{path}.{field.alias or name}")
    elif isinstance(annotation, typing.TypeAliasType):
        yield from iter_model_keys(annotation.__value__, path)
    else:
        for argument in typing.get_args(annotation):
            yield from iter_model_keys(argument, path)


def iter_options(command, path):
    yield path
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        yield from (f"{path} {name}" for name in (parameter.opts if is_option else [parameter.metavar or "ARGUMENT"]))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_options(subcommand, f"{path} {name}")


def test_documented_imports_and_entry_points():
    names = [
        f"{path}({', '.join(inspect.signature(pkgutil.resolve_name(path)).parameters)})" for path in DOCUMENTED_IMPORTS
    ]
    names += [f"report.{field.name}" for field in dataclasses.fields(ScriptContext)]
    names += [f"{each.group} {each.name} = {each.value}" for each in distribution("airflow-daybook").entry_points]
    assert_pinned("python", names)


def test_commands_and_options():
    assert_pinned("commands", iter_options(typer.main.get_command(app), "daybook"))


def test_yaml_keys():
    models = {"daybook.yaml": Settings, "report.yaml": Definition, "test.yaml": Case}
    assert_pinned("yaml_keys", [key for name, model in models.items() for key in iter_model_keys(model, name)])


def test_openapi_schema():
    assert_pinned("openapi", iter_json_paths(create_api(None).openapi(), "api", with_values=True))


def test_metric_names():
    assert_pinned("metrics", [f"daybook_{name}" for name in HELP])


def test_dag_ids_task_ids_and_xcom_fields(tmp_path):
    (tmp_path / "daybook.yaml").write_text("sender: reports@acme.example\nholds: {table: seats}")
    (tmp_path / "reports/usage").mkdir(parents=True)
    (tmp_path / "reports/usage/report.yaml").write_text("depends_on: [orders]")
    bucket = Bucket("daybook_UTC_0700", "UTC", time(7), 1, ("UTC",))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "DAYBOOK_"))} | {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "DAYBOOK_HOME": str(tmp_path),
        "AIRFLOW_VAR_DAYBOOK_BUCKETS": encode_buckets({bucket: date(2026, 1, 1)}),
    }
    output = subprocess.check_output([sys.executable, "-c", PRINT_AIRFLOW_NAMES], env=env, text=True)

    names = [line.removeprefix("name: ") for line in output.splitlines() if line.startswith("name: ")]
    names += iter_json_paths(json.loads(env["AIRFLOW_VAR_DAYBOOK_BUCKETS"]), "variable daybook_buckets")
    assert_pinned("airflow", names)


def test_json_fields_and_view_columns(site):
    site.write_settings(archive={"url": (site.home.parent / "archive").as_uri()})
    site.write_tenants(3)
    site.relay.schedule_reply("rcpt", "550 5.1.1 No such user", to="t2@x.example")
    site.run_command("pause", "--tenant", "t3")
    site.run_day("--workers", 1, status=1)
    site.sql("insert into daybook.suppression (address, cause, reason) values ('t2@x.example', 'bounced', 'Test.')")
    [(token,)] = site.list_deliveries("token", "tenant_id = 't1'")
    event = {"event": "delivered", "email": "t1@x.example", "daybook_token": token, "sg_event_id": "1"}
    site.write_file("events.json", json.dumps([event]))
    commands = {
        "status": ["status", "--date", DAY],
        "missing": ["missing", "--date", DAY],
        "explain KEY": ["explain", f"t2:{DAY}:usage"],
        "explain --recipient": ["explain", "--recipient", "t2@x.example", "--date", DAY],
        "show": ["show", f"t1:{DAY}:usage"],
        "suppressions": ["suppressions"],
        "reconcile": ["reconcile", site.home / "events.json"],
    }

    outputs = {
        name: json.loads(site.run_command(*args, "--json", status=None).stdout) for name, args in commands.items()
    }

    assert_pinned("json_fields", [path for name in outputs for path in iter_json_paths(outputs[name], name)])
    columns = site.sql(
        "select lpad(ordinal_position::text, 2, '0'), column_name, data_type from information_schema.columns "
        "where table_name = 'delivery_status'"
    )
    assert_pinned("delivery_status", [" ".join(column) for column in columns])

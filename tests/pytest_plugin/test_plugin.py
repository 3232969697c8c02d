import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from daybook import scaffold
from tests.reports.homes import write_files

MANUAL = Path(__file__).parents[2] / "docs/reports.md"
EXAMPLE = re.search(r"```yaml\n(tenant: .*?)```", MANUAL.read_text(), re.DOTALL)[1]
ITEMS = "select item, units from public.facts where tenant = :tenant_id and at >= :window_start and at < :window_end"
CASE_HEADER = "tenant: {id: 007, timezone: Asia/Tokyo}\ndate: 2026-08-22\n"
TYPED = """
tables:
  app.kinds:
    - [007, 1.50, 0.1, yes, 2026-08-22, 2026-08-22 09:00, 90 minutes, [a, null], '{"n": [1]}', null, no]
expect:
  kinds:
    - [7, 1.5, 0.1, true, 2026-08-22, 2026-08-22 00:00Z, 90m, [a, null], {n: [1]}, null, no]
"""
FILES = {
    "usage/report.yaml": "title: Usage\nskip_if_empty: true",
    "usage/items.sql": ITEMS,
    "usage/test.yaml": EXAMPLE,
    "usage/tests/skipped.yml": EXAMPLE.replace("date: 2026-08-22", "date: 2026-08-01").split("expect")[0]
    + "outcome: skipped",
    "usage/tests/wrong_value.yaml": EXAMPLE.replace("units: 1200", "units: 1201"),
    "usage/tests/wrong_count.yaml": EXAMPLE.replace("2026-08-23 00:00", "2026-08-22 23:59"),
    "usage/tests/wrong_column.yaml": EXAMPLE.replace("units: 1200", "unit: 1200"),
    "usage/tests/wrong_text.yaml": EXAMPLE.replace('"1,200"', "Erasers").replace("[Not ours]", "Pencils"),
    "usage/tests/wrong_outcome.yaml": EXAMPLE.replace("date: 2026-08-22", "date: 2026-08-01"),
    "usage/tests/bad_input.yaml": EXAMPLE.replace("Too late, 1", "Too late, one"),
    "usage/tests/no_table.yaml": CASE_HEADER + "outcome: sent",
    "usage/tests/no_check.yaml": CASE_HEADER,
    "typed/report.yaml": "title: Typed",
    "typed/kinds.sql": "select * from app.kinds where id = :tenant_id",
    "typed/tests/schema.sql": "create schema app; create table app.kinds (id int, n numeric, f float4, b bool, d date,"
    " t timestamptz, i interval, a text[], j jsonb, x text, y text); -- 100%",
    "typed/tests/types.yaml": CASE_HEADER + TYPED,
    "late/report.yaml": "title: Late",
    "late/items.sql": ITEMS,
    "late/ready.sql": "select false",
    "late/test.yaml": CASE_HEADER + "outcome: not_ready",
    "held/report.yaml": "title: Held\nchecks: [odd, clean]\nsend_if: false",
    "held/items.sql": "select :tenant_id as name",
    "held/odd.sql": "select :tenant_id as name where :report_date::date = '2026-08-22'",
    "held/clean.sql": "select :tenant_id as name where false",
    "held/tests/held.yaml": CASE_HEADER + "outcome: held\nexpect: {odd: [[007]], clean: []}",
    "held/tests/skipped.yaml": CASE_HEADER.replace("08-22", "08-23") + "outcome: skipped",
    "not_a_type/tests/other.yaml": "some: thing",
}


def run_pytest(directory, *arguments):
    command = [sys.executable, "-m", "pytest", "-v", "-p", "daybook.pytest_plugin", *arguments]
    env = {"PATH": os.defpath, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home")
    write_files(directory, {"daybook.yaml": "sender: reports@acme.example"})
    write_files(directory / "reports", FILES)
    scaffold.write_report_type(directory, "new")
    return directory


@pytest.fixture(scope="module")
def output(home, postgres):
    postgres.create_database("real")
    postgres.execute("real", "create table facts as select 'real' as item")
    yield run_pytest(home, f"--daybook-database={postgres.get_conninfo('real')}")
    postgres.drop_database("real")


def test_only_the_right_expectations_pass(output):
    assert sorted(re.findall(r"reports/(\S+)::\w+ PASSED", output)) == [
        "held/tests/held.yaml",
        "held/tests/skipped.yaml",
        "late/test.yaml",
        "new/tests/one_day.yaml",
        "typed/tests/types.yaml",
        "usage/test.yaml",
        "usage/tests/skipped.yml",
    ]
    assert "8 failed, 7 passed" in output


@pytest.mark.parametrize(
    "message",
    [
        "wrong_value.yaml line 12: expected units to be 1201, but got 1200",
        "wrong_count.yaml line 11: expected 1 rows, but got 2 of (item, units)\n  - [Pencils, 1200]",
        "wrong_column.yaml line 12: there is no column unit. Did you mean units?",
        'wrong_text.yaml line 13: the e-mail does not show "Erasers"',
        'wrong_text.yaml line 14: the e-mail shows "Pencils"',
        "wrong_outcome.yaml line 1: expected the outcome sent, but it is skipped",
        'bad_input.yaml line 8: invalid input syntax for type integer: "one"',
        "no_check.yaml line 1: the test checks nothing",
    ],
)
def test_a_failure_names_its_line(output, message):
    assert message in output


def test_real_tables_are_inaccessible_and_scratch_databases_are_dropped(output, postgres):
    assert 'items.sql line 1: relation "public.facts" does not exist' in output
    assert postgres.execute("real", "table facts") == [("real",)]
    assert postgres.execute("real", "select from pg_database where datname like 'daybook_test%'") == []


def test_without_a_database_the_test_fails_and_says_how_to_give_one(home):
    output = run_pytest(home, "reports/late")
    assert "1 failed" in output
    assert "Set DAYBOOK_TEST_DATABASE" in output

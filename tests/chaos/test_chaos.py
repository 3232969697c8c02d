import os
import re
import subprocess
import sys
from pathlib import Path


def run_chaos(tmp_path, *args):
    """Return the exit status, the table and the whole output."""
    result = subprocess.run(
        [sys.executable, "-m", "bench.chaos", *map(str, args)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    table = {name: int(count.replace(",", "")) for count, name in re.findall(r"^ *([\d,]+)  (.+)", result.stdout, re.M)}
    return result.returncode, table, result.stdout + result.stderr


def test_every_kind_of_fault_leaves_no_duplicate_and_no_loss(tmp_path):
    status, table, output = run_chaos(tmp_path, "--deliveries", 1000, "--faults", 14, "--seed", 1)
    assert status == 0, output
    assert (table["faults"], table["duplicates"], table["unaccounted for"]) == (14, 0, 0)
    assert all(table[name] for name in ("received over SMTP", "received over HTTP", "written to storage"))


def test_duplicates_are_detected_when_fencing_is_disabled(tmp_path):
    status, table, output = run_chaos(tmp_path, "--deliveries", 400, "--faults", 8, "--seed", 6, "--no-fencing")
    assert status == 1, output
    assert table["duplicates"] > 0, output

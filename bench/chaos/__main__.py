"""`python -m bench.chaos`: exits 1 if the delivery promise is violated, or fewer than --faults were injected."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from bench.chaos.runner import run_chaos


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.chaos", description="Send through random faults.")
    parser.add_argument("--deliveries", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="default: a random one")
    parser.add_argument("--no-fencing", action="store_true", help="disable the fence check; the run must fail")
    options = parser.parse_args()
    if not 0 < 50 * options.faults <= options.deliveries:
        parser.error("--faults must be at least 1, and --deliveries at least 50 times --faults.")

    directory, started = Path(tempfile.mkdtemp(prefix="daybook-chaos-")), time.monotonic()
    directory.chmod(0o711)
    print(f"Seed {options.seed}. The workers log to {directory / 'logs'}.", flush=True)
    fault_counts, result = run_chaos(
        directory, options.deliveries, options.faults, options.seed, not options.no_fencing
    )

    violations = {name: len(items) for name, items in result.violations.items()}
    for section in ({"faults": fault_counts.total(), **dict(sorted(fault_counts.items()))}, result.counts, violations):
        print("", *(f"{count:>8,}  {name}" for name, count in section.items()), sep="\n")
    print(f"\nIt took {time.monotonic() - started:.0f} s.")
    if not result.passed:
        examples = "; ".join(f"{name}: {items[0]}" for name, items in result.violations.items() if items)
        print(f"The promise was broken. For example, {examples}. The ledger and the logs are in {directory}.")
        return 1
    shutil.rmtree(directory)
    if fault_counts.total() < options.faults:
        print("All messages were sent before all faults were injected. Increase --deliveries.")
        return 1
    print("The promise was kept.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""`make bench`: Daybook's speed and memory, compared with its peers. docs/performance.md gives the method."""

import argparse
import sys
from pathlib import Path

from bench import (
    approvals,
    archive,
    batches_and_variants,
    calendars,
    channel_isolation,
    checks,
    destination_operations,
    destination_transports,
    examples,
    http_relays,
    in_airflow,
    late_data,
    peer_comparison,
    plot,
    real_reports,
    recipient_lists,
    relay_events,
    scalability,
    variations,
    watermarks,
)
from bench.environment import open_environment
from bench.results import Results

PARTS = (
    "real",
    "shapes",
    "examples",
    "near",
    "far",
    "airflow",
    "variations",
    "batches",
    "lists",
    "gates",
    "archive",
    "http",
    "destinations",
    "growth",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size; 0.1 gives a short run")
    parser.add_argument("--plot", type=Path, help="draw the rates into this PNG file")
    options = parser.parse_args()
    parts, results = options.parts or PARTS, Results()

    def scale_count(count: int) -> int:
        return max(10, int(count * options.scale))

    with open_environment(scale_count(100_000)) as environment:
        if "real" in parts:
            real_reports.compare_with_peers(environment, results, scale_count(15_000))
            real_reports.compare_with_plain(environment, results, scale_count(15_000))
        if "shapes" in parts:
            real_reports.measure_shapes(environment, results, scale_count(3_000))
        if "examples" in parts:
            examples.measure_examples(environment, results, scale_count(2_000))
        if "near" in parts:
            peer_comparison.compare_with_local_relay(environment, results, scale_count(30_000))
        if "far" in parts:
            peer_comparison.compare_with_remote_relay(environment, results, scale_count(15_000))
        if "airflow" in parts:
            in_airflow.measure_run(environment, results, scale_count(100_000))
            in_airflow.measure_parsing(environment, results)
        if "variations" in parts:
            variations.measure_variations(environment, results, scale_count(10_000))
        if "batches" in parts:
            batches_and_variants.measure_batches_and_variants(environment, results, scale_count(10_000))
        if "lists" in parts:
            recipient_lists.measure_recipient_sync(environment, results, scale_count(1_000_000))
            watermarks.measure_watermarks(environment, results, scale_count(100_000))
            calendars.count_bucket_dags(results)
        if "gates" in parts:
            checks.measure_checks(environment, results, scale_count(10_000))
            approvals.measure_approvals(environment, results, scale_count(10_000))
        if "archive" in parts:
            archive.measure_archive(environment, results, scale_count(15_000))
            late_data.measure_late_data(environment, results, scale_count(10_000))
        if "http" in parts:
            http_relays.measure_http_relays(environment, results, scale_count(2_000))
            relay_events.measure_relay_events(environment, results, scale_count(10_000))
        if "destinations" in parts:
            destination_transports.measure_destination_transports(environment, results, scale_count(1_000))
            destination_operations.measure_destination_operations(environment, results, scale_count(10_000))
            channel_isolation.measure_channel_isolation(environment, results, scale_count(5_000))
        if "growth" in parts:
            in_airflow.measure_pages(
                scalability.measure_scalability(environment, results, scale_count(100_000)), results
            )
    if options.plot:
        plot.plot_rates(results.rates, options.plot)
    if results.missed_targets:
        print(f"\nMissed: {'; '.join(results.missed_targets)}")
    return bool(results.missed_targets)


sys.exit(main())

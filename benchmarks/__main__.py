"""Runs benchmark areas in sequence, then lists the missed targets."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from benchmarks import page
from benchmarks.measure import RECORD_VARIABLE, format_row, is_missed

# Each area's module, with its arguments.
DEFAULT_AREAS = {
    "commands": "commands",
    "sending": "fan_out",
    "output": "terminals output",
    "terminals": "terminals echo rest restart scale",
    "transcripts": "transcripts",
    "harnesses": "harnesses",
    "usage": "usage",
    "attention": "attention",
    "inbox": "inbox",
    "work": "work",
    "channels": "channels",
    "outside": "outside_dialogs",
    "ledger": "ledger",
    "dashboard": "dashboard",
    "ui": "terminal_ui",
    "hosts": "hosts",
}
LONG_AREAS = {
    "tenfold": "transcripts tenfold",
    "worktrees": "worktrees",
    "steering": "steering",
    "campaign": "campaign",
    "links": "host_campaign",
    "soak": "soak",
    "mishaps": "terminal_faults",
    "stores": "broken_stores",
}
DIRECTORY_AREAS = {"recordings": "terminals --recordings", "public": "transcripts --copy", "alarms": "replay"}
BENCHMARK_AREAS = DEFAULT_AREAS | LONG_AREAS | DIRECTORY_AREAS


def run_area(benchmark_area, arguments):
    """Returns the area's measurements, or None if its process failed."""
    print(f"\n# {benchmark_area}", flush=True)
    started_at = time.monotonic()
    with tempfile.NamedTemporaryFile() as record_file:
        command = [sys.executable, "-m", *f"benchmarks.{BENCHMARK_AREAS[benchmark_area]}".split(), *arguments]
        process = subprocess.run(command, env=os.environ | {RECORD_VARIABLE: record_file.name})
        print(f"({(time.monotonic() - started_at) / 60:.1f} min)")
        return None if process.returncode else [json.loads(line) for line in record_file]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    area_help = f"default: {', '.join(DEFAULT_AREAS)}; long: {', '.join(LONG_AREAS)}; on your own files: "
    parser.add_argument(
        "areas",
        nargs="*",
        help=area_help + ", ".join(f"{benchmark_area}=DIR" for benchmark_area in DIRECTORY_AREAS),
    )
    parser.add_argument("--record", action="store_true", help="write the measurements to docs/performance.md")
    options = parser.parse_args()
    area_selections = [argument.split("=", 1) for argument in options.areas or DEFAULT_AREAS]
    for benchmark_area, *directory in area_selections:
        if benchmark_area not in BENCHMARK_AREAS or bool(directory) != (benchmark_area in DIRECTORY_AREAS):
            parser.error(f"{'='.join([benchmark_area, *directory])} is not an area; --help lists the areas")

    missed_targets, failed_areas = [], []
    for benchmark_area, *directory in area_selections:
        if (rows := run_area(benchmark_area, directory)) is None:
            failed_areas.append(benchmark_area)
            continue
        missed_targets += (f"{benchmark_area}: {format_row(row)}" for row in rows if is_missed(row))
        if options.record:
            page.record_area(benchmark_area, rows)
    print("\n# Targets missed", *missed_targets or ["none"], sep="\n")
    if failed_areas:
        sys.exit(f"Areas that failed: {', '.join(failed_areas)}")


if __name__ == "__main__":
    main()

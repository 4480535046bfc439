"""Timing, and reporting of measurements against their targets."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.oko import Oko

RECORD_VARIABLE = "OKO_BENCHMARK_RECORD"  # the path of a file that receives each measurement as a JSON line
TIMED_HARNESSES = ("claude", "codex", "omp", "pi")  # the real CLIs that the areas launch


@contextmanager
def open_temporary_oko():
    with tempfile.TemporaryDirectory(prefix="oko-") as directory, Oko(Path(directory).resolve()) as oko:
        yield oko


def measure_seconds(job):
    started_at = time.perf_counter()
    job()
    return time.perf_counter() - started_at


def measure_interleaved(*jobs, round_count=15, after_each_round=lambda: None):
    """Returns each job's median seconds. Jobs are interleaved, so that load affects them equally."""
    samples = [[] for _ in jobs]
    for _ in range(round_count + 1):
        for job, durations_seconds in zip(jobs, samples, strict=True):
            durations_seconds.append(measure_seconds(job))
            after_each_round()
    return [statistics.median(durations_seconds[1:]) for durations_seconds in samples]


def compute_percentile(samples, fraction):
    return sorted(samples)[min(len(samples) - 1, int(fraction * len(samples)))]


def build_bare_python_job(oko):
    """Returns the baseline job for CLI commands: `python -c pass`."""
    return lambda: subprocess.run(
        [sys.executable, "-c", "pass"], env=oko.env, capture_output=True, check=True
    )


def wait_until_indexed(oko, on_poll=lambda: time.sleep(0.1)):
    while oko.call("sessions.agents", hours=0.001)["indexing"]:
        on_poll()


def format_duration(seconds):
    if seconds >= 2:
        return f"{seconds:,.1f} s"
    decimal_places = 2 if seconds < 0.001 else 1 if seconds < 0.02 else 0
    return f"{seconds * 1000:,.{decimal_places}f} ms"


def format_percentiles(delays_seconds):
    p50, p99 = (format_duration(compute_percentile(delays_seconds, fraction)) for fraction in (0.5, 0.99))
    return f"p50 {p50}, p99 {p99}"


def report_measurement(job, measurement, target=None, meets_target=None, *, chart_bar=None):
    """`measurement` is a string or a dict. `chart_bar` is a label and the speedup over the peer."""
    row = {"job": job, "figure": measurement, "target": target, "met": bool(meets_target), "bar": chart_bar}
    print(format_row(row), flush=True)
    if path := os.environ.get(RECORD_VARIABLE):
        with open(path, "a") as file:
            print(json.dumps({key: value for key, value in row.items() if value}), file=file)


def is_missed(row):
    return bool(row.get("target")) and not row.get("met")


def format_row(row):
    verdict = "MISSED" if is_missed(row) else "met"
    target = f"  [target: {row['target']}: {verdict}]" if row.get("target") else ""
    return f"{row['job']}: {format_measurement(row['figure'])}{target}"


def format_measurement(measurement):
    if not isinstance(measurement, dict):
        return str(measurement)
    return "; ".join(
        f"{key} {f'{value:,}' if isinstance(value, int) else value}" for key, value in measurement.items()
    )


def report_comparison(job, oko_seconds, peer_seconds, peer, target_speedup=None, *, chart_label=None):
    """Reports both durations and their ratio. `chart_label` is the ratio's label in the chart."""
    ratio = peer_seconds / oko_seconds
    measurement = (
        f"{format_duration(oko_seconds)}; {peer} {format_duration(peer_seconds)}, "
        f"{ratio:.{1 if ratio > 2.1 else 2}f} times as long"
    )
    target = (f"{target_speedup} times as fast", ratio >= target_speedup) if target_speedup else ()
    report_measurement(job, measurement, *target, chart_bar=chart_label and (chart_label, round(ratio, 2)))

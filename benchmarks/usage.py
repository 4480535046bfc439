"""`oko usage` over 750 MB of transcripts, cold and warm, against agentsview and ccusage."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import psutil

from benchmarks import agentsview, corpus
from benchmarks.agentsview import Agentsview
from benchmarks.measure import measure_seconds, report_comparison, report_measurement, wait_until_indexed
from benchmarks.transcripts import capture_output, open_cold_oko
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until

CCUSAGE_VERSION = "18.0.11"
_CCUSAGE_DIRECTORY = (Path(__file__).parent.parent / ".build/ccusage").resolve()
_CCUSAGE_PROGRAM = _CCUSAGE_DIRECTORY / "node_modules/.bin/ccusage"
_AGENTSVIEW_ARGUMENTS = ("usage", "daily", "--offline", "--all", "--json")
_TARGET_SPEEDUP = 3
_WARM_ROUND_COUNT = 5


def read_cpu_seconds(server_pid):
    """Of this process's finished children, and of the server and its finished children."""
    server_times = psutil.Process(server_pid).cpu_times()[:4] if server_pid else ()
    return sum(os.times()[2:4]) + sum(server_times)


def measure_job(job, round_count=1, server_pid=None):
    """Returns the median elapsed seconds, and the mean CPU seconds."""
    initial_cpu_seconds = read_cpu_seconds(server_pid)
    elapsed_seconds = statistics.median(measure_seconds(job) for _ in range(round_count))
    return elapsed_seconds, (read_cpu_seconds(server_pid) - initial_cpu_seconds) / round_count


def report_speedup(job, oko_times, peer, peer_times):
    report_comparison(job, oko_times[0], peer_times[0], peer, _TARGET_SPEEDUP)
    report_comparison(f"{job}, CPU time", oko_times[1], peer_times[1], peer)


def compare_usage(directory):
    with open_cold_oko(directory) as oko:
        peer = Agentsview(oko.home)
        shutil.rmtree(peer.state, ignore_errors=True)
        for path in oko.home.rglob("*.jsonl"):  # all start with the files in the page cache
            path.read_bytes()

        def run_oko():
            return capture_output(oko, OKO_PATH, "usage", "--json")

        def run_agentsview(**env):
            return peer.run(*_AGENTSVIEW_ARGUMENTS, **env)

        def run_cold_agentsview():
            peer.run("sync", AGENTSVIEW_NO_DAEMON="1")  # with no daemon, `usage` does not create the database
            run_agentsview(AGENTSVIEW_NO_DAEMON="1")

        cold_times = measure_job(run_oko)
        # It has no cache, so each run is both cold and warm. It reads only Claude Code's files.
        ccusage_command = (shutil.which("node"), _CCUSAGE_PROGRAM, "daily", "--offline", "--json")
        ccusage_times = measure_job(lambda: capture_output(oko, *ccusage_command))
        report_speedup("Cold `usage`", cold_times, "ccusage", ccusage_times)
        report_speedup("Cold `usage`", cold_times, "agentsview", measure_job(run_cold_agentsview))

        warm_times = measure_job(run_oko, _WARM_ROUND_COUNT)
        peer_times = measure_job(lambda: run_agentsview(AGENTSVIEW_NO_DAEMON="1"), _WARM_ROUND_COUNT)
        report_speedup("Warm `usage`, with no service", warm_times, "ccusage", ccusage_times)
        report_speedup("Warm `usage`, with no service", warm_times, "agentsview with no daemon", peer_times)
        compare_with_servers(oko, peer, run_oko, run_agentsview)
        report_measurement("Total cost", f"${json.loads(run_oko())['total']['cost']:,.2f}")


def compare_with_servers(oko, peer, run_oko, run_agentsview):
    with peer.run_daemon() as daemon_pid:
        run_agentsview()
        peer_times = measure_job(run_agentsview, _WARM_ROUND_COUNT, daemon_pid)
    oko.get_output("up")
    wait_until_indexed(oko)
    run_oko()
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    poll_until(lambda: not service.children(), "the workers' exit")  # which adds their CPU time to its own
    service_times = measure_job(run_oko, _WARM_ROUND_COUNT, service.pid)
    report_speedup("Warm `usage`, with a service", service_times, "agentsview with its daemon", peer_times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated files here")
    args = parser.parse_args()
    if not _CCUSAGE_PROGRAM.exists():
        command = ["npm", "install", "--silent", "--prefix", _CCUSAGE_DIRECTORY, f"ccusage@{CCUSAGE_VERSION}"]
        subprocess.run(command, check=True)
    agentsview.enter_network_namespace()
    with tempfile.TemporaryDirectory(prefix="oko-") as temporary_directory:
        directory = (args.keep or Path(temporary_directory)).resolve() / "usage"
        if not directory.exists():
            corpus.generate_corpus(directory / "home", session_count=640, megabytes=750)
        compare_usage(directory)


if __name__ == "__main__":
    main()

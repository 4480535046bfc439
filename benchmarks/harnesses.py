"""The stores of OpenCode, Copilot CLI and Gemini CLI, and what those CLIs cost where they are absent."""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial

import psutil

from benchmarks import agentsview, corpus
from benchmarks.agentsview import Agentsview
from benchmarks.measure import (
    compute_percentile,
    format_duration,
    format_percentiles,
    measure_seconds,
    open_temporary_oko,
    report_comparison,
    report_measurement,
    wait_until_indexed,
)
from benchmarks.transcripts import run_sessions_command
from tests.support.transcripts.copilot_writer import CopilotWriter
from tests.support.transcripts.gemini_writer import GeminiWriter
from tests.support.transcripts.opencode_writer import OpenCodeWriter

WRITER_CLASSES = (OpenCodeWriter, CopilotWriter, GeminiWriter)
SESSION_COUNT = 1000
_JOBS = ("absent", "index", "feed")
_APPEND_COUNT = 200
_REST_SECONDS = 10
_PACKAGE_PATTERN = "|".join(writer_class.harness for writer_class in WRITER_CLASSES)
_MODULE_PATTERN = rf"oko\.harness\.(?:{_PACKAGE_PATTERN})\b[\w.]*"
# `-X importtime` omits a module that `import_module` loads, such as a harness's package.
_COMMAND_SCRIPT = """
import importlib.util, sys
def import_module(name, package=None):
    __import__(name := importlib.util.resolve_name(name, package))
    return sys.modules[name]
importlib.import_module = import_module
from oko.cli.main import run
sys.exit(run())
"""
# Prints the bytes that the modules in its arguments allocate, beyond those of the other harnesses.
_MEMORY_SCRIPT = """
import gc, importlib, sys, tracemalloc
for name in ("claude", "codex", "demo", "omp", "pi"):
    harness = importlib.import_module(f"oko.harness.{name}").HARNESS
    harness.driver, harness.hooks, harness.transcripts.decoder
tracemalloc.start()
for name in sys.argv[1:]:
    importlib.import_module(name)
gc.collect()
print(tracemalloc.get_traced_memory()[0])
"""


def write_sessions(home, writer_class, generator):
    """Each has two turns, of 1 to 8 calls each."""
    for index in range(SESSION_COUNT):
        writer = writer_class(
            home, cwd=f"/srv/project{index % 12}", now=time.time() - 86400 * (2 + index % 50)
        )
        for _ in range(2):
            writer.add_user_message(generator.sample_text(116, 904))
            for _ in range(generator.random.randint(1, 8)):
                call = f"call_{writer.generate_id()}"
                writer.add_tool_call(call, f"cat {generator.sample_text(124, 578)}")
                writer.add_tool_result(call, generator.sample_text(531, 2130))
            writer.add_answer(f"{generator.sample_text(128, 678)} finished")
        writer.save()


def compare_cold_index(oko, harness):
    megabytes = sum(len(path.read_bytes()) for path in oko.home.rglob("*") if path.is_file()) / 1e6
    peer = Agentsview(oko.home)
    peer_seconds = measure_seconds(lambda: peer.run("sync", AGENTSVIEW_NO_DAEMON="1"))
    oko_seconds = measure_seconds(lambda: run_sessions_command(oko, "search", "finished"))
    shutil.rmtree(peer.state)
    sessions = json.loads(run_sessions_command(oko, "agents", "--hours", "2000"))["sessions"]
    assert len(sessions) == SESSION_COUNT
    job = f"Cold index and a search, {SESSION_COUNT:,} sessions of {harness}, {megabytes:.0f} MB"
    report_comparison(job, oko_seconds, peer_seconds, "agentsview's `sync`", 3)


def measure_feed_delay(oko, writer_class):
    writer = writer_class(oko.home, now=time.time()).add_user_message("hello").save()
    oko.get_output("up")
    wait_until_indexed(oko)
    with oko.open_feed() as feed:
        feed.request("feed.subscribe", id=writer.session, to="messages")

        def save_and_wait(text):
            writer.save()
            feed.wait_until(lambda event: event["type"] == "messages" and text in json.dumps(event))

        delays_seconds = []
        for index in range(2 * _APPEND_COUNT):
            writer.add_user_message(text := f"appended {index}.")
            delays_seconds.append(measure_seconds(partial(save_and_wait, text)))
            time.sleep(0.02)
    # The service imports its remaining code 0.4 s after its start, which delays every store alike.
    phases = {
        "": delays_seconds[:_APPEND_COUNT],
        ", after the service's start-up": delays_seconds[_APPEND_COUNT:],
    }
    for phase, samples in phases.items():
        report_measurement(
            f"From a new record of {writer.harness} to the feed{phase}",
            format_percentiles(samples),
            "p99 under 50 ms",
            compute_percentile(samples, 0.99) < 0.05,
        )


def count_reads_at_rest(oko):
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    while service.children():  # the indexer's workers
        time.sleep(1)
    time.sleep(3)
    initial_count = service.io_counters().read_count
    time.sleep(_REST_SECONDS)
    return service.io_counters().read_count - initial_count


def measure_absent_clis():
    with open_temporary_oko() as oko:

        def measure_imports(*arguments):
            """Returns the seconds that the three packages take, and those that all imports take."""
            command = [sys.executable, "-X", "importtime", "-c", _COMMAND_SCRIPT, *arguments]
            log = subprocess.run(command, env=oko.env, capture_output=True, text=True, check=True).stderr
            rows = re.findall(r"(\d+) \| +\d+ \| +(\S+)", log)
            own_rows = [row for row in rows if re.fullmatch(_MODULE_PATTERN, row[1])]
            return [sum(int(row[0]) for row in selection) / 1e6 for selection in (own_rows, rows)]

        for description in ("with no service", "with a service"):
            samples = [measure_imports("sessions", "agents") for _ in range(9)]
            own_seconds, total_seconds = map(statistics.median, zip(*samples, strict=True))
            report_measurement(
                f"Imports for three absent CLIs in `sessions agents`, {description}",
                f"{format_duration(own_seconds)} of {format_duration(total_seconds)}",
                "none",
                not own_seconds,
            )
            oko.get_output("up", env={"PYTHONPROFILEIMPORTTIME": "1"})
        read_count = count_reads_at_rest(oko)
        modules = re.findall(_MODULE_PATTERN, (oko.state / "logs/service.err").read_text())
        command = [sys.executable, "-c", _MEMORY_SCRIPT, *modules]
        byte_count = int(subprocess.check_output(command, env=oko.env))
        report_measurement(
            "The service's memory for three absent CLIs", f"{byte_count / 1e6:.2f} MB", "none", not byte_count
        )
        return read_count


def measure_store(writer_class, jobs, generator, baseline_read_count):
    with open_temporary_oko() as oko:
        write_sessions(oko.home, writer_class, generator)
        if "index" in jobs:
            compare_cold_index(oko, writer_class.harness)
        else:
            run_sessions_command(oko, "search", "finished")  # builds the index
        if "feed" in jobs:
            measure_feed_delay(oko, writer_class)
        # The other stores are files, as in the `transcripts` area.
        if "feed" in jobs and "absent" in jobs and writer_class is OpenCodeWriter:
            read_count = count_reads_at_rest(oko)
            report_measurement(
                f"The service's reads in {_REST_SECONDS} s at rest, with OpenCode's database",
                f"{read_count}; with an empty home {baseline_read_count}",
                "no polling",
                read_count < baseline_read_count + _REST_SECONDS,
            )


def main():
    writer_classes = {writer_class.harness: writer_class for writer_class in WRITER_CLASSES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=_JOBS, help="default: all")
    parser.add_argument("--harness", choices=writer_classes, help="of index and feed; default: all")
    options = parser.parse_args()
    jobs = options.jobs or _JOBS
    if "index" in jobs:
        agentsview.enter_network_namespace()
    baseline_read_count = measure_absent_clis() if "absent" in jobs else None
    if "index" in jobs or "feed" in jobs:
        generator = corpus.TextGenerator(seed=1)
        generator.refill_pool()
        for harness in [options.harness] if options.harness else writer_classes:
            measure_store(writer_classes[harness], jobs, generator, baseline_read_count)


if __name__ == "__main__":
    main()

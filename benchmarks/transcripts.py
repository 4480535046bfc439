"""Transcript reading, against agentsview and jq."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks import agentsview, corpus
from benchmarks.agentsview import Agentsview
from benchmarks.measure import (
    format_duration,
    measure_interleaved,
    measure_seconds,
    report_comparison,
    report_measurement,
    wait_until_indexed,
)
from tests.support.oko import OKO_PATH, Oko
from tests.support.transcripts.writers import ClaudeWriter

TRANSCRIPT_ROOTS = {
    "claude": ".claude/projects",
    "codex": ".codex/sessions/2026/01",
    "omp": ".omp/agent/sessions",
    "pi": ".pi/agent/sessions",
}

# The same entries, with the reference's fields.
JQ_MESSAGES_FILTER = """
select(.type == "user" or .type == "assistant") | .timestamp as $at | .type as $kind | .message.content
| (if type == "string" then {text: .} else .[] end)
| {at: $at, kind: (if .type == "tool_result" or .type == "thinking" then .type else $kind end),
   text: (.text // .thinking // .content // ""),
   calls: (if .name then [{id, tool: .name, arguments: .input}] else [] end),
   call: .tool_use_id, error: (.is_error // false)}
"""


def capture_output(oko, *command):
    return subprocess.run(command, env=oko.env, capture_output=True, check=True).stdout


def run_sessions_command(oko, *arguments):
    return capture_output(oko, OKO_PATH, "sessions", *arguments, "--json")


def read_rss_megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


@contextmanager
def open_cold_oko(directory):
    with Oko(directory) as oko:
        shutil.rmtree(oko.state, ignore_errors=True)
        yield oko


def compare_with_agentsview(directory, words=None, size=None):
    """A `size` marks a generated corpus, which has targets for cold runs, and bars in the chart."""
    words = words or dict(
        zip(
            ("the most frequent word", "a mid-frequency word", "a rare word"),
            corpus.get_sample_words(),
            strict=True,
        )
    )
    with open_cold_oko(directory) as oko:
        peer = Agentsview(oko.home)
        shutil.rmtree(peer.state, ignore_errors=True)
        for path in oko.home.rglob("*.jsonl"):  # both start with the files in the page cache
            path.read_bytes()
        sync_seconds = measure_seconds(lambda: peer.run("sync", AGENTSVIEW_NO_DAEMON="1"))
        index_seconds = measure_seconds(
            lambda: run_sessions_command(oko, "search", next(iter(words.values())))
        )
        chart_label = size and f"Cold index of {size}; agentsview"
        report_comparison(
            "Cold index and a search",
            index_seconds,
            sync_seconds,
            "its `sync`",
            size and 3,
            chart_label=chart_label,
        )
        shutil.rmtree(oko.state)
        ranking_seconds = measure_seconds(
            lambda: (oko.get_output("up"), run_sessions_command(oko, "attention"))
        )
        live_count = len(oko.call("sessions.agents")["sessions"])
        report_comparison(
            f"Cold `oko up` to a ranking of {live_count} live",
            ranking_seconds,
            sync_seconds,
            "its `sync`",
            size and 5,
        )
        service = psutil.Process(oko.call("service.status")["service"]["pid"])
        peak_megabytes = [0.0]

        def sample_memory():
            peak_megabytes.append(
                sum(
                    read_rss_megabytes(process.pid)
                    for process in [service, *service.children()]
                    if process.is_running()
                )
            )
            time.sleep(0.1)

        wait_until_indexed(oko, sample_memory)
        with peer.run_daemon() as daemon_pid:
            compare_warm_commands(oko, peer, words, size)
            oko_megabytes, peer_megabytes = read_rss_megabytes(service.pid), read_rss_megabytes(daemon_pid)
        measurement = (
            f"{oko_megabytes:.0f} MB ({max(peak_megabytes):.0f} MB with the workers of a cold index); "
            f"its daemon {peer_megabytes:.0f} MB"
        )
        report_measurement(
            "The service's memory",
            measurement,
            "less, and under 150 MB",
            oko_megabytes < min(peer_megabytes, 150),
        )


def compare_warm_commands(oko, peer, words, size):
    def compare_commands(job, oko_arguments, peer_arguments, key, round_count, chart_label=None):
        run_functions = (
            partial(run_sessions_command, oko, *oko_arguments),
            partial(peer.run, "session", *peer_arguments, "--json"),
        )
        oko_row_count, peer_row_count = (len(json.loads(run())[key] or ()) for run in run_functions)
        job = f"{job}, {oko_row_count} rows" + f" (the peer {peer_row_count})" * (
            peer_row_count != oko_row_count
        )
        durations_seconds = measure_interleaved(*run_functions, round_count=round_count)
        report_comparison(
            job,
            *durations_seconds,
            f"its `{peer_arguments[0]}`",
            2,
            chart_label=size and chart_label and f"{chart_label} {size}; agentsview",
        )

    list_week_arguments = ("list", "--since", "7d", "--include-one-shot", "--limit", "500")
    compare_commands("`agents`", ["agents"], ["list"], "sessions", 9)
    compare_commands(
        "`agents` for a week",
        ["agents", "--hours", "168"],
        list_week_arguments,
        "sessions",
        9,
        "A week's sessions in",
    )
    for index, (name, word) in enumerate(words.items()):
        chart_label = None if index else "A search of"
        compare_commands(
            f"`search` for {name}",
            ["search", word, "--limit", "50"],
            ["search", word],
            "matches",
            3,
            chart_label,
        )


def copy_transcripts(directory, home):
    """Each file keeps its directory's name, one level under its harness's root, as both readers expect."""
    for harness, root in TRANSCRIPT_ROOTS.items():
        for path in (directory / harness).rglob("*.jsonl"):
            parent = home / root / ("01" if harness == "codex" else path.parent.name)
            parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, parent / path.name)


def measure_messages(directory):
    with open_cold_oko(directory) as oko:
        (path,) = oko.home.rglob("*.jsonl")
        oko.get_output("up")
        run_functions = (
            partial(run_sessions_command, oko, "messages", path.stem),
            partial(capture_output, oko, "jq", "-c", JQ_MESSAGES_FILTER, path),
        )
        texts = [entry["text"] for entry in json.loads(run_functions[0]())["messages"]]
        assert texts == [json.loads(line)["text"] for line in run_functions[1]().splitlines()]
        job = f"`messages --json`, {len(texts):,} entries of {path.stat().st_size / 1e6:.0f} MB"
        report_comparison(
            job,
            *measure_interleaved(*run_functions, round_count=7),
            "jq",
            2,
            chart_label="The messages of a 50 MB session; jq",
        )


def measure_append(directory):
    with open_cold_oko(directory) as oko:
        small_writer = ClaudeWriter(oko.home, "small", now=time.time()).add_user_message("hello").save()
        large_writer = ClaudeWriter(oko.home, "long", now=time.time())
        large_writer.path.touch()
        oko.get_output("up")
        wait_until_indexed(oko)
        with oko.open_feed() as feed:

            def append_and_wait_for_event(writer):
                writer.add_user_message("appended").save()
                feed.wait_until(lambda event: event["type"] == "messages")

            def append_until_searchable(writer):
                writer.add_user_message(word := f"mark{time.monotonic_ns()}").save()
                assert oko.call("sessions.search", words=word)["matches"]

            for job, name in ((append_until_searchable, "a search"), (append_and_wait_for_event, "the feed")):
                for writer in (small_writer, large_writer) if job is append_and_wait_for_event else ():
                    feed.request("feed.subscribe", id=writer.session, to="messages")
                small_file_seconds, large_file_seconds = measure_interleaved(
                    partial(job, small_writer), partial(job, large_writer), round_count=50
                )
                measurement = (
                    f"{format_duration(large_file_seconds)} "
                    f"at {large_writer.path.stat().st_size / 1e9:.1f} GB; "
                    f"{format_duration(small_file_seconds)} in a new file"
                )
                report_measurement(
                    f"From an append to {name}",
                    measurement,
                    "at most 2 times",
                    large_file_seconds < 2 * small_file_seconds,
                )


def measure_send(directory):
    with open_cold_oko(directory) as oko:
        oko.start("agent")
        interfaces = {
            "the command": partial(run_sessions_command, oko, "send", "agent", "--text", "hello", "--submit"),
            "the socket": partial(oko.call, "sessions.send", id="agent", text="hello", submit=True),
        }
        cold_samples, warm_samples = (
            {interface: [] for interface in interfaces},
            {interface: [] for interface in interfaces},
        )

        def sample_sends(samples):
            for interface, job in interfaces.items():
                oko.wait_for_state("agent", "idle")
                samples[interface].append(measure_seconds(job))

        wait_until_indexed(oko, partial(sample_sends, cold_samples))
        for _ in range(30):
            sample_sends(warm_samples)
        for interface in interfaces:
            cold_seconds, warm_seconds = (
                statistics.median(cold_samples[interface]),
                statistics.median(warm_samples[interface]),
            )
            measurement = f"{format_duration(cold_seconds)}; usually {format_duration(warm_seconds)}"
            report_measurement(
                f"A send by {interface} during a cold index",
                measurement,
                "at most 2 times",
                cold_seconds <= 2 * warm_seconds,
            )


# Each part's measurement function, its directory name, and the function that generates its transcripts.
BENCHMARK_GROUPS = {
    "corpus": (
        partial(compare_with_agentsview, size="350 MB"),
        "corpus",
        partial(corpus.generate_corpus, session_count=300, megabytes=350),
    ),
    "messages": (measure_messages, "session", partial(corpus.write_large_session, megabytes=50)),
    "append": (measure_append, "gigabyte", partial(corpus.write_large_session, megabytes=1000)),
    "send": (measure_send, "corpus", partial(corpus.generate_corpus, session_count=300, megabytes=350)),
    "tenfold": (
        partial(compare_with_agentsview, size="3.5 GB"),
        "tenfold",
        partial(corpus.generate_corpus, session_count=3000, megabytes=3500),
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(BENCHMARK_GROUPS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated files here, for a day")
    parser.add_argument(
        "--copy", type=Path, metavar="DIR", help="transcripts to use: claude/, codex/, omp/, pi/"
    )
    args = parser.parse_args()
    agentsview.enter_network_namespace()
    with tempfile.TemporaryDirectory(prefix="oko-") as temporary_directory:
        if args.copy:
            copy_transcripts(args.copy, Path(temporary_directory, "home"))
            compare_with_agentsview(
                Path(temporary_directory), {f"`{word}`": word for word in ("the", "error", "timeout")}
            )
        for part in args.parts or ([] if args.copy else list(BENCHMARK_GROUPS)[:-1]):
            measure, name, generate_transcripts = BENCHMARK_GROUPS[part]
            directory = (args.keep or Path(temporary_directory)).resolve() / name
            if not directory.exists():
                generate_transcripts(directory / "home")
            measure(directory)


if __name__ == "__main__":
    main()

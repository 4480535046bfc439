"""Sign-to-feed latency, the duration of a policy pass, and `sessions attention` against agentsview."""

import threading
import time
from contextlib import closing, contextmanager

from benchmarks import agentsview, corpus
from benchmarks.measure import (
    compute_percentile,
    format_duration,
    format_percentiles,
    measure_interleaved,
    open_temporary_oko,
    report_comparison,
    report_measurement,
    wait_until_indexed,
)
from oko.io.rpc.connection import Connection
from tests.support.transcripts.writers import WRITER_CLASSES

LIVE_SESSION_COUNT = 200
SAMPLE_COUNT = 300
CALLS_PER_SECOND = 1  # per live session


def write_live_sessions(home, session_count):
    writers = [
        WRITER_CLASSES[index % len(WRITER_CLASSES)](home, now=time.time() - 200)
        for index in range(session_count)
    ]
    for writer in writers:
        writer.add_user_message("Fix the parser.")
        for step in range(20):
            writer.add_tool_call(f"c{step}", f"pytest -k case{step}").add_tool_result(
                f"c{step}", "1 passed in 0.2s\n" * 20
            )
        writer.save()
    return writers


@contextmanager
def append_continuously(writers):
    stop_event = threading.Event()

    def append_calls():
        started_at, step = time.monotonic(), 0
        while not stop_event.wait(
            max(started_at + step / len(writers) / CALLS_PER_SECOND - time.monotonic(), 0)
        ):
            writer, step = writers[step % len(writers)], step + 1
            writer.now = time.time() - 3
            writer.add_tool_call(f"w{step}", f"cat file{step}.py").add_tool_result(
                f"w{step}", f"line {step}\n" * 100
            ).save()

    thread = threading.Thread(target=append_calls)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def measure_sign_latency():
    def build_ranking_predicate(writer, expected):
        return lambda event: (
            event["type"] == "attention"
            and expected == any(agent["session"] == writer.session for agent in event["agents"])
        )

    with open_temporary_oko() as oko:
        active_writers, probe_writers = (
            write_live_sessions(oko.home, LIVE_SESSION_COUNT),
            write_live_sessions(oko.home, len(WRITER_CLASSES)),
        )
        oko.get_output("up")
        assert oko.call("sessions.policy_run")["examined"] == LIVE_SESSION_COUNT + len(probe_writers)
        delays_seconds = []
        with oko.open_feed() as feed, append_continuously(active_writers):
            for sample in range(SAMPLE_COUNT):
                probe = probe_writers[sample % len(probe_writers)]
                probe.now = time.time() - 1
                probe.add_provider_error("Overloaded")
                started_at = time.perf_counter()
                probe.save()
                feed.wait_until(build_ranking_predicate(probe, True))
                delays_seconds.append(time.perf_counter() - started_at)
                probe.add_user_message("Again.").save()
                feed.wait_until(build_ranking_predicate(probe, False))
                time.sleep(sample % 7 * 0.005)  # varies the record's offset between two passes
    job = f"From the record that completes a sign to the feed, {LIVE_SESSION_COUNT} sessions writing"
    report_measurement(
        job,
        format_percentiles(delays_seconds),
        "p99 under 100 ms",
        compute_percentile(delays_seconds, 0.99) < 0.1,
    )


def measure_policy_pass():
    with open_temporary_oko() as small_home, open_temporary_oko() as large_home:
        connections = []
        for oko, old_session_count in ((small_home, 50), (large_home, 5000)):
            corpus.write_old_sessions(oko.home, old_session_count)
            write_live_sessions(oko.home, 50)
            oko.get_output("up")
            wait_until_indexed(oko)
            connections.append(Connection(str(oko.state / "oko.sock")))
        with closing(connections[0]), closing(connections[1]):
            for job, method in (
                ("A full pass", "sessions.policy_run"),
                ("A pass with no change", "sessions.attention"),
            ):
                small_home_seconds, large_home_seconds = measure_interleaved(
                    *(
                        lambda connection=connection, name=method: connection.call(name, {})
                        for connection in connections
                    ),
                    round_count=200,
                )
                measurement = (
                    f"{format_duration(small_home_seconds)} with 50 old transcripts, "
                    f"{format_duration(large_home_seconds)} with 5,000"
                )
                report_measurement(
                    f"{job}, 50 live",
                    measurement,
                    "the same, within 10%",
                    large_home_seconds <= 1.1 * small_home_seconds,
                )


def compare_with_agentsview():
    with open_temporary_oko() as oko:
        for writer in write_live_sessions(oko.home, LIVE_SESSION_COUNT)[:20]:
            writer.add_provider_error("Overloaded").save()
        peer = agentsview.Agentsview(oko.home)
        peer.run("sync")
        oko.get_output("up")
        wait_until_indexed(oko)
        with peer.run_daemon():
            for suffix, chart_label in (
                ("", "`sessions attention`; agentsview"),
                (", with no service", None),
            ):
                assert len(oko.get_json("sessions", "attention")["agents"]) == 20
                durations_seconds = measure_interleaved(
                    lambda: oko.get_output("sessions", "attention"), lambda: peer.run("session", "list")
                )
                report_comparison(
                    f"`sessions attention`{suffix}",
                    *durations_seconds,
                    "agentsview's `session list`",
                    2,
                    chart_label=chart_label,
                )
                oko.get_output("down")


def main():
    agentsview.enter_network_namespace()
    measure_sign_latency()
    measure_policy_pass()
    compare_with_agentsview()


if __name__ == "__main__":
    main()

"""The inbox: its commands against `python -c pass`, and the latency from a change to the feed."""

import time

from benchmarks.measure import (
    build_bare_python_job,
    compute_percentile,
    format_duration,
    format_percentiles,
    measure_interleaved,
    open_temporary_oko,
    report_measurement,
    wait_until_indexed,
)
from oko.core.times import parse_time
from tests.support.transcripts.writers import WRITER_CLASSES

SESSION_COUNT = 1000
UNREAD_COUNT = 20
SAMPLE_COUNT = 100
TARGET_RATIO = 3  # times `python -c pass`


def write_finished_sessions(home):
    writers = [
        WRITER_CLASSES[index % len(WRITER_CLASSES)](home, now=time.time() - 200)
        for index in range(SESSION_COUNT)
    ]
    for writer in writers:
        writer.add_user_message("Fix the parser.").add_tool_call("c", "pytest").add_tool_result(
            "c", "1 passed"
        )
        writer.add_answer("The parser keeps the last line now.").save()
    return writers


def measure_commands(oko, description, *commands):
    baseline_seconds, *durations_seconds = measure_interleaved(
        build_bare_python_job(oko), *(lambda line=line: oko.get_output(*line.split()) for line in commands)
    )
    for command, seconds in zip(commands, durations_seconds, strict=True):
        report_measurement(
            f"`oko {command}`, {description}",
            f"{format_duration(seconds)}, {seconds / baseline_seconds:.1f} times `python -c pass`",
            f"at most {TARGET_RATIO} times",
            seconds <= TARGET_RATIO * baseline_seconds,
        )


def measure_latency(oko, job, kind, create_item, remove_item):
    delays_seconds, item_ages_seconds = [], []
    with oko.open_feed() as feed:
        for _ in range(SAMPLE_COUNT):
            started_at = time.perf_counter()
            create_item()
            item = feed.wait_until(lambda event: event["type"] == "inbox" and event.get("kind") == kind)
            delays_seconds.append(time.perf_counter() - started_at)
            item_ages_seconds.append(time.time() - parse_time(item["at"]))
            remove_item()
            feed.wait_until(lambda event, item=item: event.get("gone") and event.get("id") == item["id"])
    report_measurement(
        f"{job}, {SESSION_COUNT:,} sessions",
        format_percentiles(delays_seconds),
        "p99 under 100 ms",
        compute_percentile(delays_seconds, 0.99) < 0.1,
    )
    if kind == "permission":  # its `at` is when Oko read the dialog from the screen
        report_measurement(
            "From reading a dialog on the screen to its item on the feed",
            format_percentiles(item_ages_seconds),
        )


def main():
    with open_temporary_oko() as oko:
        writer = write_finished_sessions(oko.home)[0]
        oko.start("a")
        wait_until_indexed(oko)
        items = oko.call("inbox.list")["items"]
        assert len(items) == SESSION_COUNT
        oko.call("inbox.read", ids=[item["id"] for item in items[UNREAD_COUNT:]])
        description = f"{SESSION_COUNT:,} sessions, {UNREAD_COUNT} unread items"
        measure_commands(oko, description, "inbox", "status --line")
        writer.add_user_message("Again.").save()
        measure_latency(
            oko,
            "From an outside turn's end to its item on the feed",
            "finished",
            lambda: writer.advance_clock(-1).add_answer("Done.").save(),
            lambda: writer.add_user_message("Again.").save(),
        )
        measure_latency(
            oko,
            "From a send that opens a dialog to its item on the feed",
            "permission",
            lambda: oko.call("sessions.send", id="a", text="ask: true", submit=True),
            lambda: (
                oko.call("sessions.answer", id="a", decision="deny"),
                oko.call("sessions.wait", ids=["a"], until="idle"),
            ),
        )
        oko.get_output("down", "--all")
        measure_commands(oko, "with no service", "status --line")


if __name__ == "__main__":
    main()

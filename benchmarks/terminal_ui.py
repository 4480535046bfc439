"""The terminal UI in a PTY: keys, the first frame, a dialog's delay, key to repaint, and CPU at rest."""

import argparse
import random
import statistics
import sys
import time
from contextlib import contextmanager

import psutil

from benchmarks.measure import (
    compute_percentile,
    format_duration,
    format_percentiles,
    open_temporary_oko,
    report_measurement,
    wait_until_indexed,
)
from tests.support.transcripts.writers import ClaudeWriter
from tests.support.tui.pty_ui import PtyUi

TERMINAL_SIZE = (120, 36)
EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class EmptyApp(App):
    def compose(self):
        yield Static("first frame")
EmptyApp().run()
"""
# Four calls a second: at ten, the processes of 50 agents alone saturate 2 cores.
STREAMING_TASK = "\n".join(["run: exec sleep 0.25"] * 3000)


@contextmanager
def open_fleet(external_count):
    """Yields an `Oko` whose service lists `external_count` idle sessions outside Oko, in 12 directories."""
    with open_temporary_oko() as oko:
        for number in range(external_count):
            writer = ClaudeWriter(oko.home, cwd=f"/srv/service{number % 12}", now=time.time() - 600 - number)
            writer.add_user_message(f"Task {number}").add_answer("Done.").save()
        oko.get_output("up")
        wait_until_indexed(oko)
        time.sleep(1)  # the background actors start after a delay
        yield oko


def pump_output(ui, seconds):
    deadline = time.monotonic() + seconds
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        ui.pump_io(remaining_seconds)


def measure_first_frame(open_terminal, text):
    started_at = time.perf_counter()
    with open_terminal() as terminal:
        terminal.wait_until_displayed(text)
        return time.perf_counter() - started_at


def measure_startup_and_rest(scale):
    agent_count = 200 // scale
    with open_fleet(agent_count) as oko:
        env = oko.env | {"TERM": "xterm-256color"}
        jobs = (
            (lambda: PtyUi.run_oko(oko, size=TERMINAL_SIZE), f"{agent_count} idle"),
            (
                lambda: PtyUi([sys.executable, "-c", EMPTY_APP], env, oko.project, TERMINAL_SIZE),
                "first frame",
            ),
        )
        round_results = [[measure_first_frame(*job) for job in jobs] for _ in range(1 + 20 // scale)][1:]
        ui_seconds, empty_seconds = map(statistics.median, zip(*round_results, strict=True))
        ratio = ui_seconds / empty_seconds
        report_measurement(
            f"`oko` to its first full frame, {agent_count} agents",
            f"{format_duration(ui_seconds)}, {ratio:.2f} times an empty Textual app",
            "at most 1.5 times",
            ratio <= 1.5,
        )
        with PtyUi.run_oko(oko, size=TERMINAL_SIZE) as ui:
            ui.wait_until_displayed(f"{agent_count} idle")
            pump_output(ui, 2)
            process = psutil.Process(ui.child.pid)
            process.cpu_percent()
            pump_output(ui, 30 / scale)
            percent = process.cpu_percent()
        report_measurement("The open UI at rest", f"{percent:.1f}% of a core", "under 0.5%", percent < 0.5)


def measure_keys():
    """Each count is that of the keys which were pressed before the effect was observed."""
    with open_fleet(0) as oko, PtyUi.run_oko(oko, size=TERMINAL_SIZE) as ui:
        for name in "ab":
            session = oko.start(name, "--text", f"ask: touch file-{name}")["session"]
            ui.wait_until_displayed(f"touch file-{name}")
        ui.wait_until_displayed("a allow")
        jobs = (
            (
                "go to the next agent",
                b"\t",
                b"",
                1,
                lambda: "│ b " in (text := ui.screen.get_text()) and "a allow" in text,
            ),
            ("allow", b"a", b"", 1, (oko.project / "file-b").exists),
            (
                "reply, besides the text",
                b"r\r",
                b"Hello.",
                2,
                lambda: "Hello." in oko.read_demo_texts(session),
            ),
        )
        for job, keys, message, max_key_count, has_effect in jobs:
            if message:
                oko.call("sessions.end", id="a")
                ui.wait_until_all_displayed("│ b ", "r reply")
            ui.write(keys[:1], message, keys[1:])
            ui.wait_until(has_effect)
            report_measurement(
                f"Keys to {job}", str(len(keys)), str(max_key_count), len(keys) <= max_key_count
            )


def measure_dialog_delay(scale):
    with open_fleet(200 // scale) as oko, PtyUi.run_oko(oko, size=TERMINAL_SIZE) as ui:
        oko.start("asker")
        timestamp_path, delays_seconds = oko.project / "opened", []
        for number in range(200 // scale):
            ui.wait_until(lambda: "permission" not in ui.screen.get_text())
            # The agent opens the dialog when this command returns, 0.2 s after the send has.
            command = f"sleep 0.2; exec date +%s.%N >{timestamp_path}"
            oko.call("sessions.send", id="asker", text=f"run: {command}\nask: true {number}", submit=True)
            ui.wait_until_displayed("permission")
            delays_seconds.append(time.time() - float(timestamp_path.read_text()))
            oko.call("sessions.answer", id="asker", decision="allow")
            oko.call("sessions.wait", ids=["asker"], until="idle")
    report_measurement(
        "From a dialog's opening to its item on screen",
        format_percentiles(delays_seconds),
        "p99 under 100 ms",
        compute_percentile(delays_seconds, 0.99) < 0.1,
    )


def measure_repaint(scale):
    agent_count, streaming_count = 1000 // scale, 50 // scale
    with open_fleet(agent_count - streaming_count) as oko:
        for number in range(streaming_count):
            oko.start(f"stream{number}")
        for number in range(streaming_count):
            oko.call("sessions.send", id=f"stream{number}", text=STREAMING_TASK, submit=True)
        with PtyUi.run_oko(oko, size=TERMINAL_SIZE) as ui:

            def get_selected_name():
                return ui.screen.get_text().split("\n")[2].partition("│")[2].split()[:1]

            ui.wait_until_displayed(f"{streaming_count} working")
            ui.write(b"/stream0\r")
            ui.wait_until_displayed("│ stream0 ")
            ui.write(b"/\x15\r")
            pump_output(ui, 1)
            delays_seconds, generator = [], random.Random(1)
            for number in range(300 // scale):
                previous_name, started_at = get_selected_name(), time.perf_counter()
                ui.write(b"k" if number // (streaming_count - 1) % 2 else b"j")
                ui.wait_until(lambda name=previous_name: get_selected_name() != name)
                delays_seconds.append(time.perf_counter() - started_at)
                pump_output(ui, generator.uniform(0.05, 0.15))
            assert f"{streaming_count} working" in ui.screen.get_text()
    report_measurement(
        f"Key to repaint, {agent_count:,} agents, {streaming_count} of them streaming",
        format_percentiles(delays_seconds),
        "p99 under 30 ms",
        compute_percentile(delays_seconds, 0.99) < 0.03,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="divides each size and count, for a quick check")
    jobs = {
        "keys": lambda _: measure_keys(),
        "startup": measure_startup_and_rest,
        "dialog": measure_dialog_delay,
        "repaint": measure_repaint,
    }
    parser.add_argument("jobs", nargs="*", choices=jobs, help="default: all")
    options = parser.parse_args()
    for name in options.jobs or jobs:
        jobs[name](options.scale)


if __name__ == "__main__":
    main()

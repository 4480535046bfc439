"""Broker terminals against tmux: output throughput, echo latency, idle cost, restart and scaling."""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

import psutil

from benchmarks import corpus
from benchmarks.fan_out import build_send_job, start_executors
from benchmarks.measure import (
    TIMED_HARNESSES,
    compute_percentile,
    format_duration,
    format_percentiles,
    measure_interleaved,
    measure_seconds,
    open_temporary_oko,
    report_measurement,
)
from benchmarks.tmux import open_tmux_server
from tests.support.harness.driven_cli import DrivenCli
from tests.support.model_server import ModelServer, Step
from tests.support.pty_terminal import PtyTerminal
from tests.support.real_clis import RealClis

# Plays a recording once a FIFO is opened, and closes the FIFO when the terminal has read all output.
PLAYBACK_SCRIPT = """
import signal, sys, time, tty
recording, fifo_path = open(sys.argv[1], "rb").read(), sys.argv[2]
repeats, frame_delay = int(sys.argv[3]), float(sys.argv[4])
# Split at each frame's start: a CLI positions its cursor after the sequence that ends a frame.
start = next(code for code in (b"\\x1b[?2026h", b"\\x1b[?25l", b"\\x1b[H") if recording.count(code) > 20)
first, *rest = recording.split(start)
frames = [first, *(start + frame for frame in rest[:199])] if frame_delay else [recording]
tty.setraw(0)
def play(frames):
    for frame in frames:
        sys.stdout.buffer.write(frame); sys.stdout.buffer.flush(); time.sleep(frame_delay)
play([b"".join(frames[:20])])  # excludes the terminal's start-up from the measurement
with open(fifo_path, "w") as fifo:
    play(frames * repeats)
    fifo.write(str(sum(map(len, frames)) * repeats))
signal.pause()
"""
ECHO_SCRIPT = (
    "import os, tty\ntty.setraw(0); os.write(1, b'ready')\nwhile True: os.write(1, b'\\r' + os.read(0, 9))"
)

SHORT_LABEL, LONG_LABEL = "a short turn", "a long recording"


def read_cpu_seconds(*processes):
    """Reads the clock id that `clock_getcpuclockid` would return. psutil counts only whole ticks."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


def get_oko_processes(oko):
    status = oko.call("service.status")
    return [psutil.Process(status[name]["pid"]) for name in ("service", "keeper")]


def run_in_terminal(oko, harness, name):
    oko.register_for_cleanup(
        oko.call("sessions.start", harness=harness, name=name, cwd=str(oko.project), wait=False)
    )


def override_harness_command(oko, harness, program):
    """Runs `program` as `harness`, so that the harness's driver classifies its screen."""
    oko.write("config.toml", f"[harness.{harness}]\ncommand = {json.dumps(program)}")
    oko.get_output("up")


def record_short_turns(directory):
    answer_text = " ".join(
        f"Sentence {number} explains **what** `the code` does, and why." for number in range(120)
    )
    with open_temporary_oko() as oko, ModelServer() as model:
        clis = RealClis(oko.home, oko.project, model.url)
        model.set_script(
            "WORK", Step(say=answer_text, seconds=3, shell="ls -l /usr/bin"), Step(say="All over.", seconds=1)
        )
        for harness in TIMED_HARNESSES:
            with DrivenCli(clis, harness, clis.get_arguments(harness)) as cli:
                cli.wait_for_composer()
                cli.send("WORK on it")
                cli.wait_until_displayed("All over.")
                (directory / f"{harness}.raw").write_bytes(cli.output)


def get_recording_harness(recording):
    return next((harness for harness in TIMED_HARNESSES if recording.name.startswith(harness)), "demo")


def measure_throughput(recording, terminal_count, megabytes, frame_delay_seconds):
    """Megabytes per CPU-second, of Oko and of tmux."""
    harness = get_recording_harness(recording)
    repeat_count = max(1, round(megabytes * 1e6 / recording.stat().st_size))

    def measure_rate(directory, fifo_names, processes):
        time.sleep(2)
        initial_cpu_seconds = read_cpu_seconds(*processes)
        fifos = [open(directory / fifo) for fifo in fifo_names]  # noqa: SIM115
        byte_count = sum(int(fifo.read()) for fifo in fifos)
        time.sleep(0.2)
        return byte_count / 1e6 / (read_cpu_seconds(*processes) - initial_cpu_seconds)

    with open_temporary_oko() as oko, open_tmux_server(oko) as tmux:
        # A player registers a session as Claude Code does. Its FIFO is named after its terminal or pane.
        (registry := oko.home / ".claude/sessions").mkdir(parents=True)
        playback_argv = [sys.executable, "-ISc", PLAYBACK_SCRIPT, str(recording)]
        script = f"""echo '{{"sessionId": "'$$'"}}' >{registry}/$$.json
            fifo=fifo-$OKO_TERMINAL$TMUX_PANE; mkfifo $fifo; exec "$0" "$1" "$2" "$3" $fifo "$4" "$5"
        """
        program = ["sh", "-c", script, *playback_argv, str(repeat_count), str(frame_delay_seconds)]
        override_harness_command(oko, harness, program)
        for number in range(terminal_count):
            run_in_terminal(oko, harness, f"p{number}")
        oko_rate = measure_rate(
            oko.project,
            [f"fifo-{terminal['id']}" for terminal in oko.call("sessions.terminals")["terminals"]],
            get_oko_processes(oko),
        )
        return oko_rate, measure_rate(
            oko.project, [f"fifo-{tmux.open_pane(program)}" for _ in range(terminal_count)], [tmux.server]
        )


def report_throughput(recordings, label):
    for recording in recordings:
        for mode, target, target_label, workload in (
            ("in bulk", 2, "2 times", (1, 30, 0)),
            ("by frames", 1, "no worse", (50, 0, 0.033)),
        ):
            oko_rate, tmux_rate = measure_throughput(recording, *workload)
            ratio, job = oko_rate / tmux_rate, f"Output of {get_recording_harness(recording)} {mode}"
            measurement = f"{oko_rate:.1f} MB per CPU-second, {ratio:.2f} times tmux's {tmux_rate:.1f}"
            chart_label = (
                None
                if get_recording_harness(recording) != "claude"
                else (f"Claude Code's output {mode}; tmux", round(ratio, 2))
            )
            report_measurement(
                f"{job}, {label}",
                measurement,
                target_label,
                ratio >= target,
                chart_bar=chart_label if label == LONG_LABEL else None,
            )


def measure_short_turns():
    with open_temporary_oko() as oko:
        record_short_turns(oko.project)
        report_throughput(sorted(oko.project.iterdir()), SHORT_LABEL)


def measure_echo_delays(terminal, is_complete):
    terminal.wait_until_displayed("ready")
    delays_seconds = []
    while not is_complete(delays_seconds):
        key = b"%c" % b"zq"[len(delays_seconds) % 2]
        terminal.output, started_at = b"", time.perf_counter()
        os.write(terminal.master, key)
        while key not in terminal.output:
            terminal.pump_io(5)
        delays_seconds.append(time.perf_counter() - started_at)
        time.sleep(0.005)
    return delays_seconds


def measure_echo():
    program = [sys.executable, "-ISc", ECHO_SCRIPT]
    with open_temporary_oko() as oko, open_tmux_server(oko) as tmux:
        corpus.generate_corpus(oko.home)
        override_harness_command(oko, "demo", program)
        for name in ("cold", "warm"):
            run_in_terminal(oko, "demo", name)
        with PtyTerminal.run_oko(oko, "sessions", "attach", "cold") as terminal:
            cold_samples = measure_echo_delays(
                terminal,
                lambda delays_seconds: (
                    len(delays_seconds) % 100 == 99 and not oko.call("sessions.agents")["indexing"]
                ),
            )
        with PtyTerminal.run_oko(oko, "sessions", "attach", "warm") as terminal:
            warm_samples = measure_echo_delays(terminal, lambda delays_seconds: len(delays_seconds) == 1000)
        tmux.open_pane(program, "echo")
        with PtyTerminal(
            [*tmux.command, "attach", "-t", "echo"], oko.env | {"TERM": "xterm-256color"}, oko.project
        ) as terminal:
            tmux_delays_seconds = measure_echo_delays(
                terminal, lambda delays_seconds: len(delays_seconds) == 1000
            )
    ratio = statistics.median(warm_samples) / statistics.median(tmux_delays_seconds)
    report_measurement(
        "Key to echo through `attach`, against tmux",
        f"p50 {ratio:.1f} times tmux's",
        "at most 1.5 times",
        ratio <= 1.5,
    )
    for job, delays_seconds, measurement in (
        (
            "Key to echo through `attach`",
            warm_samples,
            f"{format_percentiles(warm_samples)}; tmux {format_percentiles(tmux_delays_seconds)}",
        ),
        ("Key to echo during a cold index of 350 MB", cold_samples, format_percentiles(cold_samples)),
    ):
        report_measurement(
            job, measurement, "p99 under 5 ms", compute_percentile(delays_seconds, 0.99) < 0.005
        )


def measure_idle_cost():
    with open_temporary_oko() as oko:
        corpus.write_old_sessions(oko.home, 5000)
        oko.start("first", "--text", "Hello.")
        oko.get_output("sessions", "search", "old")
        processes = get_oko_processes(oko)
        memory = sum(process.memory_info().rss for process in processes)
        start_executors(oko, 100)
        fan_out = build_send_job(oko, "--executors-of", "lead", expected=100)
        fan_out()
        megabytes_per_terminal = (sum(process.memory_info().rss for process in processes) - memory) / 101e6
        report_measurement(
            "Memory for each terminal, with little scrollback",
            f"{megabytes_per_terminal:.2f} MB",
            "at most 1.5 MB",
            megabytes_per_terminal <= 1.5,
        )

        oko.get_output("sessions", "search", "parser")
        time.sleep(5)
        initial_cpu_seconds = read_cpu_seconds(*processes)
        time.sleep(60)
        cpu_percent = (read_cpu_seconds(*processes) - initial_cpu_seconds) / 60 * 100
        report_measurement(
            "Idle, 100 terminals and 5,000 transcripts",
            f"{cpu_percent:.3f}% of a core",
            "at most 0.3%",
            cpu_percent <= 0.3,
        )


def measure_restart():
    with open_temporary_oko() as oko:
        start_executors(oko, 100)
        fan_out = build_send_job(oko, "--executors-of", "lead", expected=100)
        fan_out()
        durations_seconds = []
        for _ in range(7):
            oko.kill()
            durations_seconds.append(measure_seconds(lambda: (oko.get_output("up"), fan_out())))
            time.sleep(0.3)
        median_seconds = compute_percentile(durations_seconds, 0.5)
        report_measurement(
            "`oko up` after a kill, and a confirmed fan-out to 100",
            format_duration(median_seconds),
            "under 1 s",
            median_seconds < 1,
        )


def measure_scaling():
    for terminal_count in (100, 1000):
        with open_temporary_oko() as oko:
            start_seconds = measure_seconds(
                lambda terminal_count=terminal_count: start_executors(oko, terminal_count)
            )
            fan_out = build_send_job(oko, "--executors-of", "lead", expected=terminal_count)
            (send_seconds,) = measure_interleaved(
                fan_out, round_count=3, after_each_round=lambda: time.sleep(2)
            )
            memory = sum(process.memory_info().rss for process in get_oko_processes(oko)) / 1e6
            measurement = (
                f"start {format_duration(start_seconds / terminal_count)} each, "
                f"fan-out {format_duration(send_seconds / terminal_count)} each, {memory:.0f} MB in all"
            )
            report_measurement(f"{terminal_count:,} terminals", measurement)


def main():
    jobs = {
        "echo": measure_echo,
        "rest": measure_idle_cost,
        "restart": measure_restart,
        "scale": measure_scaling,
    }
    jobs["output"] = measure_short_turns
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--recordings", type=Path, metavar="DIR", help="raw output, named after its harness")
    options = parser.parse_args()
    if options.recordings:
        report_throughput(
            sorted(path for path in options.recordings.iterdir() if path.suffix != ".md"), LONG_LABEL
        )
    else:
        for job in options.jobs or jobs:
            jobs[job]()


if __name__ == "__main__":
    main()

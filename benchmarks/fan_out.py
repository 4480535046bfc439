"""Confirmed fan-out, with and without a long history; feed latency; `role list`; `scorecard charge`."""

import json
import shlex
import subprocess
import time

from benchmarks.history import MESSAGE_TEXT, fill_registers
from benchmarks.measure import (
    TIMED_HARNESSES,
    build_bare_python_job,
    compute_percentile,
    format_duration,
    format_percentiles,
    measure_interleaved,
    measure_seconds,
    open_temporary_oko,
    report_comparison,
    report_measurement,
)
from benchmarks.tmux import open_tmux_server
from oko.harness.demo.driver import DemoDriver
from tests.support.model_server import ModelServer
from tests.support.real_clis import RealClis


def start_executors(oko, executor_count):
    """Starts a supervisor named lead and `executor_count` executors. The socket is faster than the CLI."""
    oko.start("lead", "--role", "supervisor")
    for number in range(executor_count):
        params = {"harness": "demo", "name": f"e{number}", "supervisor": "lead", "cwd": str(oko.project)}
        oko.register_for_cleanup(oko.call("sessions.start", **params))


def build_send_job(oko, *targets, expected, text=MESSAGE_TEXT):
    def send():
        output = oko.get_output("sessions", "send", *targets, "--defect", "new", "--submit", "--text", text)
        assert [row["delivery"] for row in json.loads(output)["sent"]] == ["submitted"] * expected

    return send


def compare_with_tmux(oko, job, executor_count=100, chart_label=None):
    with open_temporary_oko() as tmux_home, open_tmux_server(tmux_home) as tmux:
        panes = [tmux.open_pane(DemoDriver.command) for _ in range(executor_count)]
        tmux_command = shlex.join(tmux.command)
        script = f"""{tmux_command} set-buffer -b text "$1"; shift
            for pane; do
                {tmux_command} paste-buffer -p -b text -t $pane; {tmux_command} send-keys -t $pane Enter
            done"""

        def run_tmux_loop():
            subprocess.run(
                ["bash", "-c", script, "loop", MESSAGE_TEXT, *panes], env=tmux_home.env, check=True
            )

        fan_out = build_send_job(oko, "--executors-of", "lead", expected=executor_count)
        oko_seconds, tmux_seconds = measure_interleaved(
            fan_out, run_tmux_loop, after_each_round=lambda: time.sleep(0.3)
        )
    report_comparison(job, oko_seconds, tmux_seconds, "an unconfirmed tmux loop", 3, chart_label=chart_label)


def measure_demo_fan_out():
    with open_temporary_oko() as oko:
        start_executors(oko, 100)
        compare_with_tmux(
            oko, "Confirmed fan-out of 2 KB to 100 demo executors", chart_label="Fan-out to 100 agents; tmux"
        )
        measure_role_list(oko)


def measure_fan_out_with_history():
    with open_temporary_oko() as oko:
        start_executors(oko, 100)
        executors = [role["session"] for role in oko.call("sessions.roles")["roles"] if role["supervisor"]]
        oko.get_output("down")
        fill_registers(oko, executors, 100_000)
        oko.get_output("up")
        compare_with_tmux(oko, "Confirmed fan-out to 100 that have a history of 100,000 instructions")


def measure_real_cli_fan_out():
    with open_temporary_oko() as oko, ModelServer() as model:
        oko.use_clis(RealClis(oko.home, oko.project, model.url))
        oko.start("lead", "--role", "supervisor")
        names = [f"{harness}{number}" for harness in TIMED_HARNESSES for number in (1, 2)]
        for name in names:
            oko.start(name, "--supervisor", "lead", "--defect", "new", "--text", "Hello.", harness=name[:-1])

        def wait_until_idle():
            oko.get_output("sessions", "wait", *names, "--until", "idle")
            time.sleep(0.7)

        wait_until_idle()
        for size, text in (("one line", MESSAGE_TEXT.partition("\n")[0]), ("2 KB", MESSAGE_TEXT)):
            jobs = [build_send_job(oko, "--executors-of", "lead", expected=8, text=text)]
            jobs += [build_send_job(oko, f"{harness}1", expected=1, text=text) for harness in TIMED_HARNESSES]
            fan_out_seconds, *single_seconds = measure_interleaved(
                *jobs, round_count=7, after_each_round=wait_until_idle
            )
            timing_summary = ", ".join(
                f"{name} {format_duration(seconds)}"
                for name, seconds in zip(TIMED_HARNESSES, single_seconds, strict=True)
            )
            extra_seconds = fan_out_seconds - max(single_seconds)
            measurement = (
                f"{format_duration(fan_out_seconds)}, "
                f"or {format_duration(extra_seconds)} more than the slowest alone ({timing_summary})"
            )
            report_measurement(
                f"Fan-out of {size} to 8 real CLIs", measurement, "at most 100 ms more", extra_seconds <= 0.1
            )


def measure_append_latency(oko, append_count=1000):
    session = "11111111-2222-3333-4444-555555555555"
    path = oko.home / f".claude/projects/-project/{session}.jsonl"
    path.parent.mkdir(parents=True)

    def append_text(text):
        record = {"type": "user", "timestamp": "2026-01-01T08:00:00Z", "message": {"content": text}}
        with open(path, "a") as file:
            file.write(json.dumps(record | {"sessionId": session, "uuid": text}) + "\n")

    append_text("first")
    oko.get_output("up")
    delays_seconds = []
    with oko.open_feed() as feed:
        feed.request("feed.subscribe", id=session)
        for number in range(append_count):
            started_at = time.perf_counter()
            append_text(text := f"message {number}")
            feed.wait_until(
                lambda event, text=text: event["type"] == "messages" and event["messages"][-1]["text"] == text
            )
            delays_seconds.append(time.perf_counter() - started_at)
            time.sleep(0.005)
    job = "From a transcript's append to a feed client"
    report_measurement(
        job,
        format_percentiles(delays_seconds),
        "p99 under 25 ms",
        compute_percentile(delays_seconds, 0.99) < 0.025,
    )


def measure_role_list(oko):
    oko_seconds, baseline_seconds = measure_interleaved(
        lambda: oko.get_output("sessions", "role", "list"), build_bare_python_job(oko), round_count=40
    )
    measurement = (
        f"{format_duration(oko_seconds)}, {oko_seconds / baseline_seconds:.1f} times `python -c pass`"
    )
    report_measurement(
        "`sessions role list`, 101 roles", measurement, "at most 4 times", oko_seconds / baseline_seconds <= 4
    )


def measure_charge(oko, file_count=100, errors_per_file=10):
    """One executor makes a commit for each file, and gcc finds the errors."""
    (oko.home / ".gitconfig").write_text("[user]\nname = Somebody\nemail = somebody@example.org\n")
    for file in range(file_count):
        lines = (f"int x{line} = nope{line};\n" for line in range(errors_per_file))
        (oko.project / f"f{file}.c").write_text("".join(lines))
    oko.start_team("a")
    script = "git init -q; for file in *.c; do git add $file; git commit -m $file; done"
    oko.send("a", f"Go.\nrun: {script}", "--defect", "new")
    oko.get_output("sessions", "wait", "a", "--until", "idle")
    subprocess.run("gcc -fsyntax-only *.c 2>log", shell=True, cwd=oko.project, env=oko.env)

    def charge_errors():
        charges = oko.get_json("scorecard", "charge", "--repo", ".", "--errors", "log")["charged"]
        assert len(charges) == file_count * errors_per_file

    report_measurement(
        f"`scorecard charge`, {file_count * errors_per_file:,} errors in {file_count} commits",
        format_duration(measure_seconds(charge_errors)),
    )


def main():
    measure_demo_fan_out()
    measure_fan_out_with_history()
    measure_real_cli_fan_out()
    for job in (measure_append_latency, measure_charge):
        with open_temporary_oko() as oko:
            job(oko)


if __name__ == "__main__":
    main()

"""The script of `oko demo`. Each step is a real command, run exactly as printed."""

import json
import os
import shlex
import signal
import sys
import tempfile
from contextlib import suppress
from typing import Any

from oko.cli.demo_runner import DemoRunner
from oko.cli.demo_tasks import run_task_steps
from oko.cli.output import print_json

_ATTENTION_OVERRIDES = {"stalledCall": {"floor": 3, "ceiling": 60}}
_EXECUTOR_ARGUMENTS = {
    "parser": ("--forever", "--does=run: sleep 0.7; date"),
    "builder": ("--does=run: sleep 3600",),
    "deployer": ("--does=ask: rm -r build", "--does=say: I removed the build folder. Shall I go on?"),
    "migrator": ("--does=die: 3",),
}
_DAILY_LOOP_AGENTS = {  # each one's first message, if any, and its steps
    "docs": (("Update the README",), ("--does=say: The README describes the new flags.",)),
    "cleaner": (("Remove old builds",), ("--does=ask: rm -rf dist", "--does=say: I removed dist.")),
    "tester": ((), ("--does=say: All 42 tests pass.",)),
}
_FAN_OUT_ARGV = ("sessions", "send", "--executors-of", "lead", "--submit")


def run_demo_script(*, run_once: bool, as_json: bool) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="oko-demo-") as home:
        runner = DemoRunner(home, is_silent=as_json)
        os.makedirs(os.path.join(runner.project, "build"))
        os.mkdir(os.path.join(home, ".oko"), 0o700)
        os.mkdir(declarations := os.path.join(home, ".oko", "declarations"))
        with open(os.path.join(declarations, "attention.json"), "w", encoding="utf-8") as file:
            json.dump(_ATTENTION_OVERRIDES, file)
        try:
            _run_daily_loop(runner)
            run_task_steps(runner)
            ranking = _run_team_steps(runner)
            if as_json:
                print_json({"home": home, "attention": ranking})
                sys.stdout.flush()
            if run_once:
                runner.print_narration(
                    "`oko` opens the terminal UI. Without --once, the demo leaves its agents running for it."
                )
            else:
                with suppress(KeyboardInterrupt):
                    _wait_for_interrupt(runner)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            runner.run_json_command("down", "--all")


def _run_daily_loop(runner: DemoRunner) -> None:
    runner.print_narration(
        "1. Start three agents. These follow a script; claude, codex, omp and pi start the same way."
    )
    for name, (text, script) in _DAILY_LOOP_AGENTS.items():
        runner.run_displayed_command(
            "new", *text, "--here", "--harness", "demo", "--name", name, "--", *script
        )

    runner.print_narration("2. See who needs you: one has finished, and one asks for permission.")
    runner.wait_for_inbox_items({"docs": "finished", "cleaner": "permission"})
    runner.run_displayed_command("ls")
    runner.run_displayed_command("inbox")

    runner.print_narration("3. Answer the dialog, send a message, and ask two agents one question.")
    runner.run_displayed_command("answer", "cleaner", "allow")
    runner.run_displayed_command("send", "tester", "Run the tests")
    runner.run_displayed_command("ask", "docs,tester", "What is your status?")


def _run_team_steps(runner: DemoRunner) -> Any:
    """Returns the ranking taken while all the signs are present."""
    start = ("sessions", "start", "--harness", "demo", "--name")
    runner.print_narration("8. An agent can supervise others. Start a supervisor and four executors.")
    runner.run_displayed_command(*start, "lead", "--role", "supervisor")
    for name, script in _EXECUTOR_ARGUMENTS.items():
        runner.run_displayed_command(*start, name, "--supervisor", "lead", "--", *script)

    runner.print_narration(
        "9. Send them one instruction. `submitted` means that the whole text is in the transcript."
    )
    runner.run_displayed_command(*_FAN_OUT_ARGV, "--defect", "new", "--text", "The release build fails")

    runner.print_narration(
        "10. One works, one stalls, one asks for permission, one dies. Oko ranks who needs you."
    )
    runner.wait_for_sign("builder", "stalled call")
    runner.wait_for_sign("migrator", "stopped with open work")
    dialog = runner.wait_for_sign("deployer", "waiting on a dialog")
    runner.run_displayed_command("sessions", "attention")
    ranking = runner.run_json_command("sessions", "attention")

    runner.print_narration(
        "11. Send again. Busy agents get it when their turn ends; the other two are refused, with the cause."
    )
    runner.run_displayed_command(
        *_FAN_OUT_ARGV,
        "--defect",
        _find_open_defect(runner),
        "--text",
        "Report when you are done",
        may_fail=True,
    )

    runner.print_narration("12. Each action runs as it is printed.")
    runner.run_displayed_command(*shlex.split(dialog["command"])[1:])
    runner.run_displayed_command("sessions", "interrupt", "builder")
    runner.run_displayed_command("ls")
    return ranking


def _find_open_defect(runner: DemoRunner) -> str:
    """Its id depends on whether the tasks ran."""
    return str(runner.run_json_command("defects", "list", "--state", "open")["defects"][0]["id"])


def _wait_for_interrupt(runner: DemoRunner) -> None:
    # So that there is a dialog to answer in the terminal UI or on the dashboard.
    defect = _find_open_defect(runner)
    runner.run_json_command("sessions", "send", "deployer", "--defect", defect, "--submit", "--text", "Go on")
    oko = shlex.join(["env", f"HOME={runner.home}", sys.executable, "-m", "oko"])
    runner.print_narration(
        "The agents are still running. See them on the dashboard, within two minutes:\n  "
        f"{runner.run_json_command('dashboard', '--no-open')['once']}"
    )
    runner.print_narration(f"Later, this opens it:\n  {oko} dashboard")
    runner.print_narration(
        "Ctrl+C here ends them and removes their home. "
        f"Until then, open the terminal UI from another terminal:\n  {oko}"
    )
    signal.pause()

"""Runs and prints the commands of `oko demo`."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from oko.core.errors import Refusal

_PROJECT_DIRECTORY = "app"
_INHERITED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TERM", "NO_COLOR")
_POLL_SECONDS = 0.1
_TIMEOUT_SECONDS = 60.0


class DemoRunner:
    def __init__(self, home: str, is_silent: bool) -> None:
        self.home, self.project = home, os.path.join(home, _PROJECT_DIRECTORY)
        self._is_silent = is_silent
        self._env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ} | {
            "HOME": home,
            # The agents run this installation's `oko`, and wait for each check, as their scripts assume.
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
            "OKO_TIMEOUTS": f"done={_TIMEOUT_SECONDS}",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_PAGER": "cat",
        }
        self._is_styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    def print_narration(self, text: str) -> None:
        self._print_styled_line(f"\n{text}", "1")

    def run_displayed_command(self, *argv: str, program: str = "oko", may_fail: bool = False) -> None:
        self._print_styled_line(f"$ {shlex.join([program, *argv])}", "36")
        output = subprocess.DEVNULL if self._is_silent else None
        process = self._run_program(program, argv, stdout=output, stderr=output if may_fail else None)
        if process.returncode and not may_fail:
            raise Refusal("the demo stopped at that command")

    def run_json_command(self, *argv: str) -> Any:
        """Runs a command without printing it, and returns its JSON output."""
        process = self._run_program("oko", (*argv[:2], "--json", *argv[2:]), capture_output=True)
        return json.loads(process.stdout or "null")

    def run_git(self, *argv: str) -> str:
        """Runs git without printing it, and returns its output."""
        process = self._run_program("git", argv, capture_output=True)
        if process.returncode:
            raise Refusal(f"the demo's `git {argv[0]}` failed: {process.stderr.decode(errors='replace')}")
        return process.stdout.decode(errors="replace")

    def wait_until(self, predicate: Callable[[], object], description: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not predicate():
            if time.monotonic() > deadline:
                raise Refusal(f"the demo timed out after {_TIMEOUT_SECONDS:g} s waiting for {description}")
            time.sleep(_POLL_SECONDS)

    def wait_for_sign(self, name: str, sign: str) -> Any:
        for _ in range(60):
            for agent in self.run_json_command("sessions", "attention")["agents"]:
                if agent["name"] == name and agent["signs"][0]["sign"] == sign:
                    return agent["signs"][0]
            self.run_json_command("sessions", "wait", name, "--until", "attention", "--timeout", "1")
        raise Refusal(f"the demo's {name} never showed the sign “{sign}”")

    def wait_for_inbox_items(self, kinds_by_name: dict[str, str]) -> None:
        def has_items() -> bool:
            items = self.run_json_command("inbox")["items"]
            return kinds_by_name.items() <= {(item["name"], item["kind"]) for item in items}

        self.wait_until(has_items, f"the inbox items {kinds_by_name}")

    def _print_styled_line(self, line: str, style: str) -> None:
        if not self._is_silent:
            print(f"\x1b[{style}m{line}\x1b[0m" if self._is_styled else line, flush=True)

    def _run_program(
        self, program: str, argv: tuple[str, ...], **options: Any
    ) -> subprocess.CompletedProcess[bytes]:
        command = [*([sys.executable, "-m", "oko"] if program == "oko" else [program]), *argv]
        return subprocess.run(command, env=self._env, cwd=self.project, stdin=subprocess.DEVNULL, **options)

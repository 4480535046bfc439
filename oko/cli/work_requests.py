"""What the commands on a workspace share: their context, the trust prompt, and a command's live output."""

import os
import sys
lazy import threading
lazy import time
lazy from contextlib import suppress
lazy from typing import Any

from oko.cli.dispatch import call_method, call_operation, is_service_running
from oko.cli.output import print_lines
from oko.cli.parser import Args
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Refusal
lazy from oko.core.work.reports import format_project

_LOG_POLL_SECONDS = 0.25
_MAX_RETAINED_CHARACTERS = 16_000  # more than a failure's cause quotes of its log
_INTERRUPT_NOTICE = "interrupted; the service continues what it has begun, and `oko work list` shows it"


def get_context_params() -> dict[str, Any]:
    """With a NAME, a command also works in a directory that was deleted, such as a merged worktree."""
    try:
        return {"env": dict(os.environ), "cwd": get_working_directory()}
    except Refusal:
        return {"env": dict(os.environ)}


def call_with_context(args: Args, /, **overrides: Any) -> Any:
    return call_operation(args, **get_context_params() | overrides)


def can_prompt(args: Args) -> bool:
    return not args.json and os.isatty(0) and os.isatty(1)


def confirm_action(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def prompt_for_trust(
    args: Args, name: str | None, required_command: str | None = None, **overrides: Any
) -> None:
    """At a terminal, shows an untrusted `.oko.toml` and asks. Without a yes, the operation refuses."""
    if not can_prompt(args):
        return
    params = get_context_params() | overrides
    try:
        project = call_method(args, "work.project", id=name, **params)
    except Refusal:
        return  # the operation reports it
    if not project["trusted"] and required_command in (None, *project["commands"]):
        print_lines(format_project(project))
        if confirm_action("Trust this file?"):
            call_method(args, "work.trust", id=name, digest=project["digest"] or "", **params)


class LogFollower:
    """While its block runs, prints to stderr the output of the commands that `names` run.

    Ctrl+C ends only the client, so it also says that the operation continues.
    """

    def __init__(self, args: Args, names: list[str | None]) -> None:
        self.printed_logs: dict[str, str] = {}  # by path: the end of the text that was printed
        self._args = args
        self._log_offsets: dict[str | None, tuple[float, int]] = dict.fromkeys(
            names, (0.0, 0)
        )  # by run's start
        self._started_at = time.time()
        self._stop_event = threading.Event()
        self._poll_thread = threading.Thread(target=self._poll_logs, daemon=True)

    def __enter__(self) -> LogFollower:
        self._poll_thread.start()
        return self

    def __exit__(self, error_type: object, error: object, _traceback: object) -> None:
        self._stop_event.set()
        if error_type is not KeyboardInterrupt:
            self._poll_thread.join()
        else:
            print_lines(["", _INTERRUPT_NOTICE], sys.stderr)
        if isinstance(error, Refusal) and self.printed_logs:
            error.args = (self.omit_printed_output(str(error)),)

    def omit_printed_output(self, cause: str) -> str:
        """Removes the printed lines from the log that `cause` quotes.

        A failed `setup` removes its workspace, so its last lines may not have been printed.
        """
        for path, printed_text in self.printed_logs.items():
            message, separator, output = cause.partition(f"{path}, which ends:\n")
            if separator:
                lines, printed_lines = output.splitlines(), printed_text.rstrip().splitlines()
                counts = range(len(lines), 0, -1)
                printed_count = next(
                    (count for count in counts if printed_lines[-count:] == lines[:count]), 0
                )
                new_output = "\n".join(lines[printed_count:])
                return message + (separator + new_output if new_output else path)
        return cause

    def _poll_logs(self) -> None:
        while not self._stop_event.wait(_LOG_POLL_SECONDS):
            self._print_new_output()
        if self.printed_logs:
            self._print_new_output()

    def _print_new_output(self) -> None:
        for name in self._log_offsets if is_service_running(self._args) else ():
            with suppress(Refusal):  # its worktree does not exist yet, or any longer
                while self._print_page(name):
                    pass

    def _print_page(self, name: str | None) -> bool:
        """Returns whether there may be more."""
        started_at, offset = self._log_offsets[name]
        cwd = get_context_params().get("cwd")
        page = call_method(self._args, "work.log", id=name, cwd=cwd, offset=offset)
        if not (run := page["run"]) or run["startedAt"] < self._started_at:
            return False
        if run["startedAt"] != started_at:
            print_lines([f"{page['name']}: {run['kind']}: {run['command']}"], sys.stderr)
            self.printed_logs[page["path"]] = ""
            self._log_offsets[name] = run["startedAt"], 0
            return True
        print_lines(page["text"].splitlines(), sys.stderr)
        printed_text = self.printed_logs.get(page["path"], "") + page["text"]
        self.printed_logs[page["path"]] = printed_text[-_MAX_RETAINED_CHARACTERS:]
        self._log_offsets[name] = started_at, page["offset"]
        return bool(page["text"])

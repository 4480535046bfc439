"""Runs a command as a wait: with its status lines, its file, and a due time estimated from earlier runs."""

import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from oko.core.attention import WAIT_FORMAT
from oko.core.errors import Refusal
from oko.core.limits import MAX_DUE_SECONDS
from oko.core.text import escape_control_characters, truncate_to_line
from oko.io.system.files import is_locked, lock_file, replace_file
from oko.io.system.home import Home

_FORMAT_VERSION = 1
_MAX_STORED_RUNS = 20
# Without a margin, every second run of a new command would be past due.
_MARGIN_RATIO, _MIN_MARGIN_SECONDS = 0.25, 1.0


class TimedRun:
    """A failure to write state, as in a sandbox, never prevents the command from running."""

    def __init__(self, home: Home, command: list[str], due_in_seconds: float | None) -> None:
        self._home = home
        self._command = command
        self.id = f"{os.getpid()}-1"
        command_line = shlex.join(command)
        self._description = escape_control_characters(truncate_to_line(command_line, 200)).replace(";", ",")
        self._history_path = home.get_path("wait-times", _hash_text(command_line))
        self._directory_hash = ""
        with suppress(OSError):
            self._directory_hash = _hash_text(str(os.stat(".").st_ino))
        self.due_in_seconds, self._measurement = (
            (due_in_seconds, f"{due_in_seconds:g}s, given with --due")
            if due_in_seconds is not None
            else self._estimate_due_time()
        )
        self.elapsed_seconds = 0.0

    def run(self) -> int:
        """Returns the exit status as a shell reports it."""
        monotonic_start, started_at = time.monotonic(), time.time()
        due_text = (
            "brak" if self.due_in_seconds is None else _format_timestamp(started_at + self.due_in_seconds)
        )
        line = (
            f"czekam: {self._description}; gdzie: oko wait; rodzaj: proces; "
            f"od: {_format_timestamp(started_at)}; termin: {due_text}; "
            f"pomiar: {self._measurement}; id: {self.id}\n"
        )
        _write_stderr(line)
        with ExitStack() as cleanup_stack:
            with _warn_on_write_error(self._home.get_path("waits")):
                self._create_wait_file(line, cleanup_stack)
            status, reason = self._run_command()
        self.elapsed_seconds = time.monotonic() - monotonic_start
        duration_field = f"trwalo: {self.elapsed_seconds:.3f}s"
        if status:
            _write_stderr(
                f"blad czekania: {self._description}; gdzie: oko wait; {duration_field}; "
                f"przyczyna: {reason}; id: {self.id}\n"
            )
        else:
            _write_stderr(f"koniec czekania: {self._description}; {duration_field}; id: {self.id}\n")
            self._record_run()
        return status

    def _record_run(self) -> None:
        stored_runs = [*self._load_runs(), (self._directory_hash, round(self.elapsed_seconds, 3))]
        content = json.dumps({"version": _FORMAT_VERSION, "runs": stored_runs[-_MAX_STORED_RUNS:]})
        with _warn_on_write_error(self._history_path):
            self._home.ensure_directory("wait-times")
            replace_file(self._history_path, content.encode(), is_durable=False)

    def _create_wait_file(self, line: str, cleanup_stack: ExitStack) -> None:
        """The file's lock distinguishes an active wait from a killed one, regardless of clock changes."""
        directory = self._home.ensure_directory("waits")
        for entry in os.scandir(directory):
            with suppress(OSError):  # an empty file may be about to be locked
                if entry.is_file() and entry.stat().st_size and not is_locked(entry.path):
                    os.unlink(entry.path)
        file = cleanup_stack.enter_context(lock_file(path := os.path.join(directory, self.id), 1.0))
        cleanup_stack.callback(_remove_file, path)
        file.write(f"{line}{WAIT_FORMAT}".encode(errors="replace"))

    def _run_command(self) -> tuple[int, str]:
        try:
            child = subprocess.Popen(self._command, close_fds=False)
        except OSError as error:
            return 127 if isinstance(error, FileNotFoundError) else 126, f"it cannot be run: {error.strerror}"

        def forward_signal(signal_number: int, _: object) -> None:
            if signal_number != signal.SIGINT or not os.isatty(0):  # a terminal sends Ctrl-C to both
                child.send_signal(signal_number)

        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, forward_signal)
        status = child.wait()
        return (128 - status, f"signal {-status}") if status < 0 else (status, f"exit status {status}")

    def _estimate_due_time(self) -> tuple[float | None, str]:
        """Uses the command's runs in this directory or, if there are none, its runs in any directory."""
        if not (stored_runs := self._load_runs()):
            return None, "no earlier run has succeeded"
        local_runs = [run for run in stored_runs if run[0] == self._directory_hash]
        max_seconds = max(seconds for _, seconds in local_runs or stored_runs)
        margin_seconds = max(max_seconds * _MARGIN_RATIO, _MIN_MARGIN_SECONDS)
        return max_seconds + margin_seconds, f"{max_seconds:.3f}s, {self._description}"

    def _load_runs(self) -> list[tuple[str, float]]:
        """The runs only determine a due time, so a corrupt file counts as empty."""
        with (
            suppress(OSError, ValueError, TypeError, KeyError, RecursionError),
            open(self._history_path, "rb") as file,
        ):
            if (stored_document := json.load(file))["version"] == _FORMAT_VERSION:
                return [
                    (str(directory_hash), seconds)
                    for directory_hash, seconds in stored_document["runs"]
                    if 0 <= seconds <= MAX_DUE_SECONDS
                ]
        return []


@contextmanager
def _warn_on_write_error(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, Refusal) as error:
        _write_stderr(f"oko wait cannot write {path}: {error}\n")


def _remove_file(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _hash_text(text: str) -> str:
    """A command may contain a secret, so persistent files store only its hash."""
    return hashlib.blake2b(os.fsencode(text), digest_size=12).hexdigest()


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def _write_stderr(line: str) -> None:
    """A closed or full stderr must not affect the command's result."""
    if sys.stderr:
        with suppress(OSError):
            os.write(2, line.encode(errors="replace"))

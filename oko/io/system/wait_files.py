"""An open wait is a file that contains its start line."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import psutil

from oko.core.attention import WAIT_FORMAT
from oko.core.entries import ReadError
from oko.core.transcripts.activity import Activity
from oko.core.waits import Wait, parse_wait_lines
from oko.harness import get_harness
from oko.harness.driver import SessionUsage
from oko.io.system.agent_process import get_start_time
from oko.io.system.external_processes import find_external_processes
from oko.io.system.files import is_locked
from oko.io.system.home import Home
from oko.io.system.processes import list_ancestor_pids

_NAME_PATTERN = re.compile(r"\d{1,9}-\d{1,10}", re.ASCII)
_MAX_FILE_CHARACTERS = 8192
_CLOCK_TOLERANCE_SECONDS = 2.0  # a process's start time is approximate


def get_oko_wait_directory(home: Home) -> str:
    return home.get_path("waits")


def get_stado_wait_directory(home: Home) -> str:
    return os.path.abspath(os.environ.get("STADO_WAITS_DIR") or os.path.join(home.user_home, ".stado/waits"))


def read_wait_files(
    directory: str, known_processes: Collection[psutil.Process], read_errors: list[ReadError]
) -> dict[Wait, psutil.Process]:
    """The waits whose process is alive. `known_processes` are those of the previously found waits."""
    result = {}
    try:
        names = os.listdir(directory)
    except FileNotFoundError:
        return {}
    except OSError as error:
        read_errors.append(ReadError(directory, f"its waits cannot be listed: {error.strerror}"))
        return {}
    for name in filter(_NAME_PATTERN.fullmatch, names):
        path = os.path.join(directory, name)
        try:
            process = psutil.Process(int(name.partition("-")[0]))
            if process.status() == psutil.STATUS_ZOMBIE or not os.path.isfile(path):
                continue
            # A process that started after the file was written has reused the pid, or the clock was set.
            is_newer = get_start_time(process.pid) > os.stat(path).st_mtime + _CLOCK_TOLERANCE_SECONDS
            if is_newer and not (process in known_processes or is_locked(path)):
                continue
            if wait := _read_wait_file(path, name):
                result[wait] = process
        except psutil.Error, FileNotFoundError, ProcessLookupError:
            continue
        except (OSError, ValueError) as error:
            read_errors.append(ReadError(path, f"the wait cannot be read: {error}"))
    return result


def _read_wait_file(path: str, name: str) -> Wait | None:
    """None while the file is still being written."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MAX_FILE_CHARACTERS)
    wait = dict(parse_wait_lines(text)).get(name)
    if wait is None and "\n" in text:
        raise ValueError("it does not contain the start line of its wait")
    if "\nformat: " in text and not text.endswith(WAIT_FORMAT):
        raise ValueError("it has a format that this Oko does not read")
    return wait


def find_waiting_session(
    pid: int, candidates: Sequence[Activity], own_agent_pids: Collection[int]
) -> str | None:
    """The external session from whose CLI `pid` descends. None if that is ambiguous."""
    commands = {}
    for ancestor in list_ancestor_pids(pid):
        with suppress(psutil.Error):
            commands[ancestor] = psutil.Process(ancestor).cmdline()
    session_usages = {
        activity.session: external_process.usage
        for activity in candidates
        if any(map(get_harness(activity.harness).traits.is_program, commands.values()))
        for external_process in find_external_processes(activity, own_agent_pids)
        if external_process.process.pid in commands
    }
    confirmed_sessions = [session for session, usage in session_usages.items() if usage is SessionUsage.RUNS]
    best_matches = confirmed_sessions or list(session_usages)
    return best_matches[0] if len(best_matches) == 1 else None

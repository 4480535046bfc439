"""Identifies a process's originating agent by inherited markers, which survive reparenting."""

import os
import re
import sys
from collections.abc import Container
from contextlib import suppress

import psutil
from attrs import frozen

from oko.harness import get_marker_variables
from oko.harness.traits import MarkerKind
from oko.io.system.agent_process import get_process_tty, list_process_tree
from oko.io.system.environment import OWNER_VARIABLE, TERMINAL_VARIABLE
from oko.io.system.home import Home
from oko.io.system.limit_marker import read_marker, set_marker
from oko.io.system.processes import list_ancestor_pids

_SHELL_NAMES = frozenset(
    {"sh", "ash", "bash", "dash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish", "nu", "pwsh"}
)
_OPTIONS_WITH_VALUE = frozenset({"--init-file", "--rcfile", "--init-command", "--execute", "-C", "-o", "-O"})
_MULTIPLEXER_NAME = re.compile(r"tmux(: \w+)?|screen(-[\d.]+)?", re.IGNORECASE)
_LIMIT_MARKER = "RLIMIT_LOCKS"
_TTY_PREFIXES = ("/dev/pts/", "/dev/tty")


@frozen
class Origin:
    markers: tuple[tuple[str, str], ...] = ()  # each marker's name, and its terminal or session id

    @property
    def terminals(self) -> list[str]:
        return [value for name, value in self.markers if name in (_LIMIT_MARKER, TERMINAL_VARIABLE)]

    @property
    def sessions(self) -> list[str]:
        """They may belong to another state directory."""
        return [value for name, value in self.markers if name in get_marker_variables(MarkerKind.SESSION_ID)]

    @property
    def agent_pid(self) -> int | None:
        value = next(
            (value for name, value in self.markers if name in get_marker_variables(MarkerKind.PID)), ""
        )
        return int(value) if re.fullmatch(r"[1-9][0-9]{0,8}", value) else None

    def format_markers(self, *ids: str | None) -> str:
        return " and ".join(name for name, value in self.markers if value in ids)


def mark_agent(pid: int, home: Home, terminal: str) -> None:
    """Also marks the agent's existing descendants, and processes that they fork meanwhile."""
    marked_pids: set[int] = set()
    pending_pids = [pid] if set_marker(pid, home, terminal) else []
    while pending_pids:
        marked_pids.update(pending_pids)
        unmarked_pids = (member for member in list_process_tree(pid) if member not in marked_pids)
        pending_pids = [member for member in unmarked_pids if set_marker(member, home, terminal)]


def find_origin(pid: int, home: Home, known_terminals: Container[str]) -> Origin:
    """Omits the markers of an attended shell or multiplexer above `pid`: an agent may have started it."""
    if not pid:  # a peer in another PID namespace; the system calls would treat 0 as this process
        return Origin()
    origin = _read_origin(pid, home, known_terminals)
    if not origin.markers:
        with suppress(OSError):  # a detached job may run one of its commands under `env -i`
            origin = _read_origin(os.getsid(pid) or pid, home, known_terminals)
    if not origin.markers:
        return origin
    inherited_ids = {
        value
        for ancestor in list_ancestor_pids(pid)
        if _is_interactive_process(ancestor, home)
        for _, value in _read_origin(ancestor, home, known_terminals).markers
    }
    return Origin(tuple((name, value) for name, value in origin.markers if value not in inherited_ids))


def has_flag_marker(pid: int, home: Home, variable: str) -> bool:
    """Whether `pid` inherited `variable`, other than through an attended shell or multiplexer."""
    if not pid:
        return False
    is_marked = variable in read_environment(pid)
    with suppress(OSError):  # a detached job may run one of its commands under `env -i`
        is_marked = is_marked or variable in read_environment(os.getsid(pid) or pid)
    return is_marked and not any(
        _is_interactive_process(ancestor, home) and variable in read_environment(ancestor)
        for ancestor in list_ancestor_pids(pid)
    )


def read_working_directory(pid: int) -> str:
    """Empty if `pid` has exited."""
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).cwd()
    return ""


def read_environment(pid: int) -> dict[str, str]:
    """The initial environment of `pid`. Empty if it has exited, or belongs to another user."""
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ()
    return {}


def _read_origin(pid: int, home: Home, known_terminals: Container[str]) -> Origin:
    env = read_environment(pid)
    terminal = env.get(TERMINAL_VARIABLE, "")
    if terminal not in known_terminals and env.get(OWNER_VARIABLE) != home.directory:
        terminal = ""
    markers = {_LIMIT_MARKER: read_marker(pid, home), TERMINAL_VARIABLE: terminal}
    markers |= {name: env.get(name) for name in get_marker_variables(MarkerKind.SESSION_ID, MarkerKind.PID)}
    return Origin(tuple((name, value) for name, value in markers.items() if value))


def _is_interactive_process(pid: int, home: Home) -> bool:
    """Whether `pid` is a multiplexer or a shell at which a person may be typing."""
    if _is_multiplexer(pid):
        return _has_operator_client(pid, home)
    if _is_interactive_shell(pid):
        with suppress(psutil.Error, OSError):
            host_pid = psutil.Process(os.getsid(pid)).ppid()
            return not _is_multiplexer(host_pid) or _has_operator_client(host_pid, home)
    return False


def _is_interactive_shell(pid: int) -> bool:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        program, *args = process.cmdline() or [""]
        has_operand = any(
            not argument.startswith("-") and previous_argument not in _OPTIONS_WITH_VALUE
            for previous_argument, argument in zip(["", *args], args, strict=False)
        )
        return (
            os.path.basename(program).removeprefix("-") in _SHELL_NAMES
            and not has_operand
            and get_process_tty(pid).startswith(_TTY_PREFIXES)
        )
    return False


def _is_multiplexer(pid: int) -> bool:
    """Always false outside Linux, where `_has_operator_client` has no /proc to read."""
    if sys.platform == "linux":
        with suppress(psutil.Error, OSError):
            return _MULTIPLEXER_NAME.fullmatch(psutil.Process(pid).name()) is not None
    return False


def _has_operator_client(server_pid: int, home: Home) -> bool:
    """A client that attaches passes its tty to the server. With none, only an agent types there."""
    with suppress(OSError):
        paths = {os.path.realpath(entry.path) for entry in os.scandir(f"/proc/{server_pid}/fd")}
        ttys = {path for path in paths if path.startswith(_TTY_PREFIXES) and not path.endswith("ptmx")}
        return bool(ttys and ttys - _list_agent_client_ttys(home))
    return False


def _list_agent_client_ttys(home: Home) -> set[str]:
    """The ttys of the multiplexer clients that an agent runs itself, with no interactive shell between."""
    return {
        get_process_tty(pid)
        for pid in psutil.pids()
        if read_marker(pid, home)
        and _is_multiplexer(pid)
        and not any(map(_is_interactive_shell, list_ancestor_pids(pid)))
    }

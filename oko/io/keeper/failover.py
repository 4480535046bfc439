"""The keeper monitors the PTYs that it has passed on, and drains any that the service stops reading.

Output on a PTY starts a timer, and the PTY is not watched until that expires. So an idle terminal costs
nothing, and a busy one two wake-ups a second, which all terminals share.
"""

import math
import os
import selectors
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from oko.io.keeper.gate import READ_BYTES, Gate
from oko.io.keeper.protocol import KeeperMessage
from oko.io.keeper.spool import Spool
from oko.io.terminal.journal import Journal

_STALL_SECONDS = 0.5  # longer than the service ever lets output accumulate
MAX_FINAL_READS = 64  # of an exited agent's output; a surviving child could write indefinitely


def read_pty(master: int) -> bytes | None:
    """Returns None if no output is pending, and no bytes once the agent has closed its end."""
    try:
        return os.read(master, READ_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # at the end, Linux raises EIO and macOS returns no bytes
        return b""


@dataclass
class _WatchedTerminal:
    master: int | None  # None once the agent has exited
    directory: str
    gate: Gate
    spool: Spool | None = None  # set while the gate is revoked
    read_count: int = 0  # the gate's, when output was last seen


class Failover:
    def __init__(self, selector: selectors.BaseSelector, send: Callable[[KeeperMessage], None]) -> None:
        self._selector = selector
        self._send = send
        self._watched_terminals: dict[str, _WatchedTerminal] = {}
        self._deadlines_by_terminal: dict[str, float] = {}
        self._is_stall_reported = False

    def watch_terminal(self, terminal: str, master: int, directory: str, gate: Gate) -> None:
        self.remove_terminal(terminal)
        self._watched_terminals[terminal] = _WatchedTerminal(master, directory, gate)
        self._register_terminal(terminal, self._start_timer)

    def remove_terminal(self, terminal: str) -> None:
        if terminal in self._watched_terminals:
            self._unregister_terminal(terminal)
            del self._watched_terminals[terminal]

    def get_timeout(self) -> float | None:
        """Seconds until `check_timers` is due."""
        return (
            min(self._deadlines_by_terminal.values()) - time.monotonic()
            if self._deadlines_by_terminal
            else None
        )

    def check_timers(self) -> None:
        now = time.monotonic()
        if not (
            expired_terminals := [
                terminal for terminal, deadline in self._deadlines_by_terminal.items() if deadline <= now
            ]
        ):
            return
        for terminal in expired_terminals:
            self._register_terminal(terminal, self._start_timer)
        readable_fds = {key.fd for key, _ in self._selector.select(0)}
        for terminal in expired_terminals:
            watched_terminal = self._watched_terminals[terminal]
            if (
                watched_terminal.master in readable_fds
                and watched_terminal.gate.read_count == watched_terminal.read_count
            ):
                watched_terminal.gate.revoke_reads()
                watched_terminal.spool = Spool(watched_terminal.directory, watched_terminal.gate.slot)
                self._register_terminal(terminal, self._spool_output)
        if not self._is_stall_reported and any(entry.spool for entry in self._watched_terminals.values()):
            self._is_stall_reported = True
            self._send({"op": "stalled"})

    def resume_service(self) -> None:
        """Returns the PTYs to a service that has answered `stalled`."""
        truncation_flags = {}
        for terminal, watched_terminal in self._watched_terminals.items():
            if watched_terminal.spool:
                watched_terminal.spool.flush_tail()
                truncation_flags[terminal], watched_terminal.spool = watched_terminal.spool.is_truncated, None
                watched_terminal.gate.switch_slot()
                watched_terminal.gate.enable_reads()
                self._register_terminal(terminal, self._start_timer)
        self._is_stall_reported = False
        self._send({"op": "resumed", "truncated": truncation_flags})

    def handle_exit(self, terminal: str) -> None:
        """Call before the PTY is closed. The spool stays until the service has read it, or has died."""
        if watched_terminal := self._watched_terminals.get(terminal):
            for _ in range(MAX_FINAL_READS):
                if not self._spool_output(terminal):
                    break
            self._unregister_terminal(terminal)
            watched_terminal.master = None
            if watched_terminal.spool:
                watched_terminal.spool.flush_tail()

    def handle_disconnect(self) -> None:
        """Moves what the service has left unread to the journals, and stops watching."""
        for terminal, watched_terminal in list(self._watched_terminals.items()):
            self.remove_terminal(terminal)
            for slot in (1 - watched_terminal.gate.slot, watched_terminal.gate.slot):
                spool = Spool(watched_terminal.directory, slot)
                spool.copy_to_journal()
                spool.remove()
            # Without its journal a running agent is redrawn. One that has exited keeps its last output.
            is_running = watched_terminal.master is not None
            if (
                (last_spool := watched_terminal.spool)
                and last_spool.is_truncated
                and (is_running or not last_spool.has_newest_output)
            ):
                Journal(watched_terminal.directory).discard()
        self._is_stall_reported = False

    def _start_timer(self, terminal: str) -> None:
        self._unregister_terminal(terminal)
        watched_terminal = self._watched_terminals[terminal]
        watched_terminal.read_count = watched_terminal.gate.read_count
        self._deadlines_by_terminal[terminal] = (
            math.ceil(time.monotonic() / _STALL_SECONDS) + 1
        ) * _STALL_SECONDS

    def _spool_output(self, terminal: str) -> bool:
        """Returns whether there was output."""
        watched_terminal = self._watched_terminals[terminal]
        if watched_terminal.master is None or watched_terminal.spool is None:
            return False
        if output := read_pty(watched_terminal.master):
            watched_terminal.spool.append(output)
        elif output is not None:
            self._unregister_terminal(terminal)
        return bool(output)

    def _register_terminal(self, terminal: str, handler: Callable[[str], object]) -> None:
        self._unregister_terminal(terminal)
        if (master := self._watched_terminals[terminal].master) is not None:
            self._selector.register(master, selectors.EVENT_READ, partial(handler, terminal))

    def _unregister_terminal(self, terminal: str) -> None:
        self._deadlines_by_terminal.pop(terminal, None)
        if (master := self._watched_terminals[terminal].master) is not None:
            with suppress(KeyError):
                self._selector.unregister(master)

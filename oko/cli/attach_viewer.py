"""What the attachments of one command share, on this machine and on hosts."""

import os
import signal
from enum import IntEnum
lazy from collections.abc import Callable
lazy from typing import Any

from oko.cli.inbox_cycle import InboxCycle, list_inbox_terminals
from oko.cli.parser import Args
from oko.core.keys import encode_control_key
from oko.io.rpc.attach_alerts import AlertMerger
from oko.io.rpc.attach_protocol import ALERT_FD_VARIABLE, compile_local_key_pattern


class AttachmentEnded(Exception):
    """`cause` is None for a detach. A negative `status` is a signal's number."""

    def __init__(self, cause: str | None = None, status: int | None = None) -> None:
        self.cause, self.status = cause, status or 0


class Suspended(Exception):
    """Ctrl+Z stops this command. The agent has no shell that could continue it."""


class MachineSwitch(Exception):
    """The next agent needs a new attachment, because it or the current one is on a host."""

    def __init__(self, terminal_id: str) -> None:
        self.terminal_id = terminal_id


class Viewer:
    def __init__(self, args: Args, read_only: bool, detach_key: str | None) -> None:
        self.args, self.read_only, self.detach_key = args, read_only, detach_key
        fd_text = os.environ.pop(ALERT_FD_VARIABLE, "")  # a service that this starts must not inherit it
        self.alert_fds = [int(fd_text)] if fd_text.isdecimal() else []
        self._alert_merger = AlertMerger()
        self.has_switched_machine = False
        self._inbox_cycle = InboxCycle()

    def select_next_item(self, call: Callable[[str], Any], target: str) -> Any:
        """Returns the inbox item of the agent after `target`, or None if there is no other."""
        items_by_terminal = dict(list_inbox_terminals(call))
        current_ids = (
            terminal_id
            for terminal_id, item in items_by_terminal.items()
            if item.get("host") and target.casefold() in (str(item["name"]).casefold(), item["session"])
        )
        next_id = self._inbox_cycle.select_next(list(items_by_terminal), next(current_ids, target))
        return items_by_terminal[next_id] if next_id else None

    def build_label(self, name: str, detach_key: str) -> str | None:
        """Returns the text to draw over the first screen of an attachment."""
        if self.alert_fds:  # the terminal UI has started this command
            return f"{name}: {detach_key} returns"
        return name if self.has_switched_machine else None

    def read_alerts(self) -> bytes:
        """The descriptor in `alert_fds` must be readable."""
        if not (alert_bytes := os.read(self.alert_fds[0], 1 << 16)):  # the UI has exited
            self.alert_fds = []
        return alert_bytes

    def merge_alerts(self, output: bytes, alert_bytes: bytes = b"") -> bytes:
        """Returns the bytes to write now. Without the terminal UI, that is `output`."""
        if not self.alert_fds:
            return output
        self._alert_merger.add_alerts(alert_bytes)
        return self._alert_merger.merge_output(output)


class LocalKey(IntEnum):
    """In order of priority. Each value is the key's group in the pattern."""

    DETACH = 2
    SUSPEND = 3
    NEXT = 4


class LocalKeyMatcher:
    """The keys that are handled locally, and not forwarded. They are not matched in a paste."""

    def __init__(self, detach_key: str, next_key: str) -> None:
        self.detach_key = detach_key
        names = detach_key, "ctrl+z", next_key
        self.control_bytes = b"".join(encode_control_key(name, "the detach key") for name in names)
        self._pattern = compile_local_key_pattern(self.control_bytes)
        self.is_in_paste = False

    def split_keys(self, keys: bytes) -> tuple[bytes, LocalKey | None]:
        """Returns the bytes before the first local key, and the local key that has priority."""
        offsets: dict[LocalKey, int] = {}
        for match in self._pattern.finditer(keys):
            if match[1]:
                self.is_in_paste = match[1] == b"0"
            elif match.lastindex and not self.is_in_paste:
                offsets.setdefault(LocalKey(match.lastindex), match.start())
        return (keys[: min(offsets.values())], min(offsets)) if offsets else (keys, None)


def handle_exit_key(local_key: LocalKey | None) -> None:
    if local_key is LocalKey.DETACH:
        raise AttachmentEnded
    if local_key is LocalKey.SUSPEND:
        raise Suspended


def read_keys(terminal_fd: int = 0) -> bytes:
    try:
        if keys := os.read(terminal_fd, 1 << 16):
            return keys
    except BlockingIOError:  # the service has read them under a lease
        return b""
    except OSError:
        pass
    raise AttachmentEnded  # the window was closed


def read_signal(signal_fd: int) -> None:
    """Returns only for SIGWINCH."""
    if (signal_number := os.read(signal_fd, 1)[0]) == signal.SIGTSTP:
        raise Suspended
    if signal_number != signal.SIGWINCH:
        raise AttachmentEnded(status=-signal_number)

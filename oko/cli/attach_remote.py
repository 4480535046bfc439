"""Attaches to a host's agent through `ssh`. The local keys are matched here, in case the host hangs."""

import math
import os
import select
import signal
import subprocess
import tempfile
import termios
import threading
import time
from contextlib import ExitStack, closing, suppress
lazy from typing import Any

from oko.cli import remote
from oko.cli.attach_viewer import (
    LocalKeyMatcher,
    MachineSwitch,
    Viewer,
    handle_exit_key,
    read_keys,
    read_signal,
)
from oko.cli.dispatch import connect_to_service
from oko.cli.raw_terminal import (
    START_SEQUENCE,
    draw_label,
    enter_raw_mode,
    get_terminal_size,
    open_signal_pipe,
    restore_screen_state,
    write_output,
)
from oko.cli.terminal_background import drain_consumed_keys
from oko.core.errors import Refusal
from oko.core.hosts.addresses import split_address
from oko.core.keys import DEFAULT_DETACH_KEY, DEFAULT_NEXT_KEY
from oko.core.limits import MAX_BANNER_BYTES
from oko.core.shell import escape_leading_dash
from oko.io.hosts.ssh import SSH_FAILURE_STATUS, SshTarget, build_background_environment
from oko.io.rpc.attach_protocol import is_typing
from oko.io.system.home import Home
lazy from oko.io.hosts.diagnosis import describe_exit, needs_login
lazy from oko.io.storage.config import load_config

_DETACH_TIMEOUT_SECONDS = 1.0  # for the keys before the detach key to reach the host
_EXIT_TIMEOUT_SECONDS = 5.0  # after `ssh` has closed its terminal
_LABEL_DELAY_SECONDS = 0.05  # of no output, so that the label does not split an escape sequence
_PRESENCE_INTERVAL_SECONDS = 5.0
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 8.0
_CHUNK_BYTES = 1 << 16


class RemoteAttachment:
    """`ssh` runs on a PTY of its own, because it reads the window's size from stdin."""

    _process: subprocess.Popen[bytes]
    _pty_fd: int
    _signal_fd: int

    def __init__(self, viewer: Viewer, identifier: str, host: str) -> None:
        self._viewer, self._identifier, self._host = viewer, identifier, host
        self.name = f"{identifier}@{host}"
        self._presence_reported_at = -math.inf
        default_detach_key, next_key = _load_key_names()
        self._key_matcher = LocalKeyMatcher(viewer.detach_key or default_detach_key, next_key)
        self._unsent_keys = bytearray()
        self._early_output: bytes | None = (
            b""  # None once the host's `oko attach` has its terminal in raw mode
        )
        self._needs_reset = False  # the host has changed the terminal's modes, and not restored them
        self._is_dropping_input = False  # from a lost link until the next repaint
        self._has_dropped_input = False

    def run(self) -> int:
        """Returns the agent's exit code, or raises as `LocalAttachment.run` does."""
        host = remote.find_host(self._viewer.args, self._host)
        target, _ = remote.build_target(host), get_terminal_size()
        if not host["connected"]:  # a prompt needs the terminal before it is in raw mode
            remote.log_in(target)
        terminal_id = self._find_terminal_id()
        self._unsent_keys[:], self._is_dropping_input = drain_consumed_keys(), False
        with ExitStack() as exit_stack:
            enter_raw_mode(exit_stack)
            exit_stack.callback(self._reset_screen)
            self._signal_fd = open_signal_pipe(exit_stack)
            status, output = self._run_ssh(target, self._identifier)
            if status == SSH_FAILURE_STATUS and self._early_output is None:
                status, output = self._reconnect_link(target, terminal_id or self._identifier)
            if status != SSH_FAILURE_STATUS and self._early_output is None:
                self._needs_reset = False
                return status
        raise Refusal(f"on {self._host}: {describe_exit(target, status, output)}")

    def _find_terminal_id(self) -> str | None:
        """For a reconnect, when the name may be another agent's. None if the mirror has no current row."""
        for row in self._call_method("sessions.live")["sessions"]:
            if row["terminal"] and not row["quiet"] and str(row["name"]).casefold() == self.name.casefold():
                return split_address(row["terminal"])[0]
        return None

    def _reset_screen(self) -> None:
        if self._needs_reset:
            self._needs_reset = False
            restore_screen_state()

    def _reconnect_link(self, target: SshTarget, terminal_id: str) -> tuple[int, str]:
        """Returns as `_run_ssh` does, once it ends for another reason than a lost link."""
        status, output, delay_seconds = SSH_FAILURE_STATUS, "", _MIN_RETRY_SECONDS
        while status == SSH_FAILURE_STATUS:
            if self._early_output is None:  # the last attempt had attached
                delay_seconds = _MIN_RETRY_SECONDS
                self._has_dropped_input = bool(self._unsent_keys)
                self._unsent_keys.clear()
            self._early_output, self._is_dropping_input = b"", True
            # Repeated failed logins would get this machine banned, so it then awaits a master connection.
            is_login_refused = needs_login(status, output)
            action = f"run `oko hosts connect {self._host}`" if is_login_refused else "reconnecting"
            draw_label(f"link lost: {action}; input is dropped, {self._key_matcher.detach_key} detaches")
            self._discard_input(delay_seconds)
            while is_login_refused and not remote.has_master_connection(target):
                self._discard_input(1.0)
            delay_seconds = min(2 * delay_seconds, _MAX_RETRY_SECONDS)
            status, output = self._run_ssh(target, terminal_id)
        return status, output

    def _discard_input(self, duration_seconds: float) -> None:
        deadline = time.monotonic() + duration_seconds
        while (timeout_seconds := deadline - time.monotonic()) > 0:
            readable_fds = select.select([0, self._signal_fd], [], [], timeout_seconds)[0]
            if self._signal_fd in readable_fds:
                read_signal(self._signal_fd)
            if 0 in readable_fds:
                self._handle_keys(read_keys())

    def _run_ssh(self, target: SshTarget, identifier: str) -> tuple[int, str]:
        """Returns its exit status, and the output that explains a failure. It never prompts."""
        arguments = [
            "attach",
            escape_leading_dash(identifier),
            f"--detach-key={self._key_matcher.detach_key}",
        ]
        arguments += ["--read-only"] * self._viewer.read_only
        self._early_output = b""
        with ExitStack() as exit_stack:
            stderr_file = exit_stack.enter_context(tempfile.TemporaryFile())
            self._pty_fd, slave_fd = os.openpty()
            exit_stack.callback(os.close, self._pty_fd)
            with open(slave_fd, "rb", buffering=0) as slave:
                termios.tcsetwinsize(slave, get_terminal_size()[::-1])
                self._process = remote.start_ssh(
                    target,
                    target.build_oko_command(arguments, has_tty=True, can_prompt=False),
                    stdin=slave,
                    stdout=slave,
                    stderr=stderr_file,
                    env=build_background_environment(None),
                    start_new_session=True,
                )
            exit_stack.enter_context(self._process)
            exit_stack.callback(self._process.kill)
            status = self._relay_io()
            stderr_file.seek(0)
            output = (self._early_output or b"") + stderr_file.read(MAX_BANNER_BYTES)
        return status, output.decode(errors="replace")

    def _relay_io(self) -> int:
        """Returns the exit status of `ssh`. At first, keys that are typed before the host is ready wait."""
        pty_fd, viewer, is_reconnect = self._pty_fd, self._viewer, self._is_dropping_input
        label = "reconnected" if is_reconnect else viewer.build_label(self.name, self._key_matcher.detach_key)
        has_painted = False
        os.set_blocking(pty_fd, False)
        while True:
            self._send_keys()
            readable_fds, writable_fds, _ = select.select(
                [0, pty_fd, self._signal_fd, *viewer.alert_fds],
                [pty_fd] if self._unsent_keys and self._early_output is None else [],
                [],
                _LABEL_DELAY_SECONDS if label and has_painted else None,
            )
            if label and not (readable_fds or writable_fds):
                has_dropped_input = is_reconnect and self._has_dropped_input
                draw_label(f"{label}; what you typed meanwhile was dropped" if has_dropped_input else label)
                label = None
            if 0 in readable_fds:  # before the output, which may end the dropping of input
                self._handle_keys(read_keys())
            if pty_fd in readable_fds:
                if not (data := self._read_output()):
                    with suppress(subprocess.TimeoutExpired):
                        return self._process.wait(_EXIT_TIMEOUT_SECONDS)
                    return SSH_FAILURE_STATUS
                if output := self._strip_early_output(data):
                    write_output(viewer.merge_alerts(output))
                    has_painted = True
            if has_painted and not self._key_matcher.is_in_paste:  # the rest of one would arrive as keys
                self._is_dropping_input = False
            if viewer.alert_fds and viewer.alert_fds[0] in readable_fds:
                write_output(viewer.merge_alerts(b"", viewer.read_alerts()))
            if self._signal_fd in readable_fds:
                read_signal(self._signal_fd)
                termios.tcsetwinsize(pty_fd, termios.tcgetwinsize(1))
                self._process.send_signal(signal.SIGWINCH)

    def _read_output(self) -> bytes:
        try:
            return os.read(self._pty_fd, _CHUNK_BYTES)
        except OSError:  # Linux reports a closed PTY as EIO
            return b""

    def _strip_early_output(self, data: bytes) -> bytes:
        """What precedes the attachment is a shell's banner, or the cause of a failure."""
        if self._early_output is None:
            return data
        early_output, marker, output = (self._early_output + data).partition(START_SEQUENCE)
        self._early_output = None if marker else early_output[-MAX_BANNER_BYTES:]
        if marker and not self._needs_reset:
            self._needs_reset = True
            write_output(marker)
        return output

    def _send_keys(self) -> None:
        if self._unsent_keys and self._early_output is None:
            with suppress(OSError):  # the PTY is full, or the next read finds it closed
                del self._unsent_keys[: os.write(self._pty_fd, self._unsent_keys)]

    def _handle_keys(self, keys: bytes) -> None:
        forwarded_keys, local_key = self._key_matcher.split_keys(keys)
        if self._is_dropping_input:
            self._has_dropped_input |= bool(forwarded_keys) and is_typing(forwarded_keys)
        else:
            self._unsent_keys += forwarded_keys
            self._send_keys()
        if local_key is None:
            self._report_presence()
            return
        try:
            handle_exit_key(local_key)
            with suppress(Refusal):
                if item := self._viewer.select_next_item(self._call_method, self.name):
                    raise MachineSwitch(item["terminal"])
        except Exception:
            self._request_detach()
            raise
        write_output(b"\a")

    def _request_detach(self) -> None:
        """Discards the host's last output, whose hint would name a local agent."""
        self._unsent_keys += self._key_matcher.control_bytes[:1]
        deadline = time.monotonic() + _DETACH_TIMEOUT_SECONDS
        while self._early_output is None and (timeout_seconds := deadline - time.monotonic()) > 0:
            self._send_keys()
            output_fds = [self._pty_fd] if self._unsent_keys else []
            if select.select([self._pty_fd], output_fds, [], timeout_seconds)[0] and not self._read_output():
                return

    def _report_presence(self) -> None:
        """The host's service gets the keys, and this machine's sends the pushes."""

        def call_service() -> None:
            with suppress(Refusal):
                self._call_method("notify.presence")

        now = time.monotonic()
        if not self._viewer.read_only and now >= self._presence_reported_at + _PRESENCE_INTERVAL_SECONDS:
            self._presence_reported_at = now
            threading.Thread(target=call_service, daemon=True).start()

    def _call_method(self, method: str) -> Any:
        with closing(connect_to_service(self._viewer.args)) as connection:
            return connection.call(method, {})


def _load_key_names() -> tuple[str, str]:
    """Returns this machine's `detachKey` and `nextKey`."""
    home = Home.from_environment()
    if os.path.lexists(home.get_path("config.toml")):  # saves the imports of `load_config`
        with suppress(Refusal):
            config = load_config(home)
            return config.detach_key, config.next_key
    return DEFAULT_DETACH_KEY, DEFAULT_NEXT_KEY

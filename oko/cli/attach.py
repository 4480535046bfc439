"""Attaches the user's terminal to an agent's until the detach key, and always restores its settings."""

import json
import select
from contextlib import ExitStack, closing, suppress
lazy from typing import Any, NoReturn

from oko.cli.attach_lease import LeaseClient, reopen_terminal
from oko.cli.attach_viewer import (
    AttachmentEnded,
    LocalKeyMatcher,
    MachineSwitch,
    Viewer,
    handle_exit_key,
    read_keys,
    read_signal,
)
from oko.cli.dispatch import connect_to_service, open_transport
from oko.cli.inbox_cycle import list_running_terminal_ids
from oko.cli.raw_terminal import (
    draw_label,
    enter_raw_mode,
    get_terminal_size,
    open_signal_pipe,
    save_screen_state,
    write_output,
)
from oko.cli.terminal_background import drain_consumed_keys
from oko.core.errors import Forbidden, Refusal, UsageError
from oko.core.keys import DEFAULT_DETACH_KEY, DEFAULT_NEXT_KEY
from oko.io.rpc.attach_protocol import (
    ALERT_FRAME,
    END_FRAME,
    KEYS_FRAME,
    OUTPUT_FRAME,
    RELEASE_FRAME,
    SIZE_FRAME,
    SIZE_STRUCT,
    FrameDecoder,
    encode_frame,
)
from oko.io.rpc.connection import (
    RECONNECT_INTERVAL_SECONDS,
    Connection,
    NoService,
    OutcomeUnknown,
    decode_response_line,
    encode_request_line,
)

_INPUT_QUIET_SECONDS = 0.05


class LocalAttachment:
    """Outlives its connections: it reconnects to a restarted service, and switches between agents."""

    _connection: Connection
    _signal_fd: int
    _terminal_fd: int | None
    _supports_lease: bool  # the service of `_connection`, which then also merges the alerts

    def __init__(self, viewer: Viewer, target: str) -> None:
        self._viewer, self._args, self._read_only = viewer, viewer.args, viewer.read_only
        self._terminal_id = self.name = target
        self._key_matcher = LocalKeyMatcher(viewer.detach_key or DEFAULT_DETACH_KEY, DEFAULT_NEXT_KEY)
        self._unsent_bytes = bytearray()
        self._pending_label: str | None = None  # drawn after the next repaint

    def run(self) -> NoReturn:
        """Ends only by an exception: `AttachmentEnded`, `Suspended`, `MachineSwitch` or `Refusal`."""
        params = self._build_params(self._terminal_id)
        if not isinstance(connection := open_transport(self._args, "sessions.attach", params), Connection):
            connection("sessions.attach", params)
            raise Refusal(f"no broker terminal runs {self.name}")  # there is no keeper
        with ExitStack() as exit_stack:
            self._connection = connection
            exit_stack.callback(lambda: self._connection.close())
            self._store_reply(reply := connection.call("sessions.attach", params))
            # An older service sends neither key.
            detach_key = self._viewer.detach_key or reply.get("detachKey", DEFAULT_DETACH_KEY)
            self._key_matcher = LocalKeyMatcher(detach_key, reply.get("nextKey", DEFAULT_NEXT_KEY))
            self._pending_label = self._viewer.build_label(self.name, detach_key)
            enter_raw_mode(exit_stack)
            save_screen_state(exit_stack)
            self._signal_fd, self._terminal_fd = open_signal_pipe(exit_stack), reopen_terminal(exit_stack)
            while True:
                leased_fd = self._terminal_fd if self._supports_lease and not self._read_only else None
                lease = LeaseClient(self._connection.socket, leased_fd, self._key_matcher.control_bytes)
                with closing(lease):
                    has_switched = self._relay_io(lease)
                if not has_switched:
                    self._reconnect_socket()

    def _build_params(self, target: str) -> dict[str, Any]:
        return {"id": target, "size": get_terminal_size(), "readOnly": self._read_only}

    def _relay_io(self, lease: LeaseClient) -> bool:
        """Returns True after a switch to another agent, and False if the connection was lost."""
        service, decoder, viewer = self._connection.socket, FrameDecoder(), self._viewer
        service.setblocking(False)  # the detach key must work while the service is not reading input
        self._unsent_bytes.clear()
        if viewer.alert_fds and self._supports_lease:
            self._send_frame(ALERT_FRAME, b"")
        self._send_frame(SIZE_FRAME, SIZE_STRUCT.pack(*get_terminal_size()))
        if consumed_keys := drain_consumed_keys():
            self._send_frame(KEYS_FRAME, consumed_keys)
        while True:
            if not (self._unsent_bytes or self._key_matcher.is_in_paste):
                self._unsent_bytes += lease.offer_if_due()
            input_fds = [service.fileno(), self._signal_fd, *viewer.alert_fds]
            readable_fds, writable_fds, _ = select.select(
                input_fds if lease.is_service_reading else [0, *input_fds],
                [service] if self._unsent_bytes else [],
                [],
                lease.timeout_seconds,
            )
            if writable_fds:
                self._flush_frames()
            elif not readable_fds and lease.revoke_if_stalled():
                self._send_frame(RELEASE_FRAME, b"")
            keys = self._receive_frames(decoder, lease) if service.fileno() in readable_fds else b""
            if keys is None:
                return False
            if any(fd in readable_fds for fd in viewer.alert_fds):
                self._forward_alerts(viewer.read_alerts())
            if self._signal_fd in readable_fds:
                read_signal(self._signal_fd)
                self._send_frame(SIZE_FRAME, SIZE_STRUCT.pack(*get_terminal_size()))
            if 0 in readable_fds:
                keys += read_keys(self._terminal_fd or 0)
            forwarded_keys, local_key = self._key_matcher.split_keys(keys)
            if forwarded_keys:
                self._send_frame(KEYS_FRAME, forwarded_keys)
            handle_exit_key(local_key)
            if local_key and self._switch_to_next():
                return True

    def _send_frame(self, kind: bytes, payload: bytes) -> None:
        self._unsent_bytes += encode_frame(kind, payload)
        self._flush_frames()

    def _flush_frames(self) -> None:
        with suppress(OSError):  # the socket is full, or the next read finds it closed
            del self._unsent_bytes[: self._connection.socket.send(self._unsent_bytes)]

    def _receive_frames(self, decoder: FrameDecoder, lease: LeaseClient) -> bytes | None:
        """Returns the keys that a lease has left, or None if the attachment was lost and the agent runs."""
        try:
            data = self._connection.socket.recv(1 << 18)
        except OSError:
            return None
        keys = b""
        for kind, payload in decoder.feed(data):
            if kind == OUTPUT_FRAME:
                write_output(payload if self._supports_lease else self._viewer.merge_alerts(payload))
                lease.output_frame_count += 1
                if self._pending_label:
                    draw_label(self._pending_label)
                    self._pending_label = None
            elif kind == RELEASE_FRAME:
                lease.handle_release()
                keys += payload
            elif kind == END_FRAME:
                if (details := json.loads(payload)).get("reconnect"):
                    return None
                raise AttachmentEnded(details["cause"], details["status"])
        return keys if data else None

    def _forward_alerts(self, alert_bytes: bytes) -> None:
        if self._supports_lease:
            self._send_frame(ALERT_FRAME, alert_bytes)
        else:
            write_output(self._viewer.merge_alerts(b"", alert_bytes))

    def _switch_to_next(self) -> bool:
        """Rings the bell and keeps the current attachment if no other agent can be attached to."""
        with suppress(Refusal):
            if item := self._viewer.select_next_item(self._call_method, self._terminal_id):
                if item.get("host"):
                    raise MachineSwitch(item["terminal"])
                self._replace_connection(item["terminal"])
                self._pending_label = self.name
                return True
        write_output(b"\a")
        return False

    def _reconnect_socket(self) -> None:
        """Waits for a service. It starts none, since `oko down` may have stopped it."""
        draw_label(
            f"stale: reconnecting, input is dropped; `oko up`, or {self._key_matcher.detach_key} to detach"
        )
        while True:
            self._discard_input(RECONNECT_INTERVAL_SECONDS)
            try:
                self._replace_connection(self._terminal_id)
            except NoService, OutcomeUnknown:
                pass
            except Refusal as refusal:
                if isinstance(refusal, Forbidden | UsageError) or self._has_agent_ended():
                    raise
            else:
                break
        while 0 in self._discard_input(_INPUT_QUIET_SECONDS):  # the rest of a paste would arrive as keys
            pass

    def _has_agent_ended(self) -> bool:
        """False if the service cannot tell: one that is stopping refuses a terminal that still runs."""
        with suppress(Refusal):
            return self._terminal_id not in list_running_terminal_ids(self._call_method)
        return False

    def _replace_connection(self, terminal_id: str) -> None:
        with ExitStack() as exit_stack:
            connection = exit_stack.enter_context(closing(connect_to_service(self._args)))
            reply = self._send_request(connection, "sessions.attach", self._build_params(terminal_id))
            exit_stack.pop_all()
        self._connection.close()
        self._connection = connection
        self._store_reply(reply)

    def _store_reply(self, reply: Any) -> None:
        self._terminal_id, self.name = reply["id"], reply["name"]
        self._supports_lease = reply.get("supportsLease", False)

    def _call_method(self, method: str) -> Any:
        with closing(connect_to_service(self._args)) as connection:
            return self._send_request(connection, method, {})

    def _send_request(self, connection: Connection, method: str, params: dict[str, Any]) -> Any:
        """As `Connection.call`, but the detach key works while the service does not respond."""
        line, socket_fd = b"", connection.socket.fileno()
        with suppress(ConnectionError):
            connection.socket.sendall(encode_request_line(method, params))
            while socket_fd not in self._discard_input(None, socket_fd):
                pass
            line = connection.reader.readline()
        return decode_response_line(line, method)

    def _discard_input(self, timeout_seconds: float | None, *other_fds: int) -> list[int]:
        """Waits for input or one of `other_fds`, and returns the readable descriptors.

        The user has not seen the screen that the keys would reach, so only the local ones take effect.
        """
        readable_fds = select.select([0, self._signal_fd, *other_fds], [], [], timeout_seconds)[0]
        if self._signal_fd in readable_fds:
            read_signal(self._signal_fd)
        if 0 in readable_fds:
            handle_exit_key(self._key_matcher.split_keys(read_keys(self._terminal_fd or 0))[1])
        return readable_fds

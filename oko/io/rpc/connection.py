"""A blocking JSON-RPC connection to the service. The thin CLI imports this."""

import _socket  # `socket`, which wraps it, would add a tenth to a command's run time, as would `typing`
import json
lazy import socket
lazy import time
lazy from typing import Any

from oko import __version__
from oko.core.errors import Forbidden, Refusal, UsageError
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts
lazy from oko.core.work.done_tool import TOOL_NAME
lazy from oko.io.system import sockets
lazy from oko.io.system.daemon import start_daemon
lazy from oko.io.system.files import is_locked
lazy from oko.io.system.processes import get_peer_pid

RECONNECT_INTERVAL_SECONDS = 0.2  # for a client that waits for a service to be started

_REFUSAL_CODE = -32000
_ERROR_CLASSES = {-32602: UsageError, -32001: Forbidden}
_STARTUP_TIMEOUT_SECONDS = 30.0


class NoService(Refusal):
    """Nothing listens on the socket."""


class OutcomeUnknown(Refusal):
    """The service stopped before it responded. The request may have been executed."""


class Connection:
    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self.socket = _connect_socket(path)
        except PermissionError as error:
            raise Refusal(
                f"this process may not connect to Oko's socket {path}: {error.strerror}. If it runs in an "
                f"agent's sandbox, call the tool {TOOL_NAME} for `oko done`, if there is one. Otherwise "
                "have the command approved to run outside it, or allow sockets there: for "
                "Codex `-c sandbox_workspace_write.network_access=true`, for Claude Code "
                "in its settings `sandbox.network.allowAllUnixSockets: true` on Linux, or this path under "
                "`sandbox.network.allowUnixSockets` on macOS"
            ) from error
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError) as error:
            raise NoService(
                f"no Oko service answers at {path}: {error.strerror}; `oko up` starts one"
            ) from error
        except OSError as error:
            raise Refusal(f"Oko's socket {path} cannot be reached: {error}") from error
        self.reader = open(self.socket.fileno(), "rb", 1 << 16, closefd=False)  # noqa: SIM115

    def call(self, method: str, params: dict[str, Any]) -> Any:
        """Has no timeout while the service responds to liveness probes."""
        unsent_bytes = bytearray(encode_request_line(method, params))
        while not self._send_and_poll(unsent_bytes):
            self.check_service_responsive(method)
        try:
            line = self.reader.readline()
        except ConnectionError:
            line = b""
        return decode_response_line(line, method)

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def _send_and_poll(self, unsent_bytes: bytearray) -> bool:
        self.socket.settimeout(Timeouts.liveness)
        try:
            while unsent_bytes:
                del unsent_bytes[: self.socket.send(unsent_bytes)]
            self.socket.recv(1, _socket.MSG_PEEK)
        except TimeoutError:
            return False
        except ConnectionError:
            pass  # the service sends an error before it closes the connection
        finally:
            self.socket.settimeout(None)
        return True

    def check_service_responsive(self, method: str) -> None:
        """For a call with no response yet. Raises OutcomeUnknown if a second request times out too."""
        try:
            probe = Connection(self._path)
        except Refusal:
            return  # the service is shutting down, and will close the connection
        try:
            if probe._send_and_poll(bytearray(encode_request_line("service.status", {}))):
                return
        finally:
            probe.close()
        pid = get_peer_pid(self.socket)
        raise OutcomeUnknown(
            f"the service, process {pid}, is stopped or unresponsive, and may still execute {method}. "
            f"Agents keep running; `kill -CONT {pid}` continues it, or `kill -KILL {pid}` and `oko up` "
            "replace it"
        )


class _Socket(_socket.socket):
    def dup(self) -> socket.socket:
        return socket.fromfd(self.fileno(), self.family, self.type)


def _connect_socket(path: str) -> _Socket | socket.socket:
    unix_socket = _Socket(_socket.AF_UNIX)
    try:
        unix_socket.connect(path)
    except OSError as error:
        unix_socket.close()
        if error.errno:
            raise
        return sockets.connect_socket(path)  # the path is too long for an address
    return unix_socket


def encode_request_line(method: str, params: dict[str, Any]) -> bytes:
    request = {"jsonrpc": "2.0", "oko": __version__, "id": 1, "method": method, "params": params}
    return json.dumps(request).encode() + b"\n"


def decode_response_line(line: bytes, method: str) -> Any:
    if not line.endswith(b"\n"):
        raise OutcomeUnknown(
            f"the service closed the connection during {method}, so the outcome is unknown. Agents keep "
            "running; `oko sessions deliveries` shows the status of each message"
        )
    try:
        return unwrap_result(json.loads(line))
    except (ValueError, KeyError, TypeError) as error:
        raise Refusal(f"the socket's peer is not an Oko service: it sent {line[:80]!r}") from error


def unwrap_result(reply: Any) -> Any:
    if "error" in reply:
        raise build_error(reply["error"]["code"], reply["error"]["message"])
    return reply["result"]


def build_error(code: int, message: str) -> Refusal:
    return _ERROR_CLASSES.get(code, Refusal)(message)


def get_error_code(refusal: Refusal) -> int:
    return next((code for code, cls in _ERROR_CLASSES.items() if isinstance(refusal, cls)), _REFUSAL_CODE)


def connect_to_service(socket: str | None) -> Connection:
    """Connects to `socket`, or else to this user's service, which is started if necessary."""
    try:
        return Connection(socket or Home.from_environment().socket_path)
    except NoService:
        if socket:
            raise
    return start_service(Home.from_environment())


def start_service(home: Home, port: int | None = None) -> Connection:
    """Waits if another command is concurrently starting or stopping the service."""
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while True:
        if not is_locked(home.get_path("service.lock")):
            start_daemon("oko.service.main", home, "service.err", *([] if port is None else [str(port)]))
        try:
            return Connection(home.socket_path)
        except NoService:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)

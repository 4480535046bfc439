"""JSON-RPC 2.0 over a table of operations, independent of the transport."""

import errno
import json
import logging
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from difflib import get_close_matches
from typing import Any

import trio
from attrs import Factory, define

from oko import __version__
from oko.api.operation import AnyOperation
from oko.core.errors import Refusal, UsageError
from oko.core.limits import (
    MAX_REQUEST_BYTES,
    MAX_REQUEST_DEPTH,
    MAX_REQUEST_VALUES,
    MAX_REQUESTS_IN_FLIGHT,
    MAX_WAITS_IN_FLIGHT,
)
from oko.core.times import parse_time
from oko.io.rpc.connection import get_error_code
from oko.io.rpc.json_limits import check_json_limits
from oko.io.rpc.versions import format_version_mismatch
from oko.io.storage.codec import encode

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INTERNAL_ERROR = -32700, -32600, -32601, -32603

_SLOT_BYTES = MAX_REQUEST_BYTES // 15  # a request takes one extra in-flight slot for each multiple of this
_MAX_ERROR_CHARACTERS = 20_000  # a refusal may quote its input
_RESOURCE_EXHAUSTION_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)

log = logging.getLogger(__name__)


def encode_error(request_id: object, code: int, cause: str) -> bytes:
    if len(cause) > _MAX_ERROR_CHARACTERS:
        cause = f"{cause[: _MAX_ERROR_CHARACTERS // 2]} ... {cause[-_MAX_ERROR_CHARACTERS // 2 :]}"
    error = {"code": code, "message": cause}
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}).encode()


def parse_request(line: bytes | str) -> Any:
    """Raises ValueError."""
    text = line if isinstance(line, str) else line.decode("utf-8-sig")
    check_json_limits(text, MAX_REQUEST_VALUES, MAX_REQUEST_DEPTH)
    return json.loads(text)


@define(eq=False)
class RpcConnection:
    """Serves one client's requests concurrently, and replies to each as it completes."""

    _operations: Mapping[str, AnyOperation]
    _route_request: Callable[[AnyOperation, object], Awaitable[object]]
    _send: Callable[[bytes], Awaitable[None]]
    _slot_semaphore: trio.Semaphore = Factory(lambda: trio.Semaphore(MAX_REQUESTS_IN_FLIGHT))
    _wait_slot_counts: dict[trio.CancelScope, int] = Factory(dict)
    _is_disconnected: bool = False

    async def serve_requests(self, requests: AsyncIterable[bytes | str]) -> None:
        async with trio.open_nursery() as nursery:
            async for request in requests:
                slot_count = 1 + min(len(request), MAX_REQUEST_BYTES) // _SLOT_BYTES
                for _ in range(slot_count):
                    await self._slot_semaphore.acquire()
                nursery.start_soon(self._handle_request, request, slot_count)
            self._is_disconnected = True
            for wait_scope in self._wait_slot_counts:
                wait_scope.cancel()

    async def _handle_request(self, request: bytes | str, slot_count: int) -> None:
        if reply := await self._build_reply(request, slot_count):
            await self._send(reply)
        for _ in range(slot_count):
            self._slot_semaphore.release()

    async def _build_reply(self, line: bytes | str, slot_count: int) -> bytes | None:
        try:
            request = parse_request(line)
        except ValueError as error:
            return encode_error(None, PARSE_ERROR, f"the request is not JSON that Oko takes: {error}")
        if not isinstance(request, dict) or not isinstance(request_id := request.get("id"), str | int | None):
            return encode_error(
                None, INVALID_REQUEST, 'a request is one object, whose "id" is a string or an integer'
            )
        if not isinstance(name := request.get("method"), str):
            return encode_error(request_id, INVALID_REQUEST, 'a request names its "method" in a string')
        try:
            _reject_if_expired(request.get("expiresAt"))
            if (result := await self._run_operation(name, request.get("params"), slot_count)) is None:
                return None
            reply = b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (json.dumps(request_id).encode(), result)
        except Exception as error:
            code, message = describe_error(name, error)
            if (version := request.get("oko", __version__)) != __version__:
                message += f"\n{format_version_mismatch(service=__version__, caller=version)}"
            reply = encode_error(request_id, code, message)
        return reply if "id" in request else None

    async def _run_operation(self, name: str, params: object, slot_count: int) -> bytes | None:
        """Returns None if the operation has `cancel_on_disconnect` and the client has disconnected."""
        if (operation := self._operations.get(name)) is None:
            matches = get_close_matches(name[:80], self._operations, 1)
            suggestion = f"; did you mean {matches[0]}?" if matches else ""
            raise UnknownMethodError(f"this service has no method {name[:80]}{suggestion}")
        scope = trio.CancelScope()
        if operation.cancel_on_disconnect:
            if sum(self._wait_slot_counts.values()) + slot_count > MAX_WAITS_IN_FLIGHT:
                raise Refusal(f"at most {MAX_WAITS_IN_FLIGHT} requests wait on one connection; open another")
            self._wait_slot_counts[scope] = slot_count
            if self._is_disconnected:
                scope.cancel()
        try:
            with scope:
                return encode(await self._route_request(operation, {} if params is None else params))
            return None
        finally:
            self._wait_slot_counts.pop(scope, None)


def _reject_if_expired(expires_at: object) -> None:
    """A request waits in the socket's buffer for as long as the service hangs."""
    if expires_at is None:
        return
    try:
        deadline = parse_time(str(expires_at))
    except ValueError as error:
        raise UsageError(f'"expiresAt" takes an RFC 3339 time: {error}') from error
    if time.time() > deadline:
        raise Refusal("the request expired before the service read it, so nothing was done")


class UnknownMethodError(Refusal):
    pass


def describe_error(name: str, error: Exception) -> tuple[int, str]:
    if isinstance(error, OSError) and error.errno in _RESOURCE_EXHAUSTION_ERRNOS:
        error = Refusal(f"{name} exhausted a resource of the service: {error}; free some, and try again")
    if isinstance(error, Refusal):
        code = METHOD_NOT_FOUND if isinstance(error, UnknownMethodError) else get_error_code(error)
        return code, str(error)
    log.error("%s failed", name, exc_info=error)
    hint = "~/.oko/logs/service.log has the details to report"
    return INTERNAL_ERROR, f"{name} failed with an internal error ({error!r:.500}); {hint}"

"""The source of a terminal stream for a host's agent: the same operations, on that host's link."""

from base64 import b64decode
from typing import Any

import trio
from attrs import define, evolve

from oko.actors.hosts.connection import HostConnection
from oko.actors.hosts.link import NotSent, UnknownMethod, build_invalid_reply_error, sanitize_host_message
from oko.actors.hosts.table import HostTable
from oko.api import feed
from oko.api.feed import OpenTerminalRequest, TerminalInput, TerminalOutput, TerminalSize, TerminalStreamId
from oko.api.operation import Operation
from oko.core.errors import Refusal
from oko.core.hosts.addresses import qualify_identifier, split_address
from oko.core.terminals import clamp_terminal_size
from oko.service.transport.terminal_streams import TerminalSource


async def open_remote_terminal(table: HostTable, address: str) -> TerminalSource:
    identifier, host = split_address(address)
    connection = await table.get_connection(host or "")
    try:
        response = await connection.call_as_read(feed.OPEN_TERMINAL, OpenTerminalRequest(identifier))
    except UnknownMethod as error:
        raise Refusal(
            f"Oko on {host} is too old to stream a terminal. Upgrade it there, then run "
            f"`oko --host {host} down`, which leaves its agents running"
        ) from error
    terminal = qualify_identifier(response.terminal, connection.host)
    return _RemoteTerminal(terminal, response.has_light_background, connection, response.stream)


@define(eq=False)
class _RemoteTerminal:
    """Bound to one link, so input is never replayed on the next."""

    terminal: str
    has_light_background: bool
    _connection: HostConnection
    _stream_id: int  # the host's

    async def run(self) -> None:
        await trio.lowlevel.checkpoint()

    async def read_output(self) -> TerminalOutput:
        host = self._connection.host
        output = await self._connection.call_as_read(feed.READ_TERMINAL, TerminalStreamId(self._stream_id))
        try:
            b64decode(output.data, validate=True)
        except ValueError as error:
            raise build_invalid_reply_error(host, error) from error
        end = None if output.end is None else sanitize_host_message(host, output.end)
        return TerminalOutput(output.data, output.size and clamp_terminal_size(output.size), end)

    def write_input(self, request: TerminalInput) -> None:
        self._send_notification(feed.WRITE_TERMINAL, evolve(request, stream=self._stream_id))

    def request_size(self, size: tuple[int, int] | None) -> None:
        self._send_notification(feed.RESIZE_TERMINAL, TerminalSize(self._stream_id, size))

    def close(self) -> None:
        self._connection.link.notify(feed.CLOSE_TERMINAL, TerminalStreamId(self._stream_id))

    def _send_notification(self, operation: Operation[..., Any, Any], request: object) -> None:
        """No key waits for a round trip. If the host refuses one, it closes the stream, and a read fails."""
        link = self._connection.link
        if link.close_cause:
            raise NotSent(f"{link.host} is not connected ({link.close_cause}), so nothing was sent")
        link.notify(operation, request)

"""A terminal's channel: the state that its agent reports, and the commands that are sent to it."""

import logging
import math
import os
import secrets
import time
from collections.abc import Callable

import trio

from oko.actors.runtime import ConditionSignal
from oko.core.errors import Refusal
from oko.core.eviction import evict_oldest_items
from oko.core.terminals import LaunchRecord
from oko.core.text import escape_control_characters
from oko.harness.channel import (
    SOCKET_NAME,
    ChannelProtocol,
    ChannelState,
    ChannelTransport,
    Command,
    Message,
    Send,
)
from oko.io.channels.long_poll import LongPollServer
from oko.io.channels.redirect_file import RedirectFile
from oko.io.channels.websocket import run_websocket_client
from oko.io.system.timeouts import Timeouts

_OUTPUT_REPORT_SECONDS = 2.0
_MAX_RESULTS = 256

log = logging.getLogger(__name__)


class UnconfirmedCommandError(Refusal):
    """A command was sent and no result was received, so it may have taken effect."""


def generate_command_id() -> str:
    return secrets.token_hex(8)


class Channel:
    def __init__(
        self,
        protocol_type: type[ChannelProtocol] | None,
        launch: LaunchRecord,
        directory: str,
        runs_session: Callable[[int], bool],
        on_change: Callable[[], None],
    ) -> None:
        self._protocol_type = protocol_type if launch.has_channel else None
        self._name = launch.name
        self._path = os.path.join(directory, SOCKET_NAME)
        self._server = LongPollServer(self._path, runs_session, self)
        self._redirects = RedirectFile(directory)
        self._on_change = on_change
        self._protocol: ChannelProtocol | None = None
        self._session: str | None = None
        self._results_by_command: dict[str, str | None] = {}
        self._change_signal = ConditionSignal()
        self._connect_deadline = -math.inf
        self._has_agent_exited = False
        self._output_count = 0
        self._was_interrupted = False
        self._prompt_command_id: str | None = None  # of the latest send that starts a turn
        self.state: ChannelState | None = None  # None while it is not connected
        self.output_at = 0.0  # wall-clock time of a running call's last output
        # On trio's clock. An interrupt resets it, because that turn may stay open in the transcript.
        self.turn_ended_at = -math.inf
        self.expect_connection()

    async def run(self) -> None:
        if self._protocol_type is None:
            return
        if self._protocol_type.transport is ChannelTransport.LONG_POLL:
            await self._server.run()
        else:
            # A server names its sessions' originator after its first client, which must be the CLI's own.
            await self._change_signal.wait_until(lambda: self._session)
            await run_websocket_client(self._path, self)

    @property
    def is_connecting(self) -> bool:
        return self.state is None and trio.current_time() < self._connect_deadline

    @property
    def is_idle(self) -> bool:
        return self.state is not None and not (self.state.busy or self.state.pending)

    @property
    def is_interruptible(self) -> bool:
        return self.state is not None and self.state.is_interruptible

    @property
    def has_pending_redirects(self) -> bool:
        """A CLI may still list the prompt of the running turn as pending."""
        return self.state is not None and bool(self.state.pending - {self._prompt_command_id})

    def expect_connection(self) -> None:
        if self._protocol_type:
            self._connect_deadline = trio.current_time() + Timeouts.channel_connect

    def handle_agent_exit(self) -> None:
        """Ends each wait for a connection, as its timeout would."""
        self._has_agent_exited = True
        self._change_signal.notify_all()

    async def wait_until_connected(self) -> None:
        """Returns immediately for an agent with no channel, and for one whose channel is overdue."""
        self.check_socket()
        if self.is_connecting:
            await self._change_signal.wait_until(
                lambda: self.state or self._has_agent_exited, self._connect_deadline - trio.current_time()
            )

    def select_session(self, session: str) -> None:
        self._session = session
        if self._protocol:
            self._protocol.select_session(session)
        self.expect_connection()
        self._collect_changes()

    def check_socket(self) -> None:
        """Call before a command and after output: the agent cannot report that its socket was deleted."""
        self._server.check_socket()

    def recheck_client(self) -> None:
        """Call when another process has taken over the session."""
        self._server.recheck_clients()

    def get_rejection(self, command_id: str) -> str | None:
        reason = self._results_by_command.get(command_id)
        return reason and escape_control_characters(reason)

    async def execute_command(self, command: Command) -> None:
        """Returns once the agent accepts `command`. A Refusal other than Unconfirmed means no effect."""
        if (protocol := self._protocol) is None:
            raise Refusal("its channel has disconnected")
        if isinstance(command, Send) and not command.steer:
            self._prompt_command_id = command.id
        preceding_count = len(protocol.outgoing_messages)
        protocol.execute_command(command)
        messages = protocol.outgoing_messages[preceding_count:]
        self._collect_changes()
        await self._change_signal.wait_until(
            lambda: command.id in self._results_by_command or self._protocol is not protocol,
            Timeouts.channel_command,
        )
        if reason := self.get_rejection(command.id):
            raise Refusal(reason)
        if command.id in self._results_by_command:
            return
        is_connected = self._protocol is protocol
        failure = f"did not respond within {Timeouts.channel_command:g} s" if is_connected else "disconnected"
        if messages and messages[0] in protocol.outgoing_messages:
            protocol.outgoing_messages.remove(messages[0])
            raise Refusal(f"its channel {failure} before the command was sent")
        raise UnconfirmedCommandError(f"its channel {failure} after the command was sent")

    # Called by the transport

    def handle_connect(self) -> None:
        assert self._protocol_type
        self._protocol, self._output_count = self._protocol_type(), 0
        if self._session:
            self._protocol.select_session(self._session)
            self._protocol.restore_redirects(self._redirects.load_redirects())

    def handle_disconnect(self) -> None:
        self._protocol = None
        self.expect_connection()
        self._collect_changes()

    def handle_message(self, message: Message) -> None:
        assert self._protocol
        try:
            self._protocol.receive_message(message)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("%s: invalid channel message: %r", self._name, error)
        self._collect_changes()

    async def drain_outgoing(self) -> list[Message]:
        await trio.lowlevel.checkpoint_if_cancelled()
        protocol = self._protocol
        await self._change_signal.wait_until(lambda: protocol and protocol.outgoing_messages)
        assert protocol
        messages, protocol.outgoing_messages = protocol.outgoing_messages, []
        return messages

    def _collect_changes(self) -> None:
        has_changes = self._update_state()
        if protocol := self._protocol:
            has_changes |= self._collect_results(protocol) | self._record_output_time(protocol)
            self._redirects.save_redirects(protocol.list_redirects())
        self._change_signal.notify_all()
        if has_changes:
            self._on_change()

    def _update_state(self) -> bool:
        previous_state = self.state
        state = self.state = self._protocol.state if self._protocol else None
        if previous_state and state:
            if state.interrupt_count != previous_state.interrupt_count:
                self._was_interrupted, self.turn_ended_at = True, -math.inf
            elif state.busy and not previous_state.busy:
                self._was_interrupted = False
            if previous_state.busy and not state.busy and not self._was_interrupted:
                self.turn_ended_at = trio.current_time()
        return state != previous_state

    def _collect_results(self, protocol: ChannelProtocol) -> bool:
        has_changes = not protocol.results.items() <= self._results_by_command.items()
        self._results_by_command |= protocol.results
        protocol.results.clear()
        evict_oldest_items(_MAX_RESULTS, self._results_by_command)
        return has_changes

    def _record_output_time(self, protocol: ChannelProtocol) -> bool:
        now = time.time()
        if protocol.output_count == self._output_count or abs(now - self.output_at) <= _OUTPUT_REPORT_SECONDS:
            return False
        self._output_count, self.output_at = protocol.output_count, now
        return True

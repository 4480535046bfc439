"""The source of a terminal stream for an agent of this machine."""

from base64 import b64encode
from collections import deque
from contextlib import closing, suppress

import trio
from attrs import Factory, define

from oko.actors.runtime import ConditionSignal, Ref
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.mirror_viewer import MirrorViewer
from oko.actors.terminals.terminal import Terminal
from oko.api.feed import TerminalInput, TerminalOutput
from oko.core.errors import Refusal
from oko.core.inbox.operator_events import OperatorAttended, OperatorDetached
from oko.core.limits import MAX_PENDING_INPUT_BYTES
from oko.core.terminals import describe_exit
from oko.io.rpc.attach_protocol import is_typing
from oko.io.system.home import Home
from oko.io.terminal.journal import Journal
from oko.io.terminal.screen import is_light_colour
from oko.service.resolver import SessionResolver
from oko.service.transport.terminal_streams import TerminalSource

_READ_TIMEOUT_SECONDS = 10.0  # an empty reply then makes the client show that it still exists
_ENTRY_OVERHEAD_BYTES = 64  # so that `MAX_PENDING_INPUT_BYTES` also limits resizes and empty writes

type _InputEntry = bytes | tuple[int, int] | None  # keys, or a requested size


async def open_local_terminal(
    home: Home, fleet: FleetState, resolver: SessionResolver, raw_id: str
) -> TerminalSource:
    status = (await resolver.resolve_target(raw_id)).terminal
    background = status and status.launch.background
    is_light = is_light_colour(background) if background else False
    if status and not status.is_running:
        with closing(Journal(home.get_path("terminals", status.launch.id)).replay_screen()) as screen:
            data = b64encode(screen.serialize_state()).decode()
            output = TerminalOutput(data, screen.size, describe_exit(status.launch))
        return _EndedTerminal(status.launch.id, is_light, output)
    terminal, actor = await resolver.resolve_running_terminal(raw_id, read_only=True)
    return _RunningTerminal(terminal, is_light, fleet, actor, await actor.ask(Terminal.add_mirror_viewer))


@define(eq=False)
class _EndedTerminal:
    terminal: str
    has_light_background: bool
    _last_screen: TerminalOutput

    async def run(self) -> None:
        await trio.lowlevel.checkpoint()

    async def read_output(self) -> TerminalOutput:
        return self._last_screen

    def write_input(self, request: TerminalInput) -> None:
        raise Refusal(f"the agent has ended: {self._last_screen.end}")

    def request_size(self, size: tuple[int, int] | None) -> None:
        """The last screen keeps its size."""

    def close(self) -> None:
        """It holds no resource."""


@define(eq=False)
class _RunningTerminal:
    """Has no effect on the agent until its client types or requests a size."""

    terminal: str
    has_light_background: bool
    _fleet: FleetState
    _actor: Ref[Terminal]
    _viewer: MirrorViewer
    _pending_input: deque[_InputEntry] = Factory(deque)  # waits for the input lock, which a send may hold
    _pending_byte_count: int = 0
    _input_signal: ConditionSignal = Factory(ConditionSignal)
    _is_attached: bool = False
    _is_closed: bool = False

    async def run(self) -> None:
        try:
            with suppress(Refusal):  # the actor has stopped or hangs; `read_output` reports it
                while await self._input_signal.wait_until(lambda: self._pending_input or self._is_closed):
                    if not self._pending_input:
                        return
                    await self._apply_input(self._pending_input.popleft())
        finally:
            self._is_closed = True
            self._set_attached(is_attached=False)
            self._actor.tell(Terminal.remove_viewer, self._viewer)

    async def read_output(self) -> TerminalOutput:
        viewer = self._viewer
        if self._is_closed and not viewer.is_disconnected:
            raise Refusal("its terminal did not accept input")
        with trio.move_on_after(_READ_TIMEOUT_SECONDS):
            output, size = await viewer.receive_update()
            if output:
                return TerminalOutput(b64encode(output).decode(), size)
            if viewer.should_reconnect:
                raise Refusal("its terminal is being restarted")
            return TerminalOutput(end=viewer.disconnect_reason if viewer.is_disconnected else None)
        return TerminalOutput()

    def write_input(self, request: TerminalInput) -> None:
        keys = request.keys.encode(errors="replace")
        if is_typing(keys):
            self._set_attached(is_attached=True)
        if self._is_attached:
            self._enqueue_input(keys)

    def request_size(self, size: tuple[int, int] | None) -> None:
        self._set_attached(is_attached=size is not None)
        self._enqueue_input(size)

    def close(self) -> None:
        self._is_closed = True
        self._input_signal.notify_all()

    def _set_attached(self, *, is_attached: bool) -> None:
        if is_attached or self._is_attached:
            event_type = OperatorAttended if is_attached else OperatorDetached
            self._fleet.operator_events.publish_event(event_type(self.terminal))
        self._is_attached = is_attached

    def _enqueue_input(self, entry: _InputEntry) -> None:
        if self._is_closed:
            raise Refusal("its terminal did not accept input")
        self._pending_byte_count += _get_entry_size(entry)
        if self._pending_byte_count > MAX_PENDING_INPUT_BYTES:
            raise Refusal(f"over {MAX_PENDING_INPUT_BYTES:,} bytes of input are waiting for the terminal")
        self._pending_input.append(entry)
        self._input_signal.notify_all()

    async def _apply_input(self, entry: _InputEntry) -> None:
        self._pending_byte_count -= _get_entry_size(entry)
        if isinstance(entry, bytes):
            await self._actor.ask(Terminal.write_viewer_keys, self._viewer, entry)
        else:
            await self._actor.ask(Terminal.set_requested_size, self._viewer, entry)


def _get_entry_size(entry: _InputEntry) -> int:
    return _ENTRY_OVERHEAD_BYTES + len(entry or ())

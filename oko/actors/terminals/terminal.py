"""The actor of one broker terminal."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

import trio

from oko.actors.runtime import Actor, detached
from oko.actors.terminals import key_actions
from oko.actors.terminals.components import ComponentBuilder, TerminalCallbacks, TerminalDependencies
from oko.actors.terminals.delivery_queue import DeliveryQueue
from oko.actors.terminals.exit_handler import ExitHandler
from oko.actors.terminals.handoff import MessageHandoff
from oko.actors.terminals.mirror_viewer import MirrorViewer
from oko.actors.terminals.program_components import ProgramComponentBuilder
from oko.actors.terminals.pty_stream import Pty
from oko.actors.terminals.screen_monitor import (
    IDLE_THRESHOLD_SECONDS,
    has_draft,
    is_busy,
    is_idle,
)
from oko.actors.terminals.status_publisher import StatusPublisher
from oko.actors.terminals.viewer import Viewer, ViewerGroup
from oko.core.answers import DialogAnswer
from oko.core.delivery.state import DeliveryResult
from oko.core.errors import Refusal
from oko.core.screen_state import DialogKind, ScreenState
from oko.core.terminals import ExitReason, TerminalStatus
from oko.harness.observation import REDRAW_SECONDS
from oko.io.registers.delivery_recovery import RecoveredDeliveries
from oko.io.rpc.attach_protocol import is_typing
from oko.io.terminal.input_log import InputLog
from oko.io.terminal.screen import TerminalScreen

_ASK_GRACE_SECONDS = 1.0
_STARTUP_QUERY_SECONDS = 10.0
_COMMAND_QUIET_SECONDS, _COMMAND_TIMEOUT_SECONDS = 0.3, 3.0


class Terminal(Actor):
    ask_timeout_seconds = 120.0

    def __init__(
        self,
        terminal_id: str,
        pty: Pty,
        dependencies: TerminalDependencies,
        recovered_deliveries: list[RecoveredDeliveries],
    ) -> None:
        """The first instance consumes `recovered_deliveries`. A restarted one queries the register."""
        self._dependencies = dependencies
        self._recovered_state = recovered_deliveries

        fleet, registers = dependencies.fleet, dependencies.registers
        launch = fleet.terminals[terminal_id].launch
        # The lambdas refer to the publisher before it exists.
        callbacks = TerminalCallbacks(
            lambda expects_more_output: self._publisher.schedule_check(expects_more_output),
            lambda: self._publisher.handle_channel_change(),
            lambda: self._publisher.handle_transcript_change(),
        )
        builder_type = ProgramComponentBuilder if launch.is_plain_program else ComponentBuilder
        builder = builder_type(launch, pty, dependencies, callbacks)
        self._monitor = monitor = builder.build_monitor()
        self._pty_stream = monitor.pty_stream
        if launch.background:
            self._pty_stream.screen.set_background(launch.background)
        self._binder = builder.build_binder(monitor)
        self._viewer_group = ViewerGroup(self._pty_stream, self._write_keys_if_unlocked)
        self._input_log = InputLog(builder.directory)
        self._submitter, router, self._tracker = builder.build_delivery(monitor, self._input_log)
        self._delivery_queue = DeliveryQueue(
            monitor, router, self._tracker, self._submitter, registers.store, self._prepare_for_input
        )
        self._publisher: StatusPublisher = StatusPublisher(
            monitor, self._binder, self._delivery_queue, self._tracker, self._viewer_group, fleet
        )
        self._exit_handler = ExitHandler(
            monitor,
            self._binder,
            self._tracker,
            self._publisher,
            self._viewer_group,
            pty,
            dependencies.home,
            registers,
        )

    async def start(self, nursery: trio.Nursery) -> None:
        self._pty_stream.start(nursery)
        nursery.start_soon(self._monitor.run)
        if self._recovered_state:
            self._delivery_queue.restore_state(self._recovered_state.pop())
        with suppress(Refusal):  # retried later; meanwhile a corrupt register refuses each send
            await self._delivery_queue.recover_state()
        has_prompted = self._monitor.has_prompted
        nursery.start_soon(self._restore_screen if has_prompted else self._serve_startup_queries)
        nursery.start_soon(self._run_until_exit)

    def close(self) -> None:
        self._viewer_group.disconnect_viewers()
        self._binder.close()
        self._input_log.close()
        self._pty_stream.close()

    # Messages

    def get_screen_text(self) -> str:
        return self._render_screen(TerminalScreen.get_text)

    @detached
    async def wait_for_screen_change(
        self,
        previous_screen: object,
        render_screen: Callable[[TerminalScreen], Any] = TerminalScreen.get_text,
    ) -> Any:
        """Returns `render_screen(screen)` once it differs from `previous_screen`, or after 60 seconds."""

        await self._pty_stream.activity_signal.wait_until(
            lambda: self._render_screen(render_screen) != previous_screen, 60
        )
        return self._render_screen(render_screen)

    def _render_screen[T](self, render_screen: Callable[[TerminalScreen], T]) -> T:
        self._pty_stream.drain_output()
        return render_screen(self._pty_stream.screen)

    @detached
    async def get_status(self) -> TerminalStatus:
        """Returns the current status, which the published one may lag."""
        await self._binder.rebind_session()
        self._publisher.publish_status(await self._monitor.wait_for_stable_screen())
        return self._publisher.status

    @detached
    async def refresh_session(self) -> str | None:
        """Returns the session that the agent runs now, which a user may have switched."""
        await self._binder.rebind_session()
        if self._monitor.launch.session != self._publisher.status.launch.session:
            self._publisher.refresh_status()
        return self._monitor.launch.register_key

    @detached
    async def wait_until_ready(self, timeout_seconds: float) -> TerminalStatus:
        """Waits until the agent accepts input and has a session, shows a dialog, or has ended."""
        await self._publisher.wait_until(
            lambda status: status.has_prompted or status.dialog or status.launch.ending, timeout_seconds
        )
        if error := self._binder.transfer_error:
            raise Refusal(f"{self._publisher.status.launch.name} is running, but {error}")
        return self._publisher.status

    @detached
    async def deliver_message(self, handoff: MessageHandoff) -> DeliveryResult:
        result = await self._delivery_queue.deliver_message(handoff)
        self._publisher.handle_delivery()
        return result

    def withdraw_message(self, delivery_id: str) -> None:
        self._delivery_queue.withdraw_message(delivery_id)
        self._publisher.schedule_check()

    @detached
    async def press_keys(self, keys: Sequence[bytes]) -> None:
        async with self._monitor.input_lock:
            self._input_log.clear_own_draft()
            await key_actions.press_keys(self._monitor, keys)
        self._publisher.refresh_status()

    @detached
    async def answer_dialog(
        self, answer: DialogAnswer, expected_checksum: str | None, *, is_operator: bool, can_embed_text: bool
    ) -> key_actions.AnswerOutcome:
        async with self._monitor.input_lock:
            screen_state = await self._submitter.wait_for_input_ready()
            dialog = key_actions.require_dialog(self._monitor, screen_state, expected_checksum)
            if dialog.kind is DialogKind.STARTUP and not is_operator:
                raise Refusal(
                    "only the operator may answer a start-up dialog, because the CLI stores the answer"
                )
            outcome = await key_actions.answer_dialog(
                self._monitor, dialog, answer, can_embed_text=can_embed_text
            )
        self._publisher.refresh_status()
        return outcome

    @detached
    async def interrupt_turn(self) -> bool:
        async with self._monitor.input_lock:
            screen_state = await self._submitter.wait_for_input_ready()
            was_interrupted = await self._submitter.interrupt_turn(screen_state)
        self._publisher.publish_status(await self._monitor.wait_for_stable_screen())
        return was_interrupted

    @detached
    async def discard_draft(self, allow_any_author: bool) -> str | None:
        async with self._monitor.input_lock:
            screen_state = await self._classify_with_draft_probe()
            if has_draft(screen_state) and not (allow_any_author or self._input_log.own_draft):
                raise Refusal("a session may not discard what a person typed; ask the operator")
            draft = await self._submitter.discard_draft(screen_state)
            self._input_log.clear_own_draft()
            if draft:
                await self._tracker.record_cleared_drafts("it was discarded")
        self._publisher.refresh_status()
        return draft

    @detached
    async def run_command(self, command: str) -> TerminalStatus:
        monitor = self._monitor
        async with monitor.input_lock:
            await self._tracker.wait_for_empty_composer()
            screen_state = await self._classify_with_draft_probe()
            if blocking_reason := self._submitter.find_blocking_reason(screen_state, command):
                raise Refusal(f"{monitor.launch.name}: {blocking_reason}")
            if not is_idle(screen_state):
                name = monitor.launch.name
                raise Refusal(f"{name} is busy; `oko sessions wait {name} --until idle` waits for it")
            await self._submitter.run_command(command)
            await monitor.wait_for_quiet_output(_COMMAND_QUIET_SECONDS, _COMMAND_TIMEOUT_SECONDS)
        return await self.get_status()

    @detached
    async def add_viewer(self, size: tuple[int, int], read_only: bool) -> Viewer:
        async with self._select_input_lock(read_only):
            self._monitor.require_running()
            viewer = self._viewer_group.add_viewer(size, read_only)
        self._publisher.refresh_status()
        return viewer

    @detached
    async def write_viewer_keys(self, viewer: Viewer, keys: bytes) -> None:
        """Writes a viewer's `keys`, after any send in progress has finished."""
        async with self._monitor.input_lock:
            self._write_keys(viewer, keys)

    def _write_keys_if_unlocked(self, viewer: Viewer, keys: bytes) -> bool:
        """Runs in the viewer's task, which saves the task switches of a message. It never waits."""
        if is_unlocked := not self._monitor.input_lock.locked():
            self._write_keys(viewer, keys)
            self._pty_stream.process_echo()
        return is_unlocked

    def _write_keys(self, viewer: Viewer, keys: bytes) -> None:
        if is_typing(keys):
            self._input_log.clear_own_draft()
            self._viewer_group.fit_screen_to(viewer)
            self._monitor.press_keys(keys)
        else:
            self._pty_stream.write(keys)

    @detached
    async def resize_viewer(self, viewer: Viewer, size: tuple[int, int]) -> None:
        async with self._select_input_lock(viewer.read_only):
            self._viewer_group.resize_viewer(viewer, size)

    @detached
    async def remove_viewer(self, viewer: Viewer) -> None:
        async with self._monitor.input_lock:
            self._viewer_group.remove_viewer(viewer)
        self._publisher.refresh_status()

    def add_mirror_viewer(self) -> MirrorViewer:
        self._monitor.require_running()
        viewer = MirrorViewer(self._pty_stream, self._write_keys_if_unlocked)
        return self._viewer_group.register_viewer(viewer)

    @detached
    async def set_requested_size(self, viewer: MirrorViewer, size: tuple[int, int] | None) -> None:
        async with self._monitor.input_lock:
            self._viewer_group.set_requested_size(viewer, size)
        self._publisher.refresh_status()

    def _select_input_lock(self, read_only: bool) -> AbstractAsyncContextManager[object]:
        """A resize would redraw the composer during a send."""
        return nullcontext() if read_only else self._monitor.input_lock

    @detached
    async def end_agent(self, exit_reason: ExitReason) -> None:
        await self._exit_handler.end_agent(exit_reason)

    @detached
    async def end_for_restart(self, may_interrupt: bool) -> None:
        await self._exit_handler.end_for_restart(may_interrupt)

    def set_name(self, name: str) -> None:
        self._monitor.require_running()
        self._binder.set_name(name)
        self._publisher.refresh_status()

    def handle_exit(self, status: int | None) -> None:
        self._exit_handler.handle_exit(status)

    # Lifecycle

    async def _classify_with_draft_probe(self) -> ScreenState:
        """For a command that needs an idle agent. A busy one gets no probe character."""
        screen_state = await self._submitter.wait_for_input_ready()
        if is_busy(screen_state):
            return screen_state
        return await key_actions.resolve_draft(self._monitor, screen_state)

    async def _prepare_for_input(self) -> None:
        """Runs immediately before a message is typed."""
        if self._viewer_group and self._viewer_group.ensure_minimum_size():
            resized_at = trio.current_time()
            await self._monitor.wait_until(
                lambda: self._pty_stream.output_at > resized_at, _COMMAND_QUIET_SECONDS
            )
            await self._monitor.wait_for_quiet_output(_COMMAND_QUIET_SECONDS, _COMMAND_TIMEOUT_SECONDS)
        await self._binder.rebind_session()

    async def _serve_startup_queries(self) -> None:
        """A starting CLI sends terminal queries with a short timeout, so output is read without delay."""
        await self._monitor.wait_until(lambda: self._monitor.has_prompted, _STARTUP_QUERY_SECONDS)

    async def _restore_screen(self) -> None:
        """Requests a redraw, since the journal may be deleted or lack a killed service's last read."""
        monitor = self._monitor

        def is_idle_and_empty() -> bool:
            screen_state = monitor.classify_screen()
            return is_idle(screen_state) and screen_state.is_visible and not screen_state.draft

        async with monitor.input_lock:
            if not await monitor.wait_until(monitor.is_composer_displayed, REDRAW_SECONDS):
                await self._pty_stream.request_redraw()
                return
        if not await monitor.wait_until(is_idle_and_empty, IDLE_THRESHOLD_SECONDS):
            async with monitor.input_lock:
                if monitor.quiet_seconds >= IDLE_THRESHOLD_SECONDS:
                    await self._pty_stream.request_redraw()

    async def _run_until_exit(self) -> None:
        await self._publisher.run()
        await self._exit_handler.record_exit()
        await trio.sleep(_ASK_GRACE_SECONDS)  # lets in-flight asks finish with their own replies
        self._dependencies.on_finished(self._monitor.launch.id)

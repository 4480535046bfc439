"""Ends a terminal's agent on request, and records its exit, whether requested or not."""

import time

import trio
from attrs import define, evolve

from oko.actors.registers import Registers
from oko.actors.terminals import key_actions
from oko.actors.terminals.binder import SessionBinder
from oko.actors.terminals.delivery_tracker import DeliveryTracker
from oko.actors.terminals.exit_recording import record_exits
from oko.actors.terminals.pty_stream import Pty
from oko.actors.terminals.screen_monitor import ScreenMonitor, has_draft, is_idle
from oko.actors.terminals.status_publisher import StatusPublisher
from oko.actors.terminals.viewer import ViewerGroup
from oko.core.errors import Refusal
from oko.core.terminals import AgentState, ExitReason, describe_exit
from oko.io.keeper.connection import read_exit_status
from oko.io.system.home import Home
from oko.io.system.processes import terminate_process_group

_REAP_TIMEOUT_SECONDS, _ADOPTED_REAP_TIMEOUT_SECONDS = 3.0, 0.5


@define(eq=False, slots=False)
class ExitHandler:
    _monitor: ScreenMonitor
    _binder: SessionBinder
    _tracker: DeliveryTracker
    _publisher: StatusPublisher
    _viewer_group: ViewerGroup
    _pty: Pty
    _home: Home
    _registers: Registers

    def __attrs_post_init__(self) -> None:
        self._reap_event = trio.Event()
        self._termination_lock = trio.Lock()  # held until the agent's descendants have exited too
        self._exit_status: int | None = None
        self._requested_exit_reason: ExitReason | None = None  # set if the exit was requested
        self._was_in_turn = False  # when the exit was requested
        self._is_restarting = False

    async def end_agent(self, exit_reason: ExitReason) -> None:
        self._is_restarting = False
        await self._terminate_process(exit_reason)
        await self._publisher.wait_until(lambda status: status.launch.ending)

    async def end_for_restart(self, may_interrupt: bool) -> None:
        """Keeps the held messages. Without `may_interrupt`, refuses to lose a running turn or a draft."""
        async with self._monitor.input_lock:
            self._monitor.require_running()
            if not may_interrupt:
                await self._require_no_turn_or_draft()
            self._is_restarting = True
            await self._terminate_process(ExitReason.ENDED)
        await self._publisher.wait_until(lambda status: status.launch.ending)

    def handle_exit(self, status: int | None) -> None:
        """The agent's children may still hold the PTY open, so EOF is not a reliable exit signal."""
        self._monitor.pty_stream.drain_output()
        self._monitor.pty_stream.hang_up()
        self._exit_status = status
        self._reap_event.set()

    async def record_exit(self) -> None:
        """Call once the PTY has closed."""
        monitor = self._monitor
        monitor.channel.handle_agent_exit()  # a sender may hold `input_lock` while it awaits a reconnect
        reap_timeout_seconds = (
            _ADOPTED_REAP_TIMEOUT_SECONDS if self._pty.is_adopted else _REAP_TIMEOUT_SECONDS
        )
        with trio.move_on_after(reap_timeout_seconds):
            await self._reap_event.wait()
        async with self._termination_lock:  # a launcher exits before the child that writes the transcript
            pass
        async with trio.open_nursery() as nursery:
            async with monitor.input_lock:
                if self._publisher.status.has_draft:
                    await self._tracker.record_cleared_drafts("its agent ended")
                await self._binder.follow_job_after_exit()
                status = self._exit_status
                if status is None:
                    status = read_exit_status(self._home, monitor.launch.id)
                exit_reason = self._requested_exit_reason or ExitReason.from_exit_status(status)
                now = time.time()
                ended_launch = evolve(monitor.launch, ending=exit_reason, ended_at=now, exit_status=status)
                ended_launch = evolve(ended_launch, is_restarted=self._is_restarting)
                if self._was_in_turn if self._requested_exit_reason else status != 0 and self._is_in_turn():
                    ended_launch = evolve(ended_launch, interrupted_at=now)
                await nursery.start(record_exits, self._registers, [ended_launch])
                self._binder.mark_ended(ended_launch)
            self._monitor.pty_stream.truncate_journal()
            self._viewer_group.disconnect_viewers(describe_exit(ended_launch), status)
            self._binder.unfollow_session()
            self._publisher.publish_status(None)

    async def _terminate_process(self, exit_reason: ExitReason) -> None:
        self._requested_exit_reason, self._was_in_turn = exit_reason, self._is_in_turn()
        async with self._termination_lock:
            await terminate_process_group(self._monitor.launch.pid)
        self._monitor.pty_stream.drain_output()
        self._monitor.pty_stream.hang_up()

    async def _require_no_turn_or_draft(self) -> None:
        await self._tracker.wait_for_empty_composer()
        self._publisher.publish_status(screen_state := await self._monitor.wait_for_stable_screen())
        name = self._monitor.launch.name
        if self._is_in_turn():
            raise Refusal(
                f"{name} is in a turn, which a restart would interrupt; `oko sessions wait {name} --until "
                f"idle` waits for its end, and `oko restart {name} --now` interrupts it"
            )
        if is_idle(screen_state) and has_draft(await key_actions.resolve_draft(self._monitor, screen_state)):
            raise Refusal(
                f"{name} has a draft, which a restart would discard; `oko attach {name}` shows it, and "
                f"`oko restart {name} --now` discards it"
            )

    def _is_in_turn(self) -> bool:
        status = self._publisher.status
        return status.has_prompted and (
            status.dialog.blocks_turn if status.dialog else status.state is AgentState.WORKING
        )

"""Restarts a plain program. It has no session to continue, so its command runs again from the start."""

import time

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.terminals.terminal import Terminal
from oko.api.launch import LaunchOptions
from oko.core.errors import Refusal
from oko.core.terminals import LaunchRecord, TerminalStatus, describe_exit, require_unique_name
from oko.io.registers import delivery_recovery
from oko.service.context import RequestContext
from oko.service.handlers.launcher import Launcher, get_caller_environment

_MAX_PREDECESSORS = 100


@frozen
class ProgramRestarter:
    _fleet: FleetState
    _store: RegisterStore
    _terminals: TerminalDirectory
    _launcher: Launcher

    async def restart_program(
        self, context: RequestContext, status: TerminalStatus, options: LaunchOptions, *, may_interrupt: bool
    ) -> TerminalStatus:
        """It keeps its name, role, work and held messages. It may have ended already."""
        old_launch, target = status.launch, ResolvedTarget.from_terminal(status)
        if context.caller.terminal != old_launch.id:
            context.require_control_of(target)
        if (successor := self._fleet.find_running_terminal(old_launch.id)) and not status.is_running:
            raise Refusal(f"{old_launch.name} was already restarted, in terminal {successor.launch.id}")
        launch = self._build_successor(context, old_launch, options)
        if actor := self._terminals.find_actor(target):
            await actor.ask(Terminal.end_for_restart, may_interrupt)
            if not (ended_launch := self._fleet.terminals[old_launch.id].launch).is_restarted:
                raise Refusal(f"{ended_launch.name} was not restarted: {describe_exit(ended_launch)}")
        try:
            return await self._launcher.launch_agent(evolve(launch, started_at=time.time()), options)
        except Refusal as refusal:
            await self._store.write(delivery_recovery.refuse_after_failed_restart, old_launch.id)
            if self._fleet.is_running(launch.id):
                raise
            raise Refusal(f"{old_launch.name} has ended; its restart failed: {refusal}") from refusal

    def _build_successor(
        self, context: RequestContext, old_launch: LaunchRecord, options: LaunchOptions
    ) -> LaunchRecord:
        """Makes every check that does not need the old process to have ended."""
        selector, old_id = self._launcher.selector, old_launch.id
        harness = selector.resolve_launch(old_launch)
        selector.find_program(harness, get_caller_environment(options))
        self._launcher.require_directory(old_launch)
        running_terminals = self._fleet.list_running_terminals()
        require_unique_name(
            old_launch.name, (other for other in running_terminals if other.launch.id != old_id)
        )
        options = evolve(options, args=old_launch.args)
        launch = self._launcher.build_launch_record(
            context, harness, old_launch.name, old_launch.cwd, options
        )
        predecessors = (*old_launch.predecessors, old_id)[-_MAX_PREDECESSORS:]
        return evolve(
            launch,
            worktree=old_launch.worktree,
            workspace=old_launch.workspace,
            started_by=old_launch.started_by,
            started_by_terminal=old_launch.started_by_terminal,
            replaces=old_id,
            role=old_launch.role,
            supervisor=old_launch.supervisor,
            heir_to=(*old_launch.heir_to, old_id),
            predecessors=predecessors,
            continues=predecessors,
            left={terminal: old_launch.left.get(terminal, launch.started_at) for terminal in predecessors},
        )

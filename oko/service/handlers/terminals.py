"""Handlers that show and control broker terminals."""

import re
import time
from contextlib import closing

from attrs import evolve, frozen

from oko.actors.registers import LaunchRegister, RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.terminals.terminal import Terminal
from oko.api.operation import NoParameters
from oko.api.terminals import (
    AgentIdRequest,
    DiscardDraftResponse,
    EndSessionResponse,
    GetScreenResponse,
    InterruptResponse,
    KeyPresses,
    ListTerminalsResponse,
    ReleasedWork,
    RunCommandRequest,
    RunCommandResponse,
    TerminalsOperations,
    TerminalView,
)
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.errors import Refusal, UsageError
from oko.core.keys import encode_key, reject_suspend_key
from oko.core.limits import MAX_COMMAND_CHARACTERS, MAX_KEYS_PER_REQUEST
from oko.core.program_summary import describe_missing_transcript
from oko.core.roles import get_supervisor
from oko.core.shell import quote_identifier
from oko.core.terminals import ExitReason, TerminalStatus
from oko.core.times import format_time
from oko.io.registers import undelivered, work
from oko.io.system.agent_process import is_alive
from oko.io.system.background_jobs import stop_job
from oko.io.system.home import Home
from oko.io.terminal.journal import Journal
from oko.service.context import RequestContext
from oko.service.handlers.deliveries import list_undelivered_messages
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_COMMANDS_ALLOWED_FOR_SESSIONS = ("/compact", "/clear", "/new")


def _build_view(status: TerminalStatus) -> TerminalView:
    launch = status.launch
    return TerminalView(
        id=launch.id,
        name=launch.name,
        session=launch.session,
        harness=launch.harness_name,
        pid=launch.pid,
        state=status.state,
        cwd=launch.cwd,
        held=status.held,
        draft=status.has_draft,
        viewers=status.viewers,
        channel=status.is_channel_connected,
        exit_status=launch.exit_status,
        state_basis=status.program.basis if status.program and status.is_running else None,
    )


@frozen
class TerminalsHandlers:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _role_register: Ref[RoleRegister]
    _launch_register: Ref[LaunchRegister]
    _terminals: TerminalDirectory
    _resolver: SessionResolver

    @handles(TerminalsOperations.terminals)
    async def list_terminals(self, context: RequestContext, request: NoParameters) -> ListTerminalsResponse:
        fleet = self._fleet
        current_terminals = [
            terminal
            for terminal in fleet.terminals.values()
            if terminal.is_running or fleet.get_terminal(terminal.launch.key) is terminal
        ]
        current_terminals.sort(key=lambda terminal: terminal.launch.started_at)
        return ListTerminalsResponse(list(map(_build_view, current_terminals)))

    @handles(TerminalsOperations.screen)
    async def get_screen(self, context: RequestContext, request: AgentIdRequest) -> GetScreenResponse:
        """For an agent that has ended, returns its last screen."""
        target = await self._resolver.resolve_target(request.id, read_only=True)
        if target.terminal and not target.terminal.is_running:
            terminal = target.terminal.launch.id
            with closing(Journal(self._home.get_path("terminals", terminal)).replay_screen()) as last_screen:
                return GetScreenResponse(terminal, last_screen.get_text())
        terminal, actor = await self._resolver.resolve_running_terminal(request.id, read_only=True)
        return GetScreenResponse(terminal, await actor.ask(Terminal.get_screen_text))

    @handles(TerminalsOperations.interrupt)
    async def interrupt_turn(self, context: RequestContext, request: AgentIdRequest) -> InterruptResponse:
        terminal, actor = await self._resolver.resolve_running_terminal(request.id)
        return InterruptResponse(terminal, await actor.ask(Terminal.interrupt_turn))

    @handles(TerminalsOperations.keys)
    async def press_keys(self, context: RequestContext, request: KeyPresses) -> KeyPresses:
        if not 0 < len(request.keys) <= MAX_KEYS_PER_REQUEST:
            raise UsageError(
                f"oko sessions keys takes 1 to {MAX_KEYS_PER_REQUEST} keys; got {len(request.keys)}"
            )
        key_sequences = [encode_key(key) for key in request.keys]
        reject_suspend_key(b"".join(key_sequences))
        terminal, actor = await self._resolver.resolve_running_terminal(request.id)
        await actor.ask(Terminal.press_keys, key_sequences)
        return KeyPresses(terminal, request.keys)

    @handles(TerminalsOperations.discard)
    async def discard_draft(self, context: RequestContext, request: AgentIdRequest) -> DiscardDraftResponse:
        """Clears an idle agent's composer. A session may discard only what Oko typed."""
        terminal, actor = await self._resolver.resolve_running_terminal(request.id)
        return DiscardDraftResponse(
            terminal, await actor.ask(Terminal.discard_draft, context.caller.is_operator)
        )

    @handles(TerminalsOperations.command)
    async def run_command(self, context: RequestContext, request: RunCommandRequest) -> RunCommandResponse:
        """Runs one of the CLI's own slash commands, in an idle agent."""
        command = request.command.strip()
        if not (
            re.match(r"/\w", command) and command.isprintable() and len(command) <= MAX_COMMAND_CHARACTERS
        ):
            raise UsageError(
                f"a command is /WORD, with any arguments on the same line, in up to {MAX_COMMAND_CHARACTERS} "
                f"characters; got {command!r:.60}. `oko sessions send` sends a message"
            )
        verb, *arguments = command.lower().split()
        if verb in ("/resume", "/continue") and arguments:
            raise Refusal(
                f"{verb} could put two writers on one transcript; "
                f"use `oko sessions resume {quote_identifier(arguments[0])}`"
            )
        if not context.caller.is_operator and command.lower() not in _COMMANDS_ALLOWED_FOR_SESSIONS:
            raise context.build_forbidden_error(
                "pass text that no send has validated, "
                f"but only run a bare {', '.join(_COMMANDS_ALLOWED_FOR_SESSIONS)}"
            )
        terminal, actor = await self._resolver.resolve_running_terminal(request.id)
        if (launch := self._fleet.terminals[terminal].launch).is_plain_program:
            consequence = f"knows none of its commands; the operator types one with `oko send {launch.name}`"
            raise Refusal(describe_missing_transcript(launch.name, consequence))
        status = await actor.ask(Terminal.run_command, command)
        return RunCommandResponse(
            terminal, status.launch.session, status.state, await actor.ask(Terminal.get_screen_text)
        )

    @handles(TerminalsOperations.end)
    async def end_session(self, context: RequestContext, request: AgentIdRequest) -> EndSessionResponse:
        """Ends the agent, if it still runs, and releases an executor's role and open work."""
        target = await self._resolver.resolve_target(request.id)
        if target.terminal is None:
            label = self._fleet.get_label(target.key)
            raise Refusal(
                f"session {label} is not running in Oko, which ends only what it started; "
                f"`oko sessions role clear {quote_identifier(target.key)}` releases its role"
            )
        await self.end_agent(target, ExitReason.ENDED)
        launch = (self._fleet.get_current_status(target) or target.terminal).launch
        if launch.ending in (ExitReason.LOST, ExitReason.SHUT_DOWN):  # so that `resume_all` skips it
            await self._launch_register.ask(
                LaunchRegister.store_launches, [evolve(launch, ending=ExitReason.ENDED)]
            )
        terminal, session = launch.id, launch.register_key
        release_summary = ReleasedWork()
        if session and get_supervisor(await self._role_register.ask(RoleRegister.load_roles), session):
            released_work = await self._store.write(
                work.release_work, session, context.caller.name, format_time(time.time())
            )
            await self._role_register.ask(RoleRegister.clear_role, session)
            release_summary = ReleasedWork(
                "executor", tuple(released_work.instructions), tuple(released_work.defects)
            )
        failed_messages = list_undelivered_messages(context, launch.key)
        failures = self._fleet.undelivered.get(launch.key, ())
        if reported_ids := [failure.id for failure in failures if _is_reported(context, failure)]:
            await self._store.write(undelivered.dismiss_deliveries, reported_ids)
        return EndSessionResponse(
            terminal, launch.name, launch.session, release_summary, launch.worktree, failed_messages
        )

    async def end_agent(self, target: ResolvedTarget, exit_reason: ExitReason) -> None:
        """Raises Refusal if the agent may still run."""
        try:
            await self._terminals.get_actor(target).ask(Terminal.end_agent, exit_reason)
        except Refusal as refusal:
            status = self._fleet.get_current_status(target)
            if status and status.is_running and is_alive(status.launch.pid):
                raise Refusal(
                    f"{status.launch.name} was not ended, and may still run: {refusal}"
                ) from refusal
        if status := self._fleet.get_current_status(target):
            await stop_job(status.launch)


def _is_reported(context: RequestContext, message: FailedDelivery) -> bool:
    """Whether this response reports `message`. Another running session still needs its notification."""
    if message.is_notified or context.matches_caller_history(message.sender):
        return True
    return context.caller.is_operator and not context.fleet.find_running_terminal(message.sender)

"""Handlers that continue a session in a broker terminal."""

import os
import time
from collections.abc import Mapping
from pathlib import PurePath

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.broker import SessionAlreadyRunningError
from oko.actors.terminals.terminal import Terminal
from oko.actors.transcripts import Transcripts
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.resume import (
    RestartSessionRequest,
    ResumeAllRequest,
    ResumeAllResponse,
    ResumeFailure,
    ResumeOperations,
    ResumeSessionRequest,
    SkippedProgram,
)
from oko.core.errors import Refusal
from oko.core.roles import get_supervisor
from oko.core.shell import quote_identifier
from oko.core.terminals import ExitReason, LaunchRecord, TerminalStatus, describe_exit
from oko.core.transcripts.activity import Activity
from oko.harness import Harness, get_harness
from oko.harness.driver import Binding
from oko.io.registers import delivery_recovery, launches
from oko.io.storage.harness_config import ResolvedHarness
from oko.io.system.background_jobs import stop_job
from oko.service.context import RequestContext
from oko.service.handlers.initial_message import InitialMessageSender
from oko.service.handlers.launcher import Launcher, get_caller_environment
from oko.service.handlers.program_restart import ProgramRestarter
from oko.service.handlers.writer_conflicts import WriterGuard
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_MAX_CONCURRENT_STARTS = 4
_LOSS_WINDOW_SECONDS = 600.0


@frozen
class ResumeHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _resolver: SessionResolver
    _launcher: Launcher
    _writer_guard: WriterGuard
    _initial_message: InitialMessageSender
    _program_restarter: ProgramRestarter

    @handles(ResumeOperations.resume)
    async def resume_session(self, context: RequestContext, request: ResumeSessionRequest) -> LaunchResponse:
        """Resumes a session in its own directory, or reuses the broker terminal that already runs it."""
        session = await self._resolver.resolve_transcript_session(
            request.id, "has no session to resume; `oko restart NAME` runs its command again"
        )
        is_executor = get_supervisor(self._fleet.roles, session) is not None
        checked_ruling = await self._initial_message.validate_message(
            request, session, is_executor=is_executor
        )
        status = self._fleet.get_terminal(session)
        if not (status and status.is_running):
            try:
                status = await self._relaunch_session(context, session, request)
            except SessionAlreadyRunningError as error:  # a concurrent request started it first
                status = await self._launcher.wait_for_prompt(error.launch)
        return await self._initial_message.send_and_report(context, status, request, checked_ruling)

    @handles(ResumeOperations.resume_all)
    async def resume_all(self, context: RequestContext, request: ResumeAllRequest) -> ResumeAllResponse:
        """Resumes the sessions ended by a machine shutdown or `oko down --all`. It sends no message."""
        response = ResumeAllResponse()

        async def resume_lost_session(lost_launch: LaunchRecord) -> None:
            if lost_launch.is_plain_program:  # running its command again may repeat its effects
                command = f"oko restart {quote_identifier(self._fleet.get_label(lost_launch.key))}"
                response.skipped.append(SkippedProgram(lost_launch.id, lost_launch.name, command))
                return
            try:
                session_request = ResumeSessionRequest(
                    id=lost_launch.key, env=request.env, umask=request.umask, background=request.background
                )
                response.resumed.append(await self.resume_session(context, session_request))
            except Refusal as refusal:
                response.failed.append(ResumeFailure(lost_launch.key, lost_launch.name, str(refusal)))

        lost_launches = await self._store.read(launches.list_lost_launches, time.time(), _LOSS_WINDOW_SECONDS)
        await run_concurrently(resume_lost_session, lost_launches, _MAX_CONCURRENT_STARTS)
        return response

    @handles(ResumeOperations.restart)
    async def restart_session(
        self, context: RequestContext, request: RestartSessionRequest
    ) -> LaunchResponse:
        """Continues a running agent's session in a new process, with its name, role, work and held messages.

        A session may restart itself, and the agents that it controls.
        """
        target = await self._resolver.resolve_target(request.id)
        if target.terminal and target.is_plain_program:
            options = LaunchOptions(env=request.env, umask=request.umask, background=request.background)
            status = await self._program_restarter.restart_program(
                context, target.terminal, options, may_interrupt=request.now
            )
            return await self._initial_message.send_and_report(context, status, options, None)
        terminal, actor = await self._resolver.resolve_running_terminal(request.id)
        context.require_own_terminal_or_control(terminal)
        session = await self._resolver.resolve_session(terminal)
        resume_request = ResumeSessionRequest(
            id=session, env=request.env, umask=request.umask, background=request.background
        )
        await self._require_resumable(context, self._fleet.terminals[terminal].launch, resume_request)
        await actor.ask(Terminal.end_for_restart, request.now)
        ended_launch = self._fleet.terminals[terminal].launch
        if not ended_launch.is_restarted:
            raise Refusal(f"{ended_launch.name} was not restarted: {describe_exit(ended_launch)}")
        try:
            await stop_job(ended_launch)
            status = await self._relaunch_session(context, ended_launch.key, resume_request, ended_launch)
        except Refusal as refusal:
            await self._store.write(delivery_recovery.refuse_after_failed_restart, terminal)
            if self._fleet.is_running(ended_launch.key):
                raise
            raise Refusal(
                f"{ended_launch.name} has ended, and `oko sessions resume {ended_launch.name}` continues "
                f"it; its restart failed: {refusal}"
            ) from refusal
        return await self._initial_message.send_and_report(context, status, resume_request, None)

    async def _require_resumable(
        self, context: RequestContext, launch: LaunchRecord, request: ResumeSessionRequest
    ) -> None:
        """Makes the checks of a resume that do not need the process to have ended."""
        try:
            harness = self._launcher.selector.resolve_launch(launch)
            self._launcher.selector.find_program(harness, get_caller_environment(request))
            self._launcher.build_launch_record(context, harness, launch.name, launch.cwd, request)
            for path in filter(None, (launch.cwd, launch.transcript_seen)):
                if not os.path.exists(path):
                    raise Refusal(f"{path} no longer exists")
        except Refusal as refusal:
            raise Refusal(f"{launch.name} cannot be restarted, and keeps running: {refusal}") from refusal

    async def _relaunch_session(
        self,
        context: RequestContext,
        session: str,
        request: ResumeSessionRequest,
        replaced_launch: LaunchRecord | None = None,
    ) -> TerminalStatus:
        last_launch = replaced_launch or await self._store.read(launches.find_latest_launch, session)
        label = last_launch.name if last_launch else session
        activity = await self._transcripts.load_activity(session)
        if last_launch and last_launch.continues and activity is None and not last_launch.transcript_seen:
            await stop_job(last_launch)  # it recorded nothing, so its earlier id has the full conversation
            activity = await self._transcripts.load_activity(last_launch.continues[-1])
        if last_launch and activity is None:
            # It never received a message, so there is nothing to resume. A new session replaces it.
            if last_launch.transcript_seen:
                raise Refusal(
                    f"the transcript of session {label} no longer exists at {last_launch.transcript_seen}"
                )
            harness = self._launcher.selector.resolve_launch(last_launch)
            launch = self._build_launch_record(context, harness, last_launch.cwd, last_launch, request)
            return await self._launcher.launch_agent(evolve(launch, session=session), request)
        if activity is None:
            raise Refusal(f"session {label} cannot be resumed: it has no transcript")
        if activity.unreadable:
            reason = f"{activity.transcript} cannot be read: {activity.unreadable}"
            raise Refusal(f"session {label} cannot be resumed: {reason}")
        harness, cwd = (
            self._select_harness(last_launch, activity),
            last_launch.cwd if last_launch else activity.cwd,
        )
        if not cwd or not os.path.isdir(cwd):
            raise Refusal(
                f"session {label} worked in {cwd or 'an unrecorded directory'}, which does not exist"
            )
        launch = self._build_launch_record(context, harness, cwd, last_launch, request)
        launch = evolve(
            launch,
            session=session,
            root_env=_find_root_env(get_harness(harness.base), launch.root_env, activity),
        )
        launch = evolve(launch, interrupted_at=_find_interruption(last_launch, activity))
        await self._writer_guard.require_no_writer(activity.session, take_over=request.take_over)
        binding = Binding(activity.session, activity.transcript)
        status = await self._launcher.launch_agent(launch, request, binding)
        if status.launch.session != activity.session:
            raise Refusal(
                f"{harness.name} opened session {status.launch.session} instead of {session}, and no "
                f"text was typed; `oko sessions screen {status.launch.name}` may show why"
            )
        return status

    def _select_harness(self, last_launch: LaunchRecord | None, activity: Activity) -> ResolvedHarness:
        """The declared harness that last ran the session, or else the one whose root contains it."""
        if last_launch and last_launch.declaration and last_launch.harness == activity.harness:
            return self._launcher.selector.resolve_launch(last_launch)
        declared_name = self._fleet.find_declared_harness(activity.harness, activity.transcript)
        return self._launcher.selector.resolve_name(declared_name or activity.harness)

    def _build_launch_record(
        self,
        context: RequestContext,
        harness: ResolvedHarness,
        cwd: str,
        last_launch: LaunchRecord | None,
        request: ResumeSessionRequest,
    ) -> LaunchRecord:
        """Copies `last_launch`, except for the options that `request` sets."""
        launch = self._launcher.build_launch_record(context, harness, "", cwd, request)
        if last_launch is None:
            return launch
        same_name_terminal = self._fleet.find_terminal_by_name(last_launch.name)
        preserves_started_by = context.caller.is_operator or last_launch.is_restarted
        return evolve(
            launch,
            name="" if same_name_terminal and same_name_terminal.is_running else last_launch.name,
            model=request.model or last_launch.model,
            args=launch.args if request.args else last_launch.args,
            root_env=last_launch.root_env,
            worktree=last_launch.worktree,
            workspace=last_launch.workspace,
            left=last_launch.left,
            predecessors=last_launch.predecessors,
            continues=last_launch.continues,
            started_by=last_launch.started_by if preserves_started_by else launch.started_by,
            started_by_terminal=(last_launch if last_launch.is_restarted else launch).started_by_terminal,
            replaces=last_launch.id if last_launch.is_restarted else None,
        )


def _find_interruption(last_launch: LaunchRecord | None, activity: Activity) -> float | None:
    """Returns when the last process exited during a turn, unless a message has arrived since."""
    if last_launch is None or (last_launch.ending is ExitReason.ENDED and not last_launch.is_restarted):
        return None
    # After a reboot only the transcript shows it.
    interrupted_at = last_launch.interrupted_at or (
        last_launch.ended_at if activity.turn_open and last_launch.ending is ExitReason.LOST else None
    )
    return interrupted_at if interrupted_at and activity.last_message_at <= interrupted_at else None


def _find_root_env(harness: Harness, default_env: Mapping[str, str], activity: Activity) -> Mapping[str, str]:
    """Returns the variables with which the CLI finds the transcript instead of opening an empty session."""
    if harness.driver.resumes_by_path:
        return default_env
    home, transcript = {"HOME": default_env["HOME"]}, PurePath(os.path.realpath(activity.transcript))
    variables = sorted(harness.transcripts.root_variables)
    overrides = (
        home | {variable: str(directory)} for variable in variables for directory in transcript.parents
    )
    for env in (default_env, home, *overrides):
        if transcript.is_relative_to(os.path.realpath(harness.transcripts.list_roots(env)[0])):
            return env
    raise Refusal(
        f"{harness.name} cannot resume {transcript} from that path; "
        f"move it under {harness.transcripts.list_roots(default_env)[0]}"
    )

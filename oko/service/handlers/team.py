"""Handlers that start and end the agents of a project file."""

import os
from collections.abc import Awaitable, Callable, Mapping

from attrs import frozen

from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.work.store import run_blocking
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.roles import SetRoleRequest
from oko.api.start import StartSessionRequest
from oko.api.team import EndTeamResponse, StartTeamRequest, StartTeamResponse, Team, TeamRequest
from oko.api.terminals import AgentIdRequest, EndSessionResponse
from oko.core.delivery.records import NEW_DEFECT
from oko.core.errors import Refusal, UsageError
from oko.core.roles import RoleName
from oko.core.terminals import TerminalStatus
from oko.core.work.project import PROJECT_FILE_NAME, Project
from oko.core.work.results import FailedWork
from oko.core.work.team import TeamMember, resolve_member
from oko.io.system.home import Home
from oko.io.system.paths import is_inside, resolve_path
from oko.io.work.git import Git
from oko.io.work.layout import locate_directory
from oko.io.work.project_file import read_project
from oko.service.context import RequestContext
from oko.service.handlers.launcher import get_caller_environment
from oko.service.handlers.roles import RolesHandlers
from oko.service.handlers.start import StartHandlers
from oko.service.handlers.terminals import TerminalsHandlers
from oko.service.registry import handles

_MAX_CONCURRENT_MEMBERS = 8


@frozen
class TeamHandlers:
    _home: Home
    _fleet: FleetState
    _start_handlers: StartHandlers
    _roles_handlers: RolesHandlers
    _terminals_handlers: TerminalsHandlers

    @handles(Team.up)
    async def start_team(self, context: RequestContext, request: StartTeamRequest) -> StartTeamResponse:
        """Each failure is a row under `failed`, and not an error."""
        project, members = await self._read_team(context, request)
        if request.file is None or os.path.basename(project.path) == PROJECT_FILE_NAME:
            project.require_trust()  # the operator approves any other file by naming it
        directory = os.path.dirname(project.path)
        started_agents: dict[str, LaunchResponse] = {}
        running_names: list[str] = []

        async def start_member(name: str) -> None:
            member = members[name]
            if member.supervisor and not self._find_member(member.supervisor, directory):
                raise Refusal(f"its supervisor {member.supervisor} is not running")
            if status := self._find_member(name, directory):
                if member.supervisor in started_agents and status.launch.register_key:
                    role_request = SetRoleRequest(status.launch.id, RoleName.EXECUTOR, member.supervisor)
                    await self._roles_handlers.set_role(context, role_request)
                running_names.append(name)
                return
            start_request = _build_start_request(request, name, member, directory)
            response = started_agents[name] = await self._start_handlers.start_session(context, start_request)
            for message in response.failed:
                raise Refusal(f"it runs, but its text is {message.delivery}: {message.cause}")

        failures = await _run_in_role_order(start_member, members, should_run_executors_first=False)
        return StartTeamResponse(
            [started_agents[name] for name in members if name in started_agents],
            [name for name in members if name in running_names],
            failures,
        )

    @handles(Team.down)
    async def end_team(self, context: RequestContext, request: TeamRequest) -> EndTeamResponse:
        """Each failure is a row under `failed`, and not an error."""
        project, members = await self._read_team(context, request)
        ended_agents: dict[str, EndSessionResponse] = {}

        async def end_member(name: str) -> None:
            if status := self._find_member(name, os.path.dirname(project.path)):
                context.require_control_of(ResolvedTarget.from_terminal(status))
                end_request = AgentIdRequest(status.launch.id)
                ended_agents[name] = await self._terminals_handlers.end_session(context, end_request)

        failures = await _run_in_role_order(end_member, members, should_run_executors_first=True)
        return EndTeamResponse([ended_agents[name] for name in members if name in ended_agents], failures)

    async def _read_team(
        self, context: RequestContext, request: TeamRequest
    ) -> tuple[Project, dict[str, TeamMember]]:
        if not os.path.isabs(request.cwd):
            raise UsageError(f"the request takes an absolute cwd; got {request.cwd}")
        if "\0" in request.cwd + (request.file or ""):
            raise UsageError("cwd and file must not contain a NUL character")
        if request.file is None:
            env = get_caller_environment(
                LaunchOptions(env=request.env if context.caller.is_operator else None)
            )
            location = await run_blocking(locate_directory, Git(request.cwd, env))
            directory, file_name = location.repository, PROJECT_FILE_NAME
        elif context.caller.is_operator:
            directory, file_name = os.path.split(os.path.join(request.cwd, request.file))
        else:
            raise context.build_forbidden_error("name a team's file, but only use its repository's .oko.toml")
        project = await run_blocking(read_project, self._home, resolve_path(directory), file_name)
        if not (members := project.settings.agents):
            raise Refusal(
                f"{project.path} {'has no [agents.NAME] table' if project.digest else 'does not exist'}"
            )
        return project, {name: resolve_member(name, members) for name in members}

    def _find_member(self, name: str, directory: str) -> TerminalStatus | None:
        """Another project's agent with that name is not a member."""
        status = self._fleet.find_terminal_by_name(name)
        is_member = status and status.is_running and is_inside(status.launch.cwd, directory)
        return status if is_member else None


def _build_start_request(
    request: StartTeamRequest, name: str, member: TeamMember, directory: str
) -> StartSessionRequest:
    return StartSessionRequest(
        env=request.env,
        umask=request.umask,
        background=request.background,
        harness=member.harness,
        cwd=directory,
        name=name,
        worktree=name if member.worktree else None,
        role=member.role,
        supervisor=member.supervisor,
        model=member.model,
        args=member.args,
        text=member.text,
        defect=NEW_DEFECT if member.supervisor and member.text else None,
    )


async def _run_in_role_order(
    job: Callable[[str], Awaitable[None]],
    members: Mapping[str, TeamMember],
    *,
    should_run_executors_first: bool,
) -> list[FailedWork]:
    causes: dict[str, str] = {}

    async def run_job(name: str) -> None:
        try:
            await job(name)
        except Refusal as refusal:
            causes[name] = str(refusal)

    for is_executor in (should_run_executors_first, not should_run_executors_first):
        names = [name for name, member in members.items() if bool(member.supervisor) == is_executor]
        await run_concurrently(run_job, names, _MAX_CONCURRENT_MEMBERS)
    return [FailedWork(name=name, cause=causes[name]) for name in members if name in causes]

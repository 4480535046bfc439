"""The handlers that show and approve a repository's `.oko.toml`."""

import os

import trio
from attrs import Factory, evolve, frozen

from oko.actors.work.store import WorkspaceStore, run_blocking
from oko.api.launch import LaunchOptions
from oko.api.work_trust import ProjectRequest, ProjectView, TrustProjectRequest, WorkTrustOperations
from oko.core.errors import Refusal, UsageError
from oko.core.work.project import TRUST_NOTICE, Project
from oko.io.system.home import Home
from oko.io.work.git import Git
from oko.io.work.layout import locate_directory
from oko.io.work.project_file import record_trust
from oko.service.context import RequestContext
from oko.service.handlers.launcher import get_caller_environment
from oko.service.handlers.workspace_resolver import WorkspaceResolver
from oko.service.registry import handles


@frozen
class WorkTrustHandlers:
    _home: Home
    _workspaces: WorkspaceStore
    _resolver: WorkspaceResolver
    _write_lock: trio.Lock = Factory(trio.Lock)

    @handles(WorkTrustOperations.project)
    async def show_project(self, context: RequestContext, request: ProjectRequest) -> ProjectView:
        """The project of the workspace `id`, or else of the repository that contains `cwd`."""
        return _build_view(await self._read_project(context, request))

    @handles(WorkTrustOperations.trust)
    async def trust_project(self, context: RequestContext, request: TrustProjectRequest) -> ProjectView:
        project = await self._read_project(context, request)
        if request.digest not in (None, project.digest or ""):
            raise Refusal(f"{project.path} has changed since it was shown, so it is not trusted")
        if not (project.digest or project.trusted_digest):
            raise Refusal(f"{project.path} does not exist, so there is nothing to trust")
        async with self._write_lock:
            await run_blocking(record_trust, self._home, project)
        return _build_view(evolve(project, trusted_digest=project.digest))

    async def _read_project(self, context: RequestContext, request: ProjectRequest) -> Project:
        if request.id is not None:
            target = await self._resolver.resolve_target(context, request.id, request.cwd)
            return await self._workspaces.read_project(target.workspace.repository)
        if not os.path.isabs(cwd := os.path.expanduser(request.cwd or "")):
            raise UsageError(f"the request needs an id, or an absolute cwd; got the cwd {request.cwd}")
        env = get_caller_environment(LaunchOptions(env=request.env if context.caller.is_operator else None))
        location = await run_blocking(locate_directory, Git(cwd, env))
        return await self._workspaces.read_project(location.repository)


def _build_view(project: Project) -> ProjectView:
    return ProjectView(
        path=project.path,
        commands=project.settings.commands,
        digest=project.digest,
        trusted=project.is_trusted,
        notice=TRUST_NOTICE,
    )

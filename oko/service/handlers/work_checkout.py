"""The handlers of `diff` and `exec`."""

from attrs import frozen

from oko.actors.work.store import WorkspaceStore
from oko.api.work_checkout import GetCheckoutResponse, GetDiffRequest, GetDiffResponse, WorkCheckoutOperations
from oko.api.work_target import WorkRequest
from oko.core.errors import UsageError
from oko.core.limits import MAX_DIFF_CHARACTERS
from oko.core.work.workspace import Workspace
from oko.io.work.changes import compute_patch_digest, find_base, find_fork_commit, read_diff
from oko.io.work.git import Git
from oko.service.context import RequestContext
from oko.service.handlers.workspace_resolver import WorkspaceResolver
from oko.service.registry import handles


@frozen
class WorkCheckoutHandlers:
    _workspaces: WorkspaceStore
    _resolver: WorkspaceResolver

    @handles(WorkCheckoutOperations.diff)
    async def get_diff(self, context: RequestContext, request: GetDiffRequest) -> GetDiffResponse:
        if request.limit is not None and request.limit < 1:
            raise UsageError(f"work.diff takes a limit of 1 or more; got {request.limit}")
        limit = min(request.limit or MAX_DIFF_CHARACTERS, MAX_DIFF_CHARACTERS)
        workspace = (
            await self._resolver.resolve_target(context, request.id, request.cwd, read_only=True)
        ).workspace
        git = Git(workspace.path, self._resolver.select_environment(context, workspace, request.env))
        return await self._workspaces.run_in_checkout(
            workspace, git, build_diff, workspace, limit, include_patch=not request.stat
        )

    @handles(WorkCheckoutOperations.checkout)
    async def get_checkout(self, context: RequestContext, request: WorkRequest) -> GetCheckoutResponse:
        workspace = (await self._resolver.resolve_target(context, request.id, request.cwd)).workspace
        return GetCheckoutResponse(workspace.name, workspace.path, workspace.variables)


def build_diff(git: Git, workspace: Workspace, limit: int, *, include_patch: bool) -> GetDiffResponse:
    base, since_commit = None, git.run("rev-parse", "HEAD")
    if workspace.worktree:
        base, base_commit = find_base(git, workspace)
        since_commit = find_fork_commit(git, workspace.worktree.start_commit, base_commit, since_commit)
    files, patch = read_diff(git, since_commit, include_patch=include_patch)
    return GetDiffResponse(
        name=workspace.name,
        base=base,
        since=since_commit,
        files=files,
        patch=patch[:limit].encode(errors="surrogateescape").decode(errors="backslashreplace"),
        truncated=len(patch) > limit,
        digest=compute_patch_digest(patch) if include_patch else None,
    )

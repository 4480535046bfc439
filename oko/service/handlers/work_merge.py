"""The handlers of `merge`, `rm` and `pr`."""

from collections import defaultdict
from collections.abc import Callable

from attrs import frozen

from oko.actors.runtime import Ref
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.work.merge_queue import MergeQueue
from oko.actors.work.remover import WorkspaceRemover, require_available
from oko.actors.work.store import WorkspaceStore, run_blocking
from oko.actors.work.verifier import Verifier
from oko.api.work_merge import (
    MergeWorkRequest,
    MergeWorkResponse,
    OpenPullRequestResponse,
    RemoveWorkRequest,
    RemoveWorkResponse,
    WorkMergeOperations,
)
from oko.api.work_target import WorkBatchRequest, WorkRequest
from oko.core.errors import Refusal, UsageError
from oko.core.work.results import FailedWork, MergedWork
from oko.core.work.workspace import Merge, PullRequest, VerificationState, Workspace
from oko.io.work import pull_requests
from oko.io.work.git import Git
from oko.io.work.merging import list_subjects, plan_merge
from oko.service.context import RequestContext
from oko.service.handlers.workspace_resolver import WorkspaceResolver
from oko.service.registry import handles


@frozen
class WorkMergeHandlers:
    _workspaces: WorkspaceStore
    _resolver: WorkspaceResolver
    _workspace_remover: WorkspaceRemover
    _get_verifier: Callable[[], Ref[Verifier]]
    _get_merge_queue: Callable[[Workspace], Ref[MergeQueue]]

    @handles(WorkMergeOperations.merge)
    async def merge_work(self, context: RequestContext, request: MergeWorkRequest) -> MergeWorkResponse:
        """Each failure is a row under `failed`, and not an error."""
        if request.digest is not None and len(request.ids) > 1:
            raise UsageError(f"work.merge takes one id with a digest; got {len(request.ids)}")
        workspaces, failures = await self._resolve_worktrees(context, request, "merge")
        merge = Merge(
            requested_by=context.caller.name,
            squash=request.squash,
            keep=request.keep,
            resolve=request.resolve,
            digest=request.digest,
        )
        batches: defaultdict[str, list[Workspace]] = defaultdict(list)
        for workspace in workspaces:
            batches[workspace.git_directory].append(workspace)
        results: dict[str, MergedWork | FailedWork] = {}

        async def merge_batch(batch: list[Workspace]) -> None:
            envs_by_workspace = {
                workspace.id: self._resolver.select_environment(context, workspace, request.env)
                for workspace in batch
            }
            try:
                results.update(
                    await self._get_merge_queue(batch[0]).ask(
                        MergeQueue.merge_branches, envs_by_workspace, merge
                    )
                )
            except Refusal as refusal:
                cause = f"{refusal}; `oko work list` shows whether it was merged"
                results.update(
                    {workspace.id: FailedWork(name=workspace.name, cause=cause) for workspace in batch}
                )

        await run_concurrently(merge_batch, batches.values(), len(batches))
        ordered_results = [results[workspace.id] for workspace in workspaces]
        return MergeWorkResponse(
            [result for result in ordered_results if isinstance(result, MergedWork)],
            [*failures, *(result for result in ordered_results if isinstance(result, FailedWork))],
        )

    @handles(WorkMergeOperations.remove)
    async def remove_work(self, context: RequestContext, request: RemoveWorkRequest) -> RemoveWorkResponse:
        """Each failure is a row under `failed`, and not an error."""
        workspaces, failures = await self._resolve_worktrees(context, request, "remove")
        removals = []
        for workspace in workspaces:
            env = self._resolver.select_environment(context, workspace, request.env)
            try:
                if (
                    self._workspaces.get_workspace(workspace.id).verification.state
                    is VerificationState.RUNNING
                ):
                    await self._workspace_remover.check_removal(workspace, env, discard=request.discard)
                    await self._get_verifier().ask(Verifier.cancel_check, workspace.id)
                removals.append(
                    await self._workspace_remover.remove_workspace(
                        workspace.id, context.caller.name, env, discard=request.discard
                    )
                )
            except Refusal as refusal:
                failures.append(FailedWork(name=workspace.name, cause=str(refusal)))
        return RemoveWorkResponse(removals, failures)

    async def _resolve_worktrees(
        self, context: RequestContext, request: WorkBatchRequest, verb: str
    ) -> tuple[list[Workspace], list[FailedWork]]:
        if not request.ids:
            workspace = await self._resolver.resolve_worktree(context, None, request.cwd, verb)
            require_available(workspace)
            return [workspace], []
        workspaces, failures = {}, []
        for raw_id in request.ids:
            try:
                workspace = await self._resolver.resolve_worktree(context, raw_id, request.cwd, verb)
                require_available(workspace)
                workspaces[workspace.id] = workspace
            except Refusal as refusal:
                failures.append(FailedWork(name=raw_id, cause=str(refusal)))
        return list(workspaces.values()), failures

    @handles(WorkMergeOperations.pr)
    async def open_pull_request(
        self, context: RequestContext, request: WorkRequest
    ) -> OpenPullRequestResponse:
        """A second call pushes the branch again, which updates the pull request."""
        workspace = await self._resolver.resolve_worktree(context, request.id, request.cwd, "publish")
        require_available(workspace)
        git = Git(workspace.repository, self._resolver.select_environment(context, workspace, request.env))
        async with self._workspaces.get_workspace_lock(workspace.id):
            workspace = self._workspaces.get_workspace(workspace.id)
            assert workspace.worktree
            command = (await self._workspaces.read_project(workspace.repository)).require_trust().verify
            plan = await self._workspaces.run_in_checkout(workspace, git, plan_merge, workspace)
            branch, commit = workspace.worktree.branch, plan.original_commit
            if command and not workspace.verification.has_passed(commit, command):
                raise Refusal(
                    f"the check has not passed on {commit[:12]}, so nothing was pushed; "
                    f"`oko done {workspace.name}` runs it"
                )
            previous_request = workspace.pull_request
            url = previous_request.url if previous_request else None
            pushed_commit = previous_request.pushed_commit if previous_request else None
            await run_blocking(pull_requests.push_commit, git, commit, branch, plan.base, pushed_commit)
            await self._workspaces.update_workspace(
                workspace.id, pull_request=PullRequest(url=url, pushed_commit=commit)
            )
            if url is None:
                title = workspace.item.title if workspace.item else workspace.name
                body = await run_blocking(list_subjects, git, plan.fork_commit, commit)
                try:
                    url = await run_blocking(
                        pull_requests.create_pull_request, git, branch, plan.base, title, body
                    )
                except Refusal as refusal:
                    raise Refusal(f"{branch} is pushed, but has no pull request: {refusal}") from refusal
                await self._workspaces.update_workspace(
                    workspace.id, pull_request=PullRequest(url=url, pushed_commit=commit)
                )
        return OpenPullRequestResponse(name=workspace.name, branch=branch, commit=commit, url=url)

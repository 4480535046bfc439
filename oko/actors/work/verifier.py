"""`done`: runs the check on a workspace's commit, and records the result on its work item."""

import logging
import math

import trio
from attrs import Factory, define, evolve

from oko.actors.governance.attribution import Attributor
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, detached
from oko.actors.state.fleet import FleetState
from oko.actors.work.agent_control import AgentControl
from oko.actors.work.command_runner import CheckoutChanged, CommandFailure, CommandRunner
from oko.actors.work.remover import require_available
from oko.actors.work.store import Environment, WorkspaceStore
from oko.core.callers import OPERATOR
from oko.core.errors import Refusal
from oko.core.governance.standing import AttributionResult
from oko.core.work.messages import format_check_failure, format_check_result
from oko.core.work.project import ProjectSettings
from oko.core.work.results import CheckResult
from oko.core.work.workspace import CommandKind, Verification, VerificationState, Workspace
from oko.io.registers import work_items
from oko.io.work.changes import require_committed
from oko.io.work.git import Git

log = logging.getLogger(__name__)


@define(eq=False, kw_only=True)
class _CheckJob:
    workspace_id: str
    author: str
    summary: str | None
    commit: str
    settings: ProjectSettings
    git: Git
    cancel_scope: trio.CancelScope = Factory(trio.CancelScope)
    end_event: trio.Event = Factory(trio.Event)
    outcome: CheckResult | Refusal = Factory(lambda: Refusal("the check was cancelled by a later command"))
    is_agent_waiting: bool = False  # its own call is blocked on the result
    notified_terminal: str | None = None  # of the caller that got `running`


async def attribute_commit(attributor: Attributor, workspace: Workspace, commit: str) -> AttributionResult:
    """A failure to attribute never fails the work."""
    assert workspace.item
    revision = f"{workspace.repository}@{commit}"
    try:
        return await attributor.attribute_repair(revision, None, workspace.item.id, workspace.item.owner)
    except Refusal as refusal:
        return AttributionResult(None, str(refusal), revision=revision)


@define(eq=False)
class Verifier(Actor):
    ask_timeout_seconds = math.inf  # each command has its own timeout

    _fleet: FleetState
    _store: RegisterStore
    _workspaces: WorkspaceStore
    _command_runner: CommandRunner
    _attributor: Attributor
    _agents: AgentControl
    _jobs_by_workspace: dict[str, _CheckJob] = Factory(dict)  # by workspace id
    _nursery: trio.Nursery | None = None

    async def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        for workspace in self._fleet.workspaces.values():
            if workspace.verification.state is VerificationState.RUNNING:
                nursery.start_soon(self._repeat_interrupted_check, workspace)

    @detached
    async def verify_work(
        self,
        workspace_id: str,
        author: str,
        summary: str | None,
        env: Environment,
        caller_terminal: str | None = None,
        wait_seconds: float = math.inf,
    ) -> CheckResult:
        """After `wait_seconds` it returns `running`, and sends the result to `caller_terminal` later."""
        workspace = self._workspaces.get_workspace(workspace_id)
        job = await self._ensure_job(workspace, author, summary, env)
        status = self._fleet.work.find_workspace_terminal(workspace)
        is_own_agent = status is not None and status.launch.id == caller_terminal
        job.is_agent_waiting |= is_own_agent
        with trio.move_on_after(wait_seconds):
            await job.end_event.wait()
        if not job.end_event.is_set():
            job.is_agent_waiting &= not is_own_agent
            job.notified_terminal = caller_terminal
            return _build_result(workspace, _build_verification(job, VerificationState.RUNNING))
        if isinstance(job.outcome, Refusal):
            raise job.outcome
        return job.outcome

    @detached
    async def cancel_check(self, workspace_id: str) -> None:
        while job := self._jobs_by_workspace.get(workspace_id):
            job.cancel_scope.cancel()
            await job.end_event.wait()

    async def _ensure_job(
        self, workspace: Workspace, author: str, summary: str | None, env: Environment
    ) -> _CheckJob:
        """Joins a running check of the same commit, and replaces one of another."""
        require_available(workspace)
        settings = (await self._workspaces.read_project(workspace.repository)).require_trust()
        git = Git(workspace.path, env)
        head_commit = await self._workspaces.run_in_checkout(workspace, git, Git.find_commit, "HEAD")
        if (job := self._jobs_by_workspace.get(workspace.id)) and (job.commit, job.settings) == (
            head_commit,
            settings,
        ):
            return job
        await self.cancel_check(workspace.id)
        commit = await self._workspaces.run_in_checkout(workspace, git, require_committed, workspace)
        if workspace.id in self._jobs_by_workspace:  # a concurrent call has started one
            return await self._ensure_job(workspace, author, summary, env)
        job = _CheckJob(
            workspace_id=workspace.id,
            author=author,
            summary=summary,
            commit=commit,
            settings=settings,
            git=git,
        )
        self._jobs_by_workspace[workspace.id] = job
        assert self._nursery
        self._nursery.start_soon(self._run_job, job)
        return job

    async def _run_job(self, job: _CheckJob) -> None:
        with job.cancel_scope:
            try:
                async with self._workspaces.get_workspace_lock(job.workspace_id):
                    job.outcome = await self._check_commit(job)
            except Refusal as refusal:
                job.outcome = refusal
        if isinstance(job.outcome, Refusal):
            await self._clear_running_state(job.workspace_id)
        del self._jobs_by_workspace[job.workspace_id]
        job.end_event.set()
        if job.notified_terminal and not job.cancel_scope.cancelled_caught:
            await self._send_outcome(job.workspace_id, job.notified_terminal, job.outcome)

    async def _check_commit(self, job: _CheckJob) -> CheckResult:
        workspace = self._workspaces.get_workspace(job.workspace_id)
        verification = _build_verification(
            job, VerificationState.RUNNING if job.settings.verify else VerificationState.NONE
        )
        workspace = await self._store.write(
            work_items.record_done, workspace.id, job.author, job.summary, verification=verification
        )
        assert workspace.item
        if job.settings.verify:
            try:
                await self._command_runner.run_check(
                    workspace,
                    CommandKind.VERIFY,
                    job.settings,
                    job.git,
                    job.commit,
                    lambda: job.is_agent_waiting or not self._workspaces.is_agent_active(workspace),
                )
            except CommandFailure as failure:
                return await self._record_failure(job, workspace, failure)
            verification = _build_verification(job, VerificationState.PASSED)
        attribution = await attribute_commit(self._attributor, workspace, job.commit)
        await self._store.write(
            work_items.record_repair, workspace.id, attribution, job.author, verification=verification
        )
        if (key := self._fleet.work.get_workspace_key(workspace)) and not workspace.merge:
            evidence = "passed the check" if job.settings.verify else "has no check to pass"
            summary = f"finished {workspace.item.id} with commit {job.commit[:12]}, which {evidence}"
            await self._agents.report_to_supervisor(key, workspace.item.id, summary)
        log_path = (
            self._workspaces.get_log_path(workspace, CommandKind.VERIFY) if job.settings.verify else None
        )
        return evolve(_build_result(workspace, verification), log=log_path)

    async def _record_failure(
        self, job: _CheckJob, workspace: Workspace, failure: CommandFailure
    ) -> CheckResult:
        assert workspace.item
        is_stale = isinstance(failure, CheckoutChanged)
        verification = _build_verification(
            job, VerificationState.STALE if is_stale else VerificationState.FAILED
        )
        owner = self._fleet.work.get_workspace_key(workspace)
        await self._store.write(work_items.reopen_item, workspace.item.id, owner, job.author, str(failure))
        await self._workspaces.update_workspace(workspace.id, verification=verification)
        await self._agents.remove_reports(workspace.item.id)
        result = _build_result(workspace, verification)
        return evolve(result, failed=str(failure), output=failure.output, log=failure.log_path)

    async def _repeat_interrupted_check(self, workspace: Workspace) -> None:
        author, status = workspace.done_by or OPERATOR, self._fleet.work.find_workspace_terminal(workspace)
        terminal_id = (
            status.launch.id if status and author in (status.launch.key, *status.launch.left) else None
        )
        try:
            job = await self._ensure_job(
                workspace, author, None, self._workspaces.select_environment(workspace, None)
            )
        except Refusal as refusal:
            await self._clear_running_state(workspace.id)
            if terminal_id:
                await self._send_outcome(workspace.id, terminal_id, refusal)
        else:
            job.notified_terminal = terminal_id

    async def _clear_running_state(self, workspace_id: str) -> None:
        workspace = self._fleet.workspaces.get(workspace_id)
        if workspace and workspace.verification.state is VerificationState.RUNNING:
            try:
                await self._workspaces.update_workspace(
                    workspace_id, verification=Verification(), last_run=None
                )
            except Refusal as refusal:
                log.warning("the end of %s's check was not recorded: %s", workspace.name, refusal)

    async def _send_outcome(
        self, workspace_id: str, terminal_id: str, outcome: CheckResult | Refusal
    ) -> None:
        workspace = self._fleet.workspaces.get(workspace_id)
        if isinstance(outcome, Refusal):
            text = format_check_failure(str(outcome))
        elif workspace is None or (workspace.merge and not outcome.failed):
            return  # the merge follows at once, and ends the agent
        else:
            text = format_check_result(outcome)
        try:
            await self._agents.send_notice(terminal_id, text)
        except Refusal as refusal:  # the ranking shows the result
            log.warning("the check's result was not sent to terminal %s: %s", terminal_id, refusal)


def _build_verification(job: _CheckJob, state: VerificationState) -> Verification:
    return Verification(state, job.commit, job.settings.verify or None)


def _build_result(workspace: Workspace, verification: Verification) -> CheckResult:
    assert workspace.item
    return CheckResult(name=workspace.name, work=workspace.item.id, verification=verification)

"""The actors of `oko.actors.work`, in the test's process, on a real git repository and with no agent."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import trio

import oko.io.work.git
from oko.actors.registers import WorkRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import ConditionSignal, open_supervisor
from oko.actors.work.merge_queue import MergeQueue
from oko.actors.work.verifier import Verifier
from oko.core.callers import OPERATOR
from oko.core.errors import Refusal
from oko.core.limits import MAX_DIFF_CHARACTERS
from oko.core.work.results import FailedWork, MergedWork
from oko.core.work.workspace import FirstMessage, Merge, VerificationState
from oko.io.registers import work_items
from oko.io.registers.workspaces import save_workspace
from oko.io.system.home import Home
from oko.io.work.git import Git
from oko.io.work.project_file import read_project, record_trust
from oko.service.handlers.work_checkout import build_diff
from oko.service.wiring.actors import ActorWiring
from oko.service.wiring.work import WorkWiring
from tests.support.work import GIT_CONFIG, Checkout


class InjectedKill(BaseException):
    """Like SIGKILL, no actor handles it."""


class FakeAgentControl:
    async def report_to_supervisor(self, session, item, summary):
        pass

    async def remove_reports(self, item):
        pass


class _OnDemandWiring(ActorWiring):
    runs_background_tasks = False

    def create_remote_send(self, plan):
        raise AssertionError("these actors have no hosts")


class WorkActors(Checkout):
    """Each operation runs on new actors. After an InjectedKill, call `recover_work` first."""

    def __init__(self, path, home_path):
        super().__init__(path, dict(os.environ))
        self.home = Home(str(home_path))
        self.caller_env = dict(self.env)  # what the actors get
        self.workspaces = {}  # by name, after the last operation
        self.on_step = None  # called before each git command and store write, with its arguments

    def write_settings(self, **settings):
        """Commits and trusts `.oko.toml`."""
        lines = (
            f"{key} = '''{value}'''\n" if isinstance(value, str) else f"{key} = {value}\n"
            for key, value in settings.items()
        )
        self.commit_files({".oko.toml": "".join(lines)})
        record_trust(self.home, read_project(self.home, str(self.path)))

    def create_worktree(self, name, files=None, *, base=None, cwd=None, title="A task"):
        """Commits `files` there, and returns its path."""

        async def create(actors, wiring):
            source = await wiring.factory.read_source(str(cwd or self.path), self.caller_env, base)
            workspace = wiring.factory.build_workspace(source, name)
            await actors.store.write(save_workspace, workspace)
            await wiring.factory.prepare_worktree(source, workspace, OPERATOR)
            await actors.store.write(
                work_items.open_item, workspace.id, FirstMessage(text=title, sender=OPERATOR), None
            )
            await wiring.workspaces.update_workspace(workspace.id, is_starting=False, first_message=None)
            return Path(workspace.path)

        path = self.run_operation(create)
        if files:
            self.commit_files(files, path)
        return path

    def verify_work(self, name):
        arguments = self.workspaces[name].id, OPERATOR, None, self.caller_env
        return self.run_operation(lambda _, wiring: wiring.verifier.ask(Verifier.verify_work, *arguments))

    def try_merge(self, name, **options):
        workspace, merge = self.workspaces[name], Merge(requested_by=OPERATOR, **options)
        return self.run_operation(
            lambda _, wiring: wiring.get_merge_queue(workspace).ask(
                MergeQueue.merge_branches, {workspace.id: self.caller_env}, merge
            )
        )[workspace.id]

    def merge_branch(self, name, **options):
        result = self.try_merge(name, **options)
        assert isinstance(result, MergedWork), result
        assert result.warning is None
        return result

    def merge_expecting_failure(self, name, **options):
        """Asserts that no branch changed and that the worktree is on its branch. Returns the cause."""
        branches = self.read_branches()
        result = self.try_merge(name, **options)
        assert isinstance(result, FailedWork), result
        assert self.read_branches() == branches
        assert self.git("symbolic-ref", "HEAD", cwd=self.workspaces[name].path) == f"refs/heads/oko/{name}"
        return result.cause

    def remove_worktree(self, name, *, discard=False):
        arguments = self.workspaces[name].id, OPERATOR, self.caller_env
        return self.run_operation(
            lambda _, wiring: wiring.remover.remove_workspace(*arguments, discard=discard)
        )

    def read_diff(self, name):
        workspace = self.workspaces[name]
        git = Git(workspace.path, self.caller_env)
        return self.run_operation(
            lambda _, wiring: wiring.workspaces.run_in_checkout(
                workspace, git, build_diff, workspace, MAX_DIFF_CHARACTERS, include_patch=True
            )
        )

    def recover_work(self):
        self.run_operation(_recover_workspaces)

    def read_branches(self):
        lines = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in lines.splitlines())

    def list_subjects(self, branch="main"):
        """Oldest first, without the root commit."""
        return self.git("log", "--reverse", "--format=%s", f"refs/heads/{branch}").splitlines()[1:]

    def run_operation(self, operation):
        """Raises Refusal or InjectedKill."""

        async def run_actors():
            async with open_supervisor(runs_background_tasks=False) as supervisor:
                actors = _OnDemandWiring(supervisor, self.home)
                wiring = WorkWiring(actors, FakeAgentControl)
                await actors.work_register.ask(WorkRegister.wait_until_ready)
                try:
                    return await operation(actors, wiring)
                except Refusal as refusal:
                    return refusal
                finally:
                    self.workspaces = {other.name: other for other in actors.fleet.workspaces.values()}
                    assert not any(actor.last_crash for actor in supervisor.list_statistics())

        with self._intercept_steps():
            try:
                result = trio.run(run_actors)
            except BaseExceptionGroup as errors:
                if errors.split(InjectedKill)[1]:
                    raise
                raise InjectedKill from None
        if isinstance(result, Refusal):
            raise result
        return result

    @contextmanager
    def _intercept_steps(self):
        run_git, write_store = oko.io.work.git.run_git, RegisterStore.write

        def run_intercepted_git(args, *other_args, **options):
            self.on_step(args)
            return run_git(args, *other_args, **options)

        async def write_intercepted_store(store, change, *args, **options):
            self.on_step([change.__name__])
            return await write_store(store, change, *args, **options)

        with pytest.MonkeyPatch.context() as patch:
            if self.on_step:
                patch.setattr(oko.io.work.git, "run_git", run_intercepted_git)
                patch.setattr(RegisterStore, "write", write_intercepted_store)
            yield

    def run_before_step(self, word, action):
        """Calls `action` once, before the first git command or store write with the argument `word`."""

        def on_step(args):
            if word in args and pending_actions:
                pending_actions.pop()()

        pending_actions, self.on_step = [action], on_step


async def _recover_workspaces(actors, wiring):
    """What the `WorkCoordinator` does at its start. Returns once that has ended."""
    for workspace in list(actors.fleet.workspaces.values()):
        if workspace.is_starting:
            await wiring.workspaces.update_workspace(workspace.id, is_starting=False)
        if workspace.is_merging:
            await wiring.get_merge_queue(workspace).ask(MergeQueue.merge_branches, {}, workspace.merge)
        if workspace.verification.state is VerificationState.RUNNING:
            wiring.get_verifier()
    signal = ConditionSignal()
    with actors.fleet.workspaces.subscribe(lambda _: signal.notify_all()):
        await signal.wait_until(lambda: not any(other.is_busy for other in actors.fleet.workspaces.values()))


@pytest.fixture
def work(tmp_path):
    (tmp_path / ".gitconfig").write_text(GIT_CONFIG)
    return WorkActors(tmp_path.resolve() / "project", tmp_path).initialize_repository(
        {".gitignore": "*.local\n"}
    )

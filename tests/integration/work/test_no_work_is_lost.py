"""Random edits, commits, checks, merges, removals and kills. OKO_TEST_SEEDS=200 makes a longer run."""

import os
import random
import re
import subprocess
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from oko.core.errors import Refusal
from oko.core.work.results import FailedWork
from oko.core.work.workspace import VerificationState
from tests.support.work_actors import InjectedKill

SEEDS = range(int(os.environ.get("OKO_TEST_SEEDS", "2")))
OPERATION_COUNT = 20
CHECK_COMMAND = "test $(ls | grep -c ^flag) -le 1"  # two branches can pass alone, and fail together
TOKEN_PATTERN = re.compile(r"token-\d+")


class Simulation:
    """Every write has a unique token, and no writer destroys one."""

    def __init__(self, work, seed):
        self.work, self.random = work, random.Random(seed)
        self.tokens, self.numbers = set(), count()
        self.outcomes, self.failure_counts = Counter(), Counter()

    def try_git(self, directory, *args):
        """It may fail, as in a conflict."""
        result = subprocess.run(
            ["git", *args], cwd=directory, env=self.work.env, capture_output=True, text=True
        )
        return result.stdout

    def write_token(self, path, mode="a"):
        self.tokens.add(token := f"token-{next(self.numbers)}")
        with open(path, mode) as file:
            print(token, file=file)

    def edit_checkout(self, directory, *, commit_probability):
        for kind in self.random.choices(["new", "shared", "ignored", "staged", "flag"], [5, 1, 3, 2, 1], k=2):
            name = f"{kind}{next(self.numbers)}"
            if kind == "staged":  # the first token is in the index alone
                self.write_token(directory / name)
                self.try_git(directory, "add", name)
                self.write_token(directory / name, "w")
            elif kind != "flag" or directory != self.work.path:
                self.write_token(directory / {"shared": "README", "ignored": f"{name}.local"}.get(kind, name))
        if self.random.random() < commit_probability:
            self.try_git(directory, "commit", "-qm", "Staged")
            self.try_git(directory, "add", "--all")
            self.try_git(directory, "commit", "-qm", "Edited")

    def arm_kill(self, max_step_count):
        def on_step(_):
            if next(step_numbers) >= kill_step_number:
                raise InjectedKill

        step_numbers, kill_step_number = count(), self.random.randrange(max_step_count)
        self.work.on_step = on_step

    def run_step(self):
        work, choose = self.work, self.random.random
        if choose() < 0.5:
            self.edit_checkout(work.path, commit_probability=0.7)
        names = sorted(work.workspaces)
        if len(names) < 2:
            base = f"oko/{names[0]}" if names and choose() < 0.3 else None
            name = f"w{next(self.numbers)}"
            return self.run_operation("new", name, 20, lambda: work.create_worktree(name, base=base))
        workspace = work.workspaces[name := self.random.choice(names)]
        if exists := os.path.isdir(workspace.path):
            self.edit_checkout(Path(workspace.path), commit_probability=0.9)
        options = {"squash": choose() < 0.3, "keep": choose() < 0.3}
        weights = [8, 1, 1 + 8 * self.failure_counts[name]]  # a conflict persists
        kind = self.random.choices(["merge", "done", "rm"], weights)[0] if exists and workspace.item else "rm"
        if kind == "merge":
            return self.run_operation(kind, name, 80, lambda: work.try_merge(name, **options))
        if kind == "done":
            return self.run_operation(kind, name, 20, lambda: work.verify_work(name))
        return self.run_operation(kind, name, 50, lambda: work.remove_worktree(name, discard=choose() < 0.8))

    def run_operation(self, kind, name, max_step_count, operation):
        work = self.work
        branches = work.read_branches()
        self.arm_kill(max_step_count)
        try:
            outcome = "failed" if isinstance(operation(), FailedWork) else "succeeded"
        except Refusal:
            outcome = "failed"
        except InjectedKill:
            outcome = "killed"
            self.recover_from_kill(name)
        self.outcomes[f"{kind} {outcome}"] += 1
        self.failure_counts[name] += outcome == "failed"
        workspace = work.workspaces.get(name)
        if outcome == "failed" or (
            workspace and "no branch has changed" in (workspace.failure or "") and kind == "merge"
        ):
            assert work.read_branches() == branches
        if workspace and os.path.isdir(workspace.path):
            assert work.git("branch", "--show-current", cwd=workspace.path) == f"oko/{name}"
        assert not any(other.is_busy for other in work.workspaces.values())

    def recover_from_kill(self, name):
        if (path := self.work.get_worktree(name)).is_dir() and self.random.random() < 0.5:
            self.edit_checkout(path, commit_probability=0)  # its agent outlives the service
        self.arm_kill(40)
        with suppress(InjectedKill):
            self.work.recover_work()
        self.work.on_step = None
        self.work.recover_work()

    def list_lost_tokens(self):
        work = self.work
        directories = [work.path, *work.path.glob(".worktrees/w*")]
        paths = [
            *[*directory.iterdir() for directory in directories],
            *work.path.glob(".worktrees/.kept/*/*.local"),
        ]
        texts = [path.read_text() for path in paths if path.is_file()]
        texts.append(work.git("log", "--all", "--patch", "-m", "--format="))
        texts += (self.try_git(directory, "diff", "--cached") for directory in directories)
        return self.tokens.difference(TOKEN_PATTERN.findall("\n".join(texts)))

    def passes_check(self, revision):
        return (
            sum(name.startswith("flag") for name in self.work.git("ls-tree", "--name-only", revision).split())
            <= 1
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_content_is_ever_unreachable(work, seed):
    work.write_settings(verify=CHECK_COMMAND)
    simulation = Simulation(work, seed)

    for _ in range(OPERATION_COUNT):
        simulation.run_step()

        assert simulation.list_lost_tokens() == set()
        assert simulation.passes_check("main")
        for workspace in work.workspaces.values():
            if workspace.verification.state is VerificationState.PASSED:
                assert simulation.passes_check(workspace.verification.commit)
    print(sorted(simulation.outcomes.items()))

"""Reads a checkout's status, and lists the paths whose events invalidate it."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import PurePosixPath

from attrs import evolve, frozen

from oko.core.errors import Refusal
from oko.core.work.status import BranchStatus, CheckoutStatus, DiffSize, sum_changes
from oko.core.work.workspace import Workspace
from oko.io.system.repository import find_git_directories, read_branch
from oko.io.work.changes import find_base, find_fork_commit, read_diff, read_status
from oko.io.work.git import Git

MAX_WATCHED_DIRECTORIES = 10_000  # of one worktree
_SHARED_GIT_FILES = ("packed-refs", "reftable/tables.list", "HEAD", "info/exclude")
_OWN_GIT_FILES = ("HEAD", "index", "reftable/tables.list")


@frozen
class StatusReading:
    status: CheckoutStatus
    ignored_paths: frozenset[str] = frozenset()  # absolute; a directory's ends in a slash


def read_checkout_status(git: Git, workspace: Workspace, previous_status: CheckoutStatus) -> StatusReading:
    """Reuses the parts of `previous_status` whose commits have not changed."""
    status = CheckoutStatus(head=git.find_commit("HEAD"), done_commit=workspace.verification.commit)
    if not (workspace.worktree and status.head):
        return StatusReading(status)
    entries = read_status(git, include_ignored=True)
    ignored_paths = frozenset(f"{workspace.path}/{entry.path}" for entry in entries if entry.is_ignored)
    uncommitted_count = len(entries) - len(ignored_paths)
    try:
        commits = status.head, find_base(git, workspace)[1], workspace.worktree.start_commit
    except Refusal as refusal:
        status = evolve(status, uncommitted_count=uncommitted_count, error=str(refusal))
        return StatusReading(status, ignored_paths)
    old_branch = previous_status.branch
    branch = old_branch if old_branch and old_branch.commits == commits else _read_branch_status(git, commits)
    was_clean = previous_status.uncommitted_count == 0 and previous_status.head == status.head
    if not (uncommitted_count or branch.changed_paths):
        diff: DiffSize | None = DiffSize()
    elif not uncommitted_count and was_clean and old_branch and old_branch.fork_commit == branch.fork_commit:
        diff = previous_status.diff
    else:
        diff = sum_changes(read_diff(git, branch.fork_commit, include_patch=False)[0])
    status = evolve(status, uncommitted_count=uncommitted_count, branch=branch, diff=diff)
    return StatusReading(status, ignored_paths)


def _read_branch_status(git: Git, commits: tuple[str, str, str]) -> BranchStatus:
    head_commit, base_commit, start_commit = commits
    fork_commit, counts, changed_paths = head_commit, "0 0", list[str]()
    if head_commit != base_commit:
        counts = git.run("rev-list", "--left-right", "--count", f"{head_commit}...{base_commit}", "--")
        fork_commit = find_fork_commit(git, start_commit, base_commit, head_commit)
    if fork_commit != head_commit:
        changed_paths = git.list_paths("diff-tree", "-r", "-z", "--name-only", fork_commit, head_commit, "--")
    ahead, behind = map(int, counts.split())
    return BranchStatus(
        commits=commits,
        fork_commit=fork_commit,
        ahead=ahead,
        behind=behind,
        changed_paths=frozenset(changed_paths),
    )


def list_git_paths(checkout: str, base: str | None = None) -> set[str]:
    """The files that hold the checkout's HEAD and index, and the tips of its branch and of `base`.

    Also their directories below the git directory, which git deletes when they are empty.
    """
    own_directory, common_directory = find_git_directories(checkout)
    branches = read_branch(checkout), base or read_branch(os.path.dirname(common_directory))
    shared_names = *_SHARED_GIT_FILES, *(f"refs/heads/{branch}" for branch in branches if branch)
    return {
        f"{directory}/{path}"
        for directory, names in ((common_directory, shared_names), (own_directory, _OWN_GIT_FILES))
        for name in map(PurePosixPath, names)
        for path in (name, *name.parents[:-1])
    }


def list_tree_directories(root: str, ignored_paths: Container[str]) -> list[str] | None:
    """Omits ignored directories and `.git`. Returns None above MAX_WATCHED_DIRECTORIES."""
    directories = [root]
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            directories += (
                entry.path
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                and entry.name != ".git"
                and f"{entry.path}/" not in ignored_paths
            )
        if len(directories) > MAX_WATCHED_DIRECTORIES:
            return None
    return directories

"""Removes a worktree and its branch. Nothing that an agent or the user wrote there is lost."""

import os
import time
from collections.abc import Collection, Sequence

import psutil
from attrs import frozen

from oko.core.errors import Refusal
from oko.core.work.results import Removal
from oko.core.work.workspace import Workspace
from oko.io.system.paths import is_inside
from oko.io.work.changes import StatusEntry, list_flagged_files, read_status
from oko.io.work.containment import contains_work
from oko.io.work.creation import LOCK_REASON
from oko.io.work.git import Git, format_paths
from oko.io.work.ignored_files import (
    allocate_kept_path,
    delete_checkout,
    preserve_files,
    read_generated_files,
)
from oko.io.work.layout import find_submodule_store, is_being_rebased, list_checkouts, require_intact_worktree
from oko.io.work.snapshots import save_commit, save_working_tree
from oko.io.work.submodules import iter_submodule_paths, save_submodule_commits


@frozen
class RemovalPlan:
    branch_tip: str | None
    commits: Sequence[str]  # the branch's tip and the worktree's HEAD
    entries: Sequence[StatusEntry]  # with the ignored files
    is_registered: bool
    inspected_at_ns: int
    unmerged_work: str | None  # a description


def plan_removal(git: Git, workspace: Workspace, merged_commits: Collection[str] = ()) -> RemovalPlan:
    """Raises Refusal if the worktree must stay, even with `--discard`. `git` runs in the main checkout."""
    assert workspace.worktree
    path, branch = workspace.path, workspace.worktree.branch
    inspected_at_ns, checkouts = time.time_ns(), list_checkouts(git)
    own_checkout = next((checkout for checkout in checkouts if checkout.path == path), None)
    for checkout in checkouts:
        if checkout is not own_checkout and (checkout.branch == branch or is_inside(checkout.path, path)):
            raise Refusal(
                f"the checkout {checkout.path} uses the branch or the directory of {workspace.name}"
            )
    if own_checkout and own_checkout.lock_reason not in (None, LOCK_REASON):
        raise Refusal(
            f"{path} is locked ({own_checkout.lock_reason or 'no reason'}); `git worktree unlock` it"
        )
    branch_tip, entries = git.find_branch_tip(branch), []
    commits = branch_tip, own_checkout.head_commit if own_checkout else None
    if os.path.lexists(path):
        require_intact_worktree(workspace)
        for partition in psutil.disk_partitions(all=True):
            if is_inside(partition.mountpoint, path):
                raise Refusal(f"a file system is mounted at {partition.mountpoint}; unmount it first")
        entries = read_status(git.in_directory(path), include_ignored=True)
    unique_commits = list(dict.fromkeys(filter(None, commits)))
    if changed_paths := [entry.path for entry in entries if not entry.is_ignored]:
        unmerged_work = f"uncommitted changes in {format_paths(changed_paths)}"
    elif is_being_rebased(workspace.git_directory, branch):
        unmerged_work = "a rebase in progress"
    elif all(commit in merged_commits or _is_merged(git, workspace, commit) for commit in unique_commits):
        unmerged_work = None
    else:
        unmerged_work = f"commits that are not in {workspace.worktree.base or 'its base'}"
    return RemovalPlan(
        branch_tip, unique_commits, entries, bool(own_checkout), inspected_at_ns, unmerged_work
    )


def _is_merged(git: Git, workspace: Workspace, commit: str) -> bool:
    """The base's upstream counts too, since a pull request is merged there."""
    assert workspace.worktree
    base = workspace.worktree.base or git.read_current_branch()
    if base is None or (tip_commit := git.find_branch_tip(base)) is None:
        return commit == workspace.worktree.start_commit
    if contains_work(git, workspace.worktree.start_commit, tip_commit, commit):
        return True
    upstream = git.run("for-each-ref", "--format=%(upstream)", f"refs/heads/{base}")
    upstream_tip = git.find_commit(upstream) if upstream else None
    return upstream_tip is not None and contains_work(
        git, workspace.worktree.start_commit, upstream_tip, commit
    )


def remove_worktree(git: Git, workspace: Workspace, plan: RemovalPlan, manifest_path: str) -> Removal:
    """`plan` must be fresh, and the worktree's agent ended. Safe to repeat after a kill."""
    assert workspace.worktree
    worktree_git, saved_ref, kept_directory = git.in_directory(workspace.path), None, None
    if exists := os.path.lexists(workspace.path):
        preserved_paths = _list_unversioned_paths(worktree_git, plan.entries)
        for path in iter_submodule_paths(worktree_git):
            submodule_git = git.in_directory(os.path.join(workspace.path, path))
            entries = read_status(submodule_git, include_ignored=True)
            if not all(entry.is_ignored for entry in entries):
                save_working_tree(submodule_git, workspace)
            preserved_paths += (f"{path}/{name}" for name in _list_unversioned_paths(submodule_git, entries))
        save_submodule_commits(worktree_git, workspace)
        if plan.unmerged_work:
            saved_ref = save_working_tree(worktree_git, workspace, plan.commits)
        kept_directory = preserve_files(workspace, preserved_paths, read_generated_files(manifest_path))
    elif submodule_store := find_submodule_store(workspace):
        os.rename(submodule_store, kept_directory := allocate_kept_path(workspace))
    for commit in () if saved_ref else plan.commits:
        if plan.unmerged_work:
            saved_ref = save_commit(git, workspace, commit)
        elif not _is_on_other_branch(git, workspace, commit):
            save_commit(git, workspace, commit)
    if exists:
        delete_checkout(workspace, plan.inspected_at_ns)
    if plan.is_registered:  # only its registration and Oko's own lock are left
        git.run("worktree", "remove", "--force", "--force", workspace.path)
    if plan.branch_tip:
        git.run("update-ref", "-d", f"refs/heads/{workspace.worktree.branch}", plan.branch_tip)
    return Removal(
        name=workspace.name,
        branch=workspace.worktree.branch,
        saved_ref=saved_ref,
        kept_directory=kept_directory,
    )


def _list_unversioned_paths(git: Git, entries: Sequence[StatusEntry]) -> list[str]:
    """Ignored files, nested repositories, and tracked files whose changes git was told not to detect."""
    return [
        *(entry.path for entry in entries if entry.is_ignored or entry.path.endswith("/")),
        *list_flagged_files(git),
    ]


def _is_on_other_branch(git: Git, workspace: Workspace, commit: str) -> bool:
    assert workspace.worktree
    return not git.run(
        "rev-list", "-1", commit, "--not", f"--exclude={workspace.worktree.branch}", "--branches", "--"
    )

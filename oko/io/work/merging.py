"""The git steps of a merge. Until the base has moved they work on a detached HEAD, and no branch changes."""

import os
from collections.abc import Collection

from attrs import frozen

from oko.core.errors import Refusal
from oko.core.work.workspace import WORKTREES_DIRECTORY, Workspace
from oko.io.work.changes import find_base, find_fork_commit, read_status, require_committed
from oko.io.work.git import Git, GitError, format_paths
from oko.io.work.layout import find_admin_directory, is_being_rebased, list_checkouts
from oko.io.work.snapshots import save_commit, save_working_tree, stage_files
from oko.io.work.submodules import save_submodule_commits, update_submodules

# The user's settings must not move other branches, stash, reorder or drop commits, or resolve conflicts.
_REBASE_SETTINGS = (
    "rebase.autoSquash=false",
    "rebase.autoStash=false",
    "rebase.backend=merge",
    "rebase.forkPoint=false",
    "rebase.rebaseMerges=false",
    "rebase.updateRefs=false",
    "rerere.enabled=false",
)
_COMMON_OPTIONS = "--quiet", "--strategy=ort"  # `-c` does not override `pull.twohead` for a rebase
_MERGE_OPTIONS = (
    *_COMMON_OPTIONS,
    "--no-autostash",
    "--no-overwrite-ignore",
    "--no-squash",
    "--commit",
    "--no-edit",
)


class MergeConflict(Refusal):
    """The agent can resolve it."""


@frozen
class MergePlan:
    base: str
    base_commit: str
    original_commit: str
    fork_commit: str


def plan_merge(git: Git, workspace: Workspace) -> MergePlan:
    assert workspace.worktree
    original_commit = require_committed(git, workspace)
    base, base_commit = find_base(git, workspace)
    if original_commit == workspace.worktree.start_commit:
        raise Refusal(f"{workspace.name} has no commit to merge; `oko rm {workspace.name}` removes it")
    fork_commit = find_fork_commit(git, workspace.worktree.start_commit, base_commit, original_commit)
    if not git.is_ancestor(fork_commit, original_commit):
        raise MergeConflict(f"it has no commit in common with {base}")
    save_submodule_commits(git, workspace)
    return MergePlan(base, base_commit, original_commit, fork_commit)


def build_candidate(git: Git, workspace: Workspace, plan: MergePlan, squash_title: str | None) -> str:
    """Checks out a descendant of the base's tip with the branch's changes, and returns it.

    On any failure, the caller must call `restore_branch`.
    """
    if plan.fork_commit != plan.base_commit:
        _apply_to_base(git.with_settings(*_REBASE_SETTINGS), workspace, plan)
        update_submodules(git, workspace.repository)
    if squash_title is not None:
        _squash_commits(git, plan.base_commit, squash_title)
    return git.run("rev-parse", "HEAD")


def _apply_to_base(git: Git, workspace: Workspace, plan: MergePlan) -> None:
    assert workspace.worktree
    commit_lines = git.run("rev-list", "--parents", f"{plan.fork_commit}..{plan.original_commit}")
    has_merges = any(line.count(" ") > 1 for line in commit_lines.split("\n"))
    if has_merges and not git.is_ancestor(plan.fork_commit, plan.base_commit):
        raise MergeConflict(f"it has merge commits, and started from a commit that {plan.base} does not have")
    if not has_merges and (paths := _list_formerly_tracked_files(git, commit_lines)):
        raise Refusal(
            f"its rebase would overwrite {format_paths(paths)}, which one of its commits stopped tracking; "
            f"move that out of {workspace.path}"
        )
    git.run("switch", "--quiet", "--no-overwrite-ignore", "--detach", plan.base_commit)
    try:
        if has_merges:  # a rebase would drop the changes that were made in them
            message = f"Merge branch '{workspace.worktree.branch}'"
            git.run("merge", *_MERGE_OPTIONS, "--no-ff", f"--message={message}", plan.original_commit)
        else:
            git.run(
                "rebase", *_COMMON_OPTIONS, "--onto", plan.base_commit, plan.fork_commit, plan.original_commit
            )
    except GitError:
        if paths := [entry.path for entry in read_status(git) if entry.is_conflict]:
            raise MergeConflict(f"it conflicts with {plan.base} in {format_paths(paths)}") from None
        raise


def _list_formerly_tracked_files(git: Git, commit_lines: str) -> list[str]:
    """The ignored files that those commits delete. Unlike `switch`, `rebase` overwrites such a file."""
    options = "--stdin", "--no-commit-id", "-r", "-z", "--name-only", "--diff-filter=D"
    deleted_paths = git.run("diff-tree", *options, stdin_text=f"{commit_lines}\n").split("\0")[:-1]
    paths = {path for path in deleted_paths if os.path.isfile(os.path.join(git.directory, path))}
    return sorted(paths.difference(git.list_paths("ls-files", "-z"))) if paths else []


def list_subjects(git: Git, old_commit: str, new_commit: str) -> str:
    """One list item for each commit, oldest first."""
    return git.run(
        "rev-list", "--reverse", "--no-commit-header", "--format=- %s", f"{old_commit}..{new_commit}"
    )


def _squash_commits(git: Git, base_commit: str, title: str) -> None:
    """HEAD descends from `base_commit`, so the soft reset reverts nothing."""
    subjects = list_subjects(git, base_commit, "HEAD")
    if "\n" in subjects:
        git.run("switch", "--quiet", "--detach")
        git.run("reset", "--quiet", "--soft", base_commit)
        options = "--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-"
        git.run("commit", *options, stdin_text=f"{title}\n\n{subjects}\n")


def restore_branch(
    git: Git, workspace: Workspace, own_commits: Collection[str], *, is_recovery: bool = False
) -> str | None:
    """Checks the worktree's branch out again. Returns the ref of any work that was done there meanwhile.

    `own_commits` are those that the merge checked out. With `is_recovery`, the agent has had time to
    continue its rebase.
    """
    assert workspace.worktree
    if git.read_current_branch() is not None:
        return None
    entries, head_commit = read_status(git), git.run("rev-parse", "HEAD")
    is_rebasing = any(os.path.isdir(git.get_git_path(name)) for name in ("rebase-merge", "rebase-apply"))
    if is_rebasing or any(entry.is_conflict for entry in entries):
        has_work = is_recovery or any(entry.is_unstaged for entry in entries)
    else:
        has_work = head_commit not in own_commits or not all(entry.is_untracked for entry in entries)
    saved_ref = save_working_tree(git, workspace) if has_work else None
    if is_rebasing:
        git.run("rebase", "--quit")
    # Unlike `reset --hard`, this reverts only the files in `entries`.
    stage_files(git, (entry for entry in entries if not entry.is_untracked))
    git.run("reset", "--quiet", "--merge")
    git.run("switch", "--quiet", "--no-overwrite-ignore", "--no-guess", workspace.worktree.branch)
    update_submodules(git, workspace.repository)
    return saved_ref


def fast_forward_base(git: Git, workspace: Workspace, plan: MergePlan, candidate_commit: str) -> bool:
    """Returns False if the base has moved since `plan`. `git` runs in the main checkout, with its hooks.

    Where the base is checked out, git refuses to overwrite an uncommitted, untracked or ignored file.
    """
    if is_being_rebased(workspace.git_directory, plan.base):
        raise Refusal(f"a rebase of {plan.base} is in progress; finish or abort it first")
    base_git = _find_base_checkout(git, workspace, plan.base)
    if git.find_branch_tip(plan.base) != plan.base_commit:
        return False
    try:
        if base_git:
            base_git = base_git.with_settings(f"branch.{plan.base}.mergeOptions=")
            base_git.run("merge", *_MERGE_OPTIONS, "--ff-only", candidate_commit)
        else:
            reason = f"oko merge {workspace.name}"
            git.run("update-ref", "-m", reason, f"refs/heads/{plan.base}", candidate_commit, plan.base_commit)
    except GitError as error:
        if git.find_branch_tip(plan.base) == plan.base_commit:
            raise Refusal(f"{plan.base} was not fast-forwarded, and is as it was: {error}") from error
    tip_commit = git.find_branch_tip(plan.base)
    return tip_commit is not None and git.is_ancestor(candidate_commit, tip_commit)


def _find_base_checkout(git: Git, workspace: Workspace, base: str) -> Git | None:
    if git.read_current_branch() == base:
        return git
    for checkout in list_checkouts(git):
        if checkout.branch == base and find_admin_directory(checkout.path, workspace.git_directory):
            is_agent_checkout = os.path.basename(os.path.dirname(checkout.path)) == WORKTREES_DIRECTORY
            return (git.without_hooks() if is_agent_checkout else git).in_directory(checkout.path)
    return None


def move_branch(git: Git, workspace: Workspace, original_commit: str, candidate_commit: str) -> str | None:
    """Points the branch at what was merged, unless it has gained a commit, and checks it out again.

    Returns the ref of any work that was done on the detached HEAD. Safe to repeat.
    """
    assert workspace.worktree
    if git.read_current_branch() is not None:
        return None
    ref, tip_commit = (
        f"refs/heads/{workspace.worktree.branch}",
        git.find_branch_tip(workspace.worktree.branch),
    )
    if tip_commit == original_commit != candidate_commit:
        save_commit(git, workspace, original_commit)  # attribution reads the commits that the agent made
        git.run("update-ref", ref, tip_commit := candidate_commit, original_commit)
    if git.find_commit("HEAD") != tip_commit:
        return restore_branch(git, workspace, [candidate_commit], is_recovery=True)
    git.run("symbolic-ref", "HEAD", ref)
    return None

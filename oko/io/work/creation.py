"""Creates a worktree, and copies into it the ignored files that `.worktreeinclude` names."""

import os
import shutil

from attrs import evolve

from oko.core.errors import Refusal
from oko.core.work.workspace import BRANCH_PREFIX, WORKTREES_DIRECTORY, Workspace
from oko.io.work.git import Git, GitError, join_with_nul
from oko.io.work.submodules import update_submodules

LOCK_REASON = "in use by Oko; `oko rm` removes it"
_INCLUDE_FILE_NAME = ".worktreeinclude"


def get_worktree_path(repository: str, name: str) -> str:
    return os.path.join(repository, WORKTREES_DIRECTORY, name)


def resolve_start(git: Git, base_ref: str | None) -> tuple[str | None, str]:
    """Returns the branch to merge into, and the commit to start from.

    A `base_ref` that is not a local branch sets only the commit.
    """
    if base_ref and (tip_commit := git.find_branch_tip(branch := base_ref.removeprefix("refs/heads/"))):
        return branch, tip_commit
    if commit := git.find_commit(base_ref or "HEAD"):
        return git.read_current_branch(), commit
    if base_ref:
        raise Refusal(f"--base takes a branch, tag or commit of {git.directory}; got {base_ref!r:.80}")
    raise Refusal(f"{git.directory} has no commit for a worktree to start from; commit first, or pass --here")


def list_used_names(git: Git, repository: str) -> set[str]:
    """The names, in lowercase, for which a branch or a directory exists."""
    prefix = f"refs/heads/{BRANCH_PREFIX}"
    refs = git.run("for-each-ref", "--format=%(refname)", prefix).split()
    directory = os.path.join(repository, WORKTREES_DIRECTORY)
    names = os.listdir(directory) if os.path.isdir(directory) else []
    return {name.casefold() for name in (*names, *(ref.removeprefix(prefix).split("/")[0] for ref in refs))}


def ensure_worktrees_directory(repository: str) -> str:
    directory = os.path.join(repository, WORKTREES_DIRECTORY)
    if os.path.islink(directory):  # it may be committed, and lead anywhere
        raise Refusal(f"{directory} is a symbolic link, and Oko keeps worktrees only in a real directory")
    os.makedirs(directory, exist_ok=True)
    if not os.path.lexists(ignore_path := os.path.join(directory, ".gitignore")):
        with open(ignore_path, "w", encoding="utf-8") as file:
            file.write("*\n")
    return directory


def add_worktree(git: Git, workspace: Workspace, *, reuses_branch: bool) -> None:
    """The lock prevents `git worktree prune` and `remove`."""
    assert workspace.worktree
    branch, path = workspace.worktree.branch, workspace.path
    ensure_worktrees_directory(workspace.repository)
    if reuses_branch and git.find_branch_tip(branch):  # its directory is deleted, but registered and locked
        checkout_args = ["--force", "--force", path, branch]
    else:
        checkout_args = ["--no-track", "-b", branch, path, workspace.worktree.start_commit]
    options = "--quiet", "--lock", "--reason", LOCK_REASON
    git.with_settings("checkout.workers=0").run("worktree", "add", *options, *checkout_args)  # one per core
    update_submodules(git.in_directory(path), workspace.repository)


def adopt_worktree(git: Git, workspace: Workspace) -> Workspace:
    """For a worktree that has no record. Its branch started where it diverges from the caller's commit."""
    assert workspace.worktree
    if (tip_commit := git.find_branch_tip(workspace.worktree.branch)) is None:
        raise Refusal(
            f"{workspace.path} is a worktree without the branch {workspace.worktree.branch}; name another"
        )
    base = None if workspace.worktree.base == workspace.worktree.branch else workspace.worktree.base
    base_commit = git.in_directory(git.directory if base else workspace.repository).run("rev-parse", "HEAD")
    start_commit = git.run("merge-base", base_commit, tip_commit)
    return evolve(workspace, worktree=evolve(workspace.worktree, base=base, start_commit=start_commit))


def copy_included_files(git: Git, workspace: Workspace) -> bool:
    """Returns whether any file matches. Overwrites nothing, and follows no symbolic link."""
    paths = _list_included_files(git.in_directory(workspace.repository))
    for path in paths:
        source_path, target_path = (
            os.path.join(root, path) for root in (workspace.repository, workspace.path)
        )
        parent = os.path.dirname(target_path)
        if not os.path.lexists(target_path) and os.path.realpath(parent) == parent:
            os.makedirs(parent, exist_ok=True)
            shutil.copy2(source_path, target_path, follow_symlinks=False)
    return bool(paths)


def _list_included_files(git: Git) -> list[str]:
    """The untracked files that match `.worktreeinclude` and are ignored."""
    if not os.path.isfile(os.path.join(git.directory, _INCLUDE_FILE_NAME)):
        return []
    options = "--others", "--ignored", f"--exclude-from={_INCLUDE_FILE_NAME}"
    paths = git.list_paths("ls-files", "-z", *options, "--", f":(exclude,literal){WORKTREES_DIRECTORY}")
    stdin_text = join_with_nul(f"./{path}" for path in paths if not path.endswith("/"))  # `:` would be magic
    try:
        output = git.run("check-ignore", "-z", "--stdin", stdin_text=stdin_text) if stdin_text else ""
    except GitError as error:
        if error.exit_status != 1:  # none is ignored
            raise
        return []
    return [path.removeprefix("./") for path in output.split("\0")[:-1]]

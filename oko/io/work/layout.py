"""A repository's checkouts, and which of them is the main one."""

import glob
import os
from contextlib import suppress

from attrs import frozen

from oko.core.errors import Refusal
from oko.core.work.workspace import Workspace
from oko.io.system.paths import resolve_path
from oko.io.work.git import Git


@frozen
class Location:
    repository: str  # the main checkout's root
    git_directory: str  # the common directory
    checkout: str  # the root of the checkout that contains the directory
    prefix: str  # the directory, relative to `checkout`


@frozen
class Checkout:
    path: str
    head_commit: str | None
    branch: str | None
    lock_reason: str | None  # None unless it is locked
    is_bare: bool


def locate_directory(git: Git) -> Location:
    """Unlike for a rule's scope, a submodule is a repository of its own."""
    options = "--show-toplevel", "--git-dir", "--git-common-dir", "--show-prefix"
    lines = git.run("rev-parse", "--path-format=absolute", *options).split("\n")
    if len(lines) != len(options):
        raise Refusal(f"the path {git.directory!r} has a line break, which git's output cannot represent")
    checkout, own_directory, common_directory, prefix = lines
    if own_directory == common_directory:
        return Location(checkout, common_directory, checkout, prefix)
    return Location(
        _find_main_checkout(git, common_directory) or checkout, common_directory, checkout, prefix
    )


def _find_main_checkout(git: Git, common_directory: str) -> str | None:
    """For a bare repository, the checkout of its default branch."""
    if path := git.query("config", "--file", os.path.join(common_directory, "config"), "core.worktree"):
        return resolve_path(os.path.join(common_directory, path))  # as in a submodule
    first_checkout, *other_checkouts = list_checkouts(git)
    if not first_checkout.is_bare and first_checkout.path != common_directory:
        return first_checkout.path
    branch = git.in_directory(common_directory).read_current_branch()
    return next((checkout.path for checkout in other_checkouts if checkout.branch == branch), None)


def list_checkouts(git: Git) -> list[Checkout]:
    """The main one is first. For a submodule, git reports its git directory as that one's path."""
    checkouts = []
    for block in git.run("worktree", "list", "--porcelain").strip("\n").split("\n\n"):
        fields = {key: value for key, _, value in (line.partition(" ") for line in block.split("\n"))}
        branch = fields.get("branch", "").removeprefix("refs/heads/") or None
        head_commit = fields["HEAD"] if fields.get("HEAD", "").strip("0") else None  # zeros if it is unborn
        checkouts.append(
            Checkout(fields.get("worktree", ""), head_commit, branch, fields.get("locked"), "bare" in fields)
        )
    return checkouts


def is_being_rebased(git_directory: str, branch: str) -> bool:
    """Such a branch is checked out nowhere, yet its rebase would fail if it moved."""
    for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
        for name in glob.glob(pattern, root_dir=git_directory):
            with suppress(OSError), open(os.path.join(git_directory, name), "rb") as file:
                if os.fsdecode(file.read()).strip() == f"refs/heads/{branch}":
                    return True
    return False


def _read_link(link_path: str) -> str:
    """For a `.git` file, and for the `gitdir` file that refers back to it."""
    with open(link_path, "rb") as file:
        target_path = os.fsdecode(file.read(4096)).strip().removeprefix("gitdir: ")
    return os.path.realpath(os.path.join(os.path.dirname(link_path), target_path))


def find_admin_directory(path: str, git_directory: str) -> str | None:
    """Returns the git directory of the linked worktree at `path`, if the two refer to each other."""
    marker_path = os.path.join(path, ".git")
    with suppress(OSError, ValueError):
        if not os.path.islink(path) and os.path.isfile(marker_path):
            admin_directory = _read_link(marker_path)
            is_registered = os.path.dirname(admin_directory) == os.path.join(git_directory, "worktrees")
            if is_registered and _read_link(f"{admin_directory}/gitdir") == os.path.realpath(marker_path):
                return admin_directory
    return None


def find_submodule_store(workspace: Workspace) -> str | None:
    """Returns the directory with the repositories of a worktree's submodules. The worktree may be deleted."""
    for name in glob.glob("worktrees/*/modules", root_dir=workspace.git_directory):
        directory = os.path.join(workspace.git_directory, name)
        with suppress(OSError, ValueError):
            if _read_link(f"{os.path.dirname(directory)}/gitdir") == os.path.join(workspace.path, ".git"):
                return directory
    return None


def require_intact_worktree(workspace: Workspace) -> None:
    """Without its `.git` file, git would act on the main checkout around it, or on an agent's forgery."""
    if not os.path.isdir(workspace.path):
        raise Refusal(f"the directory {workspace.path} no longer exists")
    if workspace.worktree and not find_admin_directory(workspace.path, workspace.git_directory):
        raise Refusal(
            f"{workspace.path} is no longer a worktree of {workspace.repository}, so Oko leaves it as it "
            "is; `git worktree repair` may restore its .git file"
        )

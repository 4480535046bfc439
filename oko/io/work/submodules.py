"""A worktree's submodules, which have repositories of their own that git deletes with the worktree."""

import os
from collections.abc import Iterator

from oko.core.errors import Refusal
from oko.core.work.workspace import Workspace
from oko.io.work.git import Git
from oko.io.work.snapshots import format_saved_ref

_LOCAL_TRANSPORT_SETTING = "protocol.file.allow=always"


def _list_declared_submodules(git: Git) -> dict[str, str]:
    """Maps each name to its path."""
    if not os.path.isfile(os.path.join(git.directory, ".gitmodules")):
        return {}
    output = git.query("config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    pairs = (entry.partition("\n") for entry in (output or "").split("\0")[:-1])
    return {key.removeprefix("submodule.").removesuffix(".path"): path for key, _, path in pairs}


def _is_checkout(root_path: str, path: str) -> bool:
    """An agent can edit `.gitmodules`, so `path` may lead out of `root_path`."""
    directory = os.path.realpath(os.path.join(root_path, path))
    return directory.startswith(root_path + os.sep) and os.path.lexists(os.path.join(directory, ".git"))


def iter_submodule_paths(git: Git) -> Iterator[str]:
    """Those that are checked out, recursively."""
    for path in _list_declared_submodules(git).values():
        if _is_checkout(git.directory, path):
            yield path
            nested_paths = iter_submodule_paths(git.in_directory(os.path.join(git.directory, path)))
            yield from (os.path.join(path, nested_path) for nested_path in nested_paths)


def update_submodules(git: Git, main_checkout: str) -> None:
    """Checks out the submodules that `main_checkout` has, from there and not from the network."""
    for name, path in _list_declared_submodules(git).items():
        if _is_checkout(main_checkout, path):
            source_path = os.path.join(main_checkout, path)
            settings = f"submodule.{name}.url={source_path}", f"submodule.{name}.active=true"
            git.with_settings(_LOCAL_TRANSPORT_SETTING, *settings).run(
                "submodule", "update", "--quiet", "--checkout", "--", path
            )
            if _is_checkout(git.directory, path):
                update_submodules(git.in_directory(os.path.join(git.directory, path)), source_path)


def save_submodule_commits(git: Git, workspace: Workspace) -> None:
    """Copies the commits that only the worktree's submodules have into those of the main checkout."""
    for path in iter_submodule_paths(git):
        submodule_git = git.in_directory(os.path.join(workspace.path, path))
        revision_arguments = "--all", "--reflog", "--not", "--remotes", "--tags"
        if not (commits := submodule_git.run("rev-list", *revision_arguments).split()):
            continue
        if not _is_checkout(workspace.repository, path):
            raise Refusal(
                f"the submodule {path} has commits that exist only in {workspace.path}; push them, or check "
                f"that submodule out in {workspace.repository}"
            )
        main_git = git.in_directory(os.path.join(workspace.repository, path))
        if tip_commits := submodule_git.run("merge-base", "--independent", *commits).split():
            main_git.with_settings(_LOCAL_TRANSPORT_SETTING, "protocol.version=2").run(
                *("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", submodule_git.directory),
                *(f"{tip_commit}:{format_saved_ref(workspace, tip_commit)}" for tip_commit in tip_commits),
            )

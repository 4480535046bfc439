"""Maps a directory to its repository. Hooks call this, so it reads git's files directly.

It runs git only for a checkout that was replaced, or moved to another file system.
"""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
lazy import subprocess

from oko.core.entries import escape_surrogates
from oko.core.errors import Refusal
from oko.core.ledger.repository import Repository, normalize_remote
from oko.io.system.paths import resolve_path
from oko.io.system.timeouts import Timeouts

_REPOSITORY_MARKERS = (".git", ".jj", ".hg", ".svn")
_COMMIT_ID = re.compile(r"[0-9a-f]{40,64}")
_REMOTE_URL = re.compile(r'^\s*\[remote "([^"]*)"\][^[]*?^\s*url\s*=\s*"?([^\s"]+)', re.MULTILINE)


def find_repository_root(directory: str) -> str | None:
    """The main working tree's root, also from a linked worktree or submodule. `directory` need not exist."""
    root_path = resolve_path(directory)
    while not any(os.path.lexists(os.path.join(root_path, marker)) for marker in _REPOSITORY_MARKERS):
        if root_path == (root_path := os.path.dirname(root_path)):
            return None
    try:
        git_directory = _read_path_file(os.path.join(root_path, ".git"), "gitdir: ")
        common_directory = _find_common_directory(git_directory)
    except OSError, ValueError:
        return root_path  # `.git` is not a file
    parent, name = os.path.split(common_directory)
    return parent if name == ".git" else common_directory


def read_branch(directory: str) -> str | None:
    """The branch that is checked out in the working tree of `directory`. None for a detached HEAD."""
    if not os.path.isdir(directory):  # a deleted worktree's parent has another branch
        return None
    if (checkout := find_checkout_root(directory)) is None:
        return None
    git_path, _ = find_git_directories(checkout)
    _, separator, branch = _read_git_file(git_path, "HEAD").strip().partition("ref: refs/heads/")
    return branch if separator and branch != ".invalid" else None  # a reftable repository has that stub


def find_checkout_root(directory: str) -> str | None:
    """The nearest working tree's root, which may be a linked worktree's or a submodule's."""
    while not os.path.lexists(os.path.join(directory, ".git")):
        if directory == (directory := os.path.dirname(directory)):
            return None
    return directory


def find_git_directories(checkout: str) -> tuple[str, str]:
    """Returns the checkout's own git directory, and the common one."""
    own_directory = os.path.join(checkout, ".git")
    with suppress(OSError, ValueError):  # `.git` is a file only in a linked worktree or a submodule
        own_directory = _read_path_file(own_directory, "gitdir: ")
    with suppress(OSError, ValueError):
        return own_directory, _read_path_file(os.path.join(own_directory, "commondir"))
    return own_directory, own_directory


def _find_common_directory(git_directory: str) -> str:
    """A submodule counts as its superproject, since unrelated projects may include the same one."""
    with suppress(OSError):
        git_directory = _read_path_file(os.path.join(git_directory, "commondir"))
    ancestor = git_directory
    while ancestor != (ancestor := os.path.dirname(ancestor)):
        parent, name = os.path.split(ancestor)
        if name == "modules" and os.path.isfile(os.path.join(parent, "HEAD")):
            return _find_common_directory(parent)
    return git_directory


def _read_path_file(file: str, prefix: str = "") -> str:
    with open(file, "rb") as stream:
        target_path = os.fsdecode(stream.readline(4096)).strip().removeprefix(prefix)
    return resolve_path(os.path.join(os.path.dirname(file), target_path))


def require_repository_root(directory: str) -> str:
    if root_path := find_repository_root(directory):
        return root_path
    raise Refusal(f"--here means this git repository, and {directory} is in none")


def identify_repository(directory: str) -> Repository:
    """A directory outside any repository is identified by its own path."""
    if (root_path := find_repository_root(directory)) is None:
        return Repository(escape_surrogates(resolve_path(directory)))
    git_directory = _get_git_directory(root_path)
    remotes = _read_remotes(git_directory)
    markers = (os.path.join(root_path, marker) for marker in _REPOSITORY_MARKERS)
    return Repository(
        escape_surrogates(root_path),
        remote=remotes.get("origin") or next(iter(remotes.values()), None),
        remotes=tuple(remotes.values()),
        inode=_read_inode(next(filter(os.path.isdir, markers), root_path)),
        initialized=_read_init_time(git_directory),
        commit=_read_head_commit(git_directory),
    )


def select_matching_repositories(
    directory: str, stored_repositories: Iterable[Repository]
) -> set[Repository]:
    """The repositories in `stored_repositories` whose rules apply in `directory`."""
    current_repository, repositories = identify_repository(directory), set(stored_repositories)
    matching_repositories = {
        other_repository for other_repository in repositories if other_repository.is_same(current_repository)
    }
    candidates = [
        other_repository
        for other_repository in repositories - matching_repositories
        if _may_be_predecessor(other_repository, current_repository)
    ]
    commits = _find_commits(
        current_repository.path,
        {other_repository.commit for other_repository in candidates if other_repository.commit},
    )
    # One commit identifies a checkout for all of its rules: others may have been rebased away.
    checkouts = {
        (other_repository.path, other_repository.initialized)
        for other_repository in candidates
        if other_repository.commit in commits
    }
    return matching_repositories | {
        other_repository
        for other_repository in candidates
        if (other_repository.path, other_repository.initialized) in checkouts
    }


def _may_be_predecessor(stored_repository: Repository, current_repository: Repository) -> bool:
    """Whether both have the same path, or `current_repository` is a copy whose original was removed."""
    if stored_repository.machine is not None:
        return False
    return stored_repository.path == current_repository.path or (
        stored_repository.initialized is not None
        and stored_repository.initialized == current_repository.initialized
        and stored_repository.initialized != _read_init_time(_get_git_directory(stored_repository.path))
    )


def _find_commits(root_path: str, commits: Collection[str]) -> set[str]:
    """The subset of `commits` in the repository at `root_path`. A partial clone fetches nothing."""
    if not commits:
        return set()
    args = [f"--git-dir={_get_git_directory(root_path)}", "cat-file", "--batch-check"]
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        output = run_git(args, env, Timeouts.git_lookup, stdin_text="\n".join(commits) + "\n").stdout
    except OSError, subprocess.TimeoutExpired:
        return set()
    return {commit for commit in commits if f"{commit} commit ".encode() in output}


def run_git(
    args: list[str],
    env: Mapping[str, str],
    timeout_seconds: float,
    *,
    cwd: str | None = None,
    stdin_text: str = "",
    pass_fds: Collection[int] = (),
    start_new_session: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    """Raises OSError or TimeoutExpired. The caller checks the exit status."""
    return subprocess.run(
        ["git", *args],
        input=stdin_text.encode(errors="surrogateescape"),
        capture_output=True,
        cwd=cwd,
        env=env,
        timeout=timeout_seconds,
        pass_fds=pass_fds,
        start_new_session=start_new_session,
    )


def is_outside_repositories(directory: str) -> bool:
    """False for a directory that is deleted or unreadable, which may have been a worktree."""
    return os.access(directory, os.X_OK) and find_repository_root(directory) is None


def _get_git_directory(root_path: str) -> str:
    return os.path.join(root_path, ".git") if os.path.isdir(os.path.join(root_path, ".git")) else root_path


def _read_git_file(git_directory: str, name: str) -> str:
    try:
        with open(os.path.join(git_directory, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError, ValueError:
        return ""


def _read_remotes(git_directory: str) -> dict[str, str]:
    """Remotes by name, excluding local paths."""
    urls = _REMOTE_URL.findall(_read_git_file(git_directory, "config"))
    return {name: remote for name, url in urls if (remote := normalize_remote(url))}


def _read_head_commit(git_directory: str) -> str | None:
    head = _read_git_file(git_directory, "HEAD").strip()
    if head.startswith("ref: refs/"):
        ref = head.removeprefix("ref: ")
        if not (head := _read_git_file(git_directory, ref).strip()):
            preceding_text, separator, _ = _read_git_file(git_directory, "packed-refs").partition(f" {ref}\n")
            head = preceding_text.rpartition("\n")[2] if separator else ""
    return head if _COMMIT_ID.fullmatch(head) else None


def _read_init_time(git_directory: str) -> str | None:
    """`git init` and `git clone` write `description`, and no git command changes it."""
    try:
        return str(os.stat(os.path.join(git_directory, "description")).st_mtime_ns)
    except OSError, ValueError:
        return None


def _read_inode(path: str) -> str | None:
    """None if the platform or the file system has no birth time."""
    try:
        if sys.platform == "darwin":
            status = os.stat(path)
            inode, birth_time = status.st_ino, status.st_birthtime
        else:
            extended_stat = os.statx(path, os.STATX_INO | os.STATX_BTIME)
            inode, birth_time = extended_stat.stx_ino, extended_stat.stx_btime
    except OSError, AttributeError:
        return None
    return f"{inode}@{birth_time}" if birth_time else None


def build_repository_filter(repository: str | None) -> Callable[[str | None], bool]:
    @cache
    def contains_directory(directory: str | None) -> bool:
        return bool(repository and directory and find_repository_root(directory) == repository)

    return contains_directory

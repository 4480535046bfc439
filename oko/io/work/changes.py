"""What a checkout has changed: since its last commit, and since its base."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from attrs import frozen

from oko.core.entries import escape_surrogates
from oko.core.errors import Refusal
from oko.core.work.diff import ChangedFile
from oko.core.work.workspace import Workspace
from oko.io.work.git import Git, format_paths, join_with_nul

# The user's settings must not change the format, or run a program on an agent's files.
DIFF_OPTIONS = "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "--submodule=short", "-M"
_UNTRACKED_CODE, _IGNORED_CODE = "??", "!!"
_CONFLICT_CODES = frozenset({"DD", "AU", "UD", "UA", "DU", "AA", "UU"})


@frozen
class StatusEntry:
    code: str  # as in `git status --short`
    path: str  # ends in a slash for an ignored directory or a nested repository

    @property
    def is_untracked(self) -> bool:
        return self.code == _UNTRACKED_CODE

    @property
    def is_ignored(self) -> bool:
        return self.code == _IGNORED_CODE

    @property
    def is_conflict(self) -> bool:
        return self.code in _CONFLICT_CODES

    @property
    def is_unstaged(self) -> bool:
        return self.code[1] in "MTD" and not self.is_conflict


def read_status(git: Git, *, include_ignored: bool = False) -> list[StatusEntry]:
    options = ["--untracked-files=all", "--ignore-submodules=none", "--no-renames"]
    options += ["--ignored=matching"] * include_ignored
    return [
        StatusEntry(line[:2], line[3:]) for line in git.list_paths("status", "--porcelain", "-z", *options)
    ]


def list_flagged_files(git: Git) -> list[str]:
    """The existing files with `--assume-unchanged` or `--skip-worktree`, which `git status` never lists."""
    paths = (line[2:] for line in git.list_paths("ls-files", "-z", "-v") if line[0] in "Ssh")
    return [path for path in paths if os.path.lexists(os.path.join(git.directory, path))]


def list_hidden_changes(git: Git) -> list[str]:
    """The flagged files that differ from the index."""
    if not (paths := list_flagged_files(git)):
        return []
    with copy_index(git) as variables:
        for option in ("--no-assume-unchanged", "--no-skip-worktree"):
            git.run(
                "update-index", option, "-z", "--stdin", stdin_text=join_with_nul(paths), variables=variables
            )
        changed_paths = git.run("diff", *DIFF_OPTIONS, "--name-only", "-z", variables=variables).split("\0")
    return sorted(set(paths).intersection(changed_paths))


def require_committed(git: Git, workspace: Workspace) -> str:
    """Returns HEAD's commit, if the checkout equals it, and a worktree is on its own branch."""
    if entries := read_status(git):
        raise Refusal(
            f"{workspace.name} has uncommitted changes: {format_paths([entry.path for entry in entries])}; "
            "commit, delete or ignore them first"
        )
    if workspace.worktree and (branch := git.read_current_branch()) != workspace.worktree.branch:
        raise Refusal(
            f"{workspace.path} is on {f'the branch {branch}' if branch else 'a detached HEAD'}; finish any "
            f"rebase there, and put the work on {workspace.worktree.branch}"
        )
    if (commit := git.find_commit("HEAD")) is None:
        raise Refusal(f"{workspace.path} has no commit")
    return commit


def find_base(git: Git, workspace: Workspace) -> tuple[str, str]:
    """Returns the branch that a worktree merges into, and its tip."""
    assert workspace.worktree
    branch = workspace.worktree.base or git.in_directory(workspace.repository).read_current_branch()
    if branch is None:
        raise Refusal(f"{workspace.name} has no base branch; check one out in {workspace.repository}")
    if (tip_commit := git.find_branch_tip(branch)) is None:
        raise Refusal(f"the base branch of {workspace.name}, {branch}, no longer exists")
    return branch, tip_commit


def find_fork_commit(git: Git, start_commit: str, base_commit: str, commit: str) -> str:
    """Returns the commit after which `commit` has only the agent's own work.

    That is `start_commit` if the base lacks it: after an amend or a squash, or with `--base TAG`.
    """
    merge_base = git.query("merge-base", base_commit, commit)
    if merge_base is None:
        return start_commit
    is_start_newer = not git.is_ancestor(start_commit, merge_base) and git.is_ancestor(start_commit, commit)
    return start_commit if is_start_newer else merge_base


@contextmanager
def copy_index(git: Git) -> Iterator[dict[str, str]]:
    """Yields the variables with which git uses a temporary copy of the checkout's index."""
    with tempfile.TemporaryDirectory(prefix="oko-index-") as directory:
        index_path = os.path.join(directory, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(git.get_git_path("index"), index_path)  # its mtime marks the racily clean entries
        yield {"GIT_INDEX_FILE": index_path}


def read_diff(git: Git, since_commit: str, *, include_patch: bool) -> tuple[list[ChangedFile], str]:
    """Compares the working tree, with its untracked files, to `since_commit`."""
    untracked_paths = git.list_paths("ls-files", "-z", "--others", "--exclude-standard")
    with copy_index(git) as variables:
        if file_paths := [path for path in untracked_paths if not path.endswith("/")]:
            add_options = "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul"
            literal_variables = variables | {"GIT_LITERAL_PATHSPECS": "1"}
            git.run("add", *add_options, stdin_text=join_with_nul(file_paths), variables=literal_variables)
        return _run_diff(git, [since_commit], variables, include_patch=include_patch)


def compute_patch_digest(patch: str) -> str:
    return hashlib.sha256(patch.encode(errors="surrogateescape")).hexdigest()


def require_patch_digest(git: Git, since_commit: str, commit: str, expected_digest: str) -> None:
    """Refuses unless `commit` has exactly the changes of the patch that `expected_digest` identifies."""
    _, patch = _run_diff(git, [since_commit, commit], {}, include_patch=True)
    if compute_patch_digest(patch) != expected_digest:
        raise Refusal("its diff has changed since it was shown; read it again first")


def _run_diff(
    git: Git, commits: list[str], variables: dict[str, str], *, include_patch: bool
) -> tuple[list[ChangedFile], str]:
    options = ["--numstat", "-z", *["--patch", "--src-prefix=a/", "--dst-prefix=b/"] * include_patch]
    output = git.run("diff", *DIFF_OPTIONS, *options, *commits, "--", variables=variables)
    statistics, _, patch = output.partition("\0\0")
    files, fields = [], filter(None, statistics.split("\0"))
    for field in fields:
        added_count, removed_count, path = field.split("\t", 2)
        if not path:  # a rename has two more fields
            _, path = next(fields), next(fields)
        line_counts = (None, None) if added_count == "-" else (int(added_count), int(removed_count))
        files.append(ChangedFile(escape_surrogates(path), *line_counts))
    return files, patch and f"{patch}\n"

"""Finds overlapping edits. It writes nothing to a repository, and runs none of its filters or drivers."""

import os
import tempfile
from collections.abc import Collection, Mapping, Set
from enum import Enum, auto
from typing import NamedTuple

from oko.core.work.status import list_directories
from oko.io.work.git import Git, GitError, format_paths, join_with_nul

_REGULAR_FILE_MODES = ("100644", "100755")
_ABSENT_MODE = "000000"
_LITERAL_PATHS = frozendict({"GIT_LITERAL_PATHSPECS": "1"})


class _MergeDriver(Enum):
    TEXT = auto()
    UNION = auto()
    BINARY = auto()
    OURS = auto()  # the command `true`, which keeps one side
    COMMAND = auto()


class _Change(NamedTuple):
    old_blob: str | None  # None for an added file
    mode: str
    blob: str
    new_path: str


def find_conflicts(git: Git, commits: tuple[str, str], paths: Collection[str]) -> list[str]:
    """Returns those of `paths` on which a merge of `commits` would conflict.

    It merges each file alone, because `git merge-tree --write-tree` needs git 2.38, and runs drivers.
    Raises GitError if the result depends on a merge driver's command.
    """
    if (merge_base := git.query("merge-base", *commits)) is None:
        return sorted(paths)
    ours, theirs = (_read_changes(git, merge_base, commit) for commit in commits)
    our_files, their_files = (
        {change.new_path for change in changes.values() if change.mode != _ABSENT_MODE}
        for changes in (ours, theirs)
    )
    collisions = our_files & list_directories(their_files) | their_files & list_directories(our_files)
    change_pairs = _pair_changes(ours, theirs, set(paths) - collisions)
    drivers = _read_merge_drivers(git, change_pairs.keys())
    results = {path: _has_conflict(git, path, *pair, drivers[path]) for path, pair in change_pairs.items()}
    conflicts = collisions | {path for path, result in results.items() if result}
    if not conflicts and (untested_paths := sorted(path for path in results if results[path] is None)):
        raise GitError(
            f"both changed {format_paths(untested_paths)}, whose merge driver only `oko merge` runs"
        )
    return sorted(conflicts)


def _pair_changes(
    ours: Mapping[str, _Change], theirs: Mapping[str, _Change], paths: Set[str]
) -> dict[str, tuple[_Change, _Change]]:
    """Two different files that end at one path merge like two additions of that path."""
    our_additions, their_additions = (
        {
            change.new_path: change._replace(old_blob=None)
            for path, change in changes.items()
            if path != change.new_path or not change.old_blob
        }
        for changes in (ours, theirs)
    )
    pairs = {path: (ours[path], theirs[path]) for path in ours.keys() & theirs.keys() & paths}
    renamed_paths = {first.new_path for first, second in pairs.values() if first.new_path == second.new_path}
    return pairs | {
        path: (our_additions[path], their_additions[path])
        for path in our_additions.keys() & their_additions.keys() & paths - renamed_paths
    }


def _read_merge_drivers(git: Git, paths: Collection[str]) -> dict[str, _MergeDriver]:
    """As in git, a configured driver overrides a built-in one, and an undefined name means `text`."""
    if not paths:
        return {}
    entries = git.query("config", "-z", "--get-regexp", r"^merge\.(default|.+\.driver)$") or ""
    settings = dict(entry.partition("\n")[::2] for entry in entries.split("\0"))

    def select_driver(value: str) -> _MergeDriver:
        if value in ("set", "unset"):
            return _MergeDriver.TEXT if value == "set" else _MergeDriver.BINARY
        name = settings.get("merge.default", "") if value == "unspecified" else value
        if (command := settings.get(f"merge.{name}.driver")) is not None:
            return _MergeDriver.OURS if command.strip() == "true" else _MergeDriver.COMMAND
        return {"binary": _MergeDriver.BINARY, "union": _MergeDriver.UNION}.get(name, _MergeDriver.TEXT)

    fields = git.run("check-attr", "-z", "--stdin", "merge", stdin_text=join_with_nul(paths)).split("\0")
    return dict(zip(fields[::3], map(select_driver, fields[2::3]), strict=False))


def _read_changes(git: Git, old_commit: str, new_commit: str) -> dict[str, _Change]:
    """By the path in `old_commit`, or an added file's own."""
    fields = iter(git.list_paths("diff-tree", "-r", "-z", "--find-renames", old_commit, new_commit, "--"))
    changes = {}
    for header in fields:
        _, mode, old_blob, blob, status = header.split()
        path = next(fields)
        new_path = next(fields) if status.startswith("R") else path
        changes[path] = _Change(None if status == "A" else old_blob, mode, blob, new_path)
    return changes


def _has_conflict(git: Git, path: str, ours: _Change, theirs: _Change, driver: _MergeDriver) -> bool | None:
    """None if only the driver's command could tell. An agent may have configured it, so it is not run."""
    if ours == theirs:
        return False
    if _ABSENT_MODE in (ours.mode, theirs.mode) or len({path, ours.new_path, theirs.new_path}) == 3:
        return True
    if ours.blob == theirs.blob or ours.old_blob in (ours.blob, theirs.blob):
        return False
    if not (ours.mode in _REGULAR_FILE_MODES and theirs.mode in _REGULAR_FILE_MODES):
        return True
    match driver:
        case _MergeDriver.TEXT | _MergeDriver.UNION:
            return _has_text_conflict(git, path, ours, theirs, is_union=driver is _MergeDriver.UNION)
        case _MergeDriver.COMMAND:
            return None
    return driver is _MergeDriver.BINARY


def _has_text_conflict(git: Git, path: str, ours: _Change, theirs: _Change, *, is_union: bool) -> bool:
    versions = {"ours": ours.blob, "base": ours.old_blob, "theirs": theirs.blob}
    stdin_text = "".join(f"{blob}\n" for blob in versions.values() if blob)
    output = os.fsencode(git.run("cat-file", "--batch", stdin_text=stdin_text))
    with tempfile.TemporaryDirectory(prefix="oko-merge-") as directory:
        file_paths = [os.path.join(directory, name) for name in versions]
        for file_path, blob in zip(file_paths, versions.values(), strict=True):
            with open(file_path, "wb") as file:
                if blob is None:  # the base of two added files is empty
                    continue
                header, _, output = output.partition(b"\n")
                if not (size_text := header.rpartition(b" ")[2]).isdigit():
                    raise GitError(f"a version of {path!r} is missing from {git.directory}")
                file.write(output[: int(size_text)])
            output = output[int(size_text) + 1 :]
        try:
            git.run("merge-file", "--quiet", *["--union"] * is_union, *file_paths)
        except GitError as error:  # the status is the number of conflicts, or 255 for a binary file
            if error.exit_status is None:
                raise
            return True
    return False


def select_uncommitted_edits(git: Git, edits: Mapping[str, Mapping[str, float]]) -> dict[str, list[str]]:
    """`edits` has each agent's last edit time, by relative path. Returns the agents with no commit since.

    Omits a file that is ignored, or equal to its version in HEAD.
    """
    git = git.with_settings("protocol.allow=never")  # a partial clone must not fetch
    try:
        stdin_text = join_with_nul(f"./{path}" for path in edits)  # the prefix disables pathspec magic
        ignored_paths = git.run("check-ignore", "-z", "--stdin", stdin_text=stdin_text).split("\0")
    except GitError as error:
        if error.exit_status != 1:
            raise
        ignored_paths = []
    if not (paths := [path for path in edits if f"./{path}" not in ignored_paths]):
        return {}
    head_commit, head_blobs = git.find_commit("HEAD"), {}
    if head_commit:
        lines = git.run("ls-tree", "-z", head_commit, "--", *paths, variables=_LITERAL_PATHS).split("\0")
        head_blobs = {path: entry.split()[2] for entry, path in (line.split("\t", 1) for line in lines[:-1])}
    existing_paths = [path for path in paths if os.path.isfile(os.path.join(git.directory, path))]
    blob_ids = git.run("hash-object", "--no-filters", "--", *existing_paths).split()
    current_blobs = dict(zip(existing_paths, blob_ids, strict=True))
    agents_by_path = {}
    for path in paths:
        if current_blobs.get(path) != head_blobs.get(path):
            committed_at = _read_commit_time(git, head_commit, path) if head_commit else 0
            # A commit's time is truncated to the second.
            agents_by_path[path] = [key for key, at in edits[path].items() if at >= committed_at + 1]
    return agents_by_path


def _read_commit_time(git: Git, head_commit: str, path: str) -> int:
    line = git.run("rev-list", "-1", "--timestamp", head_commit, "--", path, variables=_LITERAL_PATHS)
    return int(line.split()[0]) if line else 0

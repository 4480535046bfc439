"""The files of a worktree that git does not store: which of them Oko generated, and where the rest go."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from oko.core.errors import Refusal
from oko.core.work.workspace import WORKTREES_DIRECTORY, Workspace
from oko.io.system.files import replace_file
from oko.io.work.changes import read_status
from oko.io.work.creation import ensure_worktrees_directory
from oko.io.work.git import Git

RETENTION_SECONDS = 7 * 86400
_PRESERVED_DIRECTORY = ".kept"  # beside the worktrees, so that a move is a rename
# `find` reads the directory's mtime once, before it deletes anything.
_DELETE_SCRIPT = r'find "$1" -xdev \( -type d -o ! -cnewer "$1" \) -delete >/dev/null 2>&1 &'

type FileSignatures = dict[bytes, tuple[int, int]]  # the size and mtime, by relative path


def scan_files(root_path: str, paths: Iterable[str]) -> FileSignatures:
    """Descends into the directories among `paths`, but follows no symbolic link."""
    prefix_length = len(os.fsencode(root_path)) + 1

    def iter_files(path: bytes) -> Iterator[tuple[bytes, tuple[int, int]]]:
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                yield from iter_files(os.path.join(path, name))
        else:
            with suppress(FileNotFoundError):
                stat = os.lstat(path)
                yield path[prefix_length:], (stat.st_size, stat.st_mtime_ns)

    return dict(*iter_files(os.fsencode(os.path.join(root_path, path.rstrip("/")))) for path in paths)


def record_generated_files(git: Git, manifest_path: str) -> None:
    """Call before an agent has run in the worktree."""
    paths = (entry.path for entry in read_status(git, include_ignored=True) if entry.is_ignored)
    replace_file(manifest_path, msgspec.msgpack.encode(scan_files(git.directory, paths)), is_durable=False)


def read_generated_files(manifest_path: str) -> FileSignatures:
    """With no readable manifest, every file is kept."""
    with suppress(OSError, msgspec.DecodeError), open(manifest_path, "rb") as file:
        return msgspec.msgpack.decode(file.read(), type=dict[bytes, tuple[int, int]])
    return {}


def allocate_kept_path(workspace: Workspace) -> str:
    """Returns an unused path. What is moved there is deleted after RETENTION_SECONDS."""
    parent = os.path.join(ensure_worktrees_directory(workspace.repository), _PRESERVED_DIRECTORY)
    if os.path.islink(parent):
        raise Refusal(f"{parent} is a symbolic link, and Oko keeps files only in a real directory")
    os.makedirs(parent, exist_ok=True)
    return os.path.join(parent, f"{workspace.name}-{time.time_ns()}")


def preserve_files(
    workspace: Workspace, paths: Iterable[str], generated_files: Mapping[bytes, tuple[int, int]] = {}
) -> str | None:
    """Moves the files under `paths` out of the checkout, except those that are as they were generated.

    Returns the directory that has them for RETENTION_SECONDS, or None if there were none.
    """
    directory = None
    for path in paths:
        files = scan_files(workspace.path, [path])
        changed_paths = [os.fsdecode(name) for name in files if generated_files.get(name) != files[name]]
        if files and len(changed_paths) == len(files):  # a nested repository needs its empty directories
            changed_paths = [path.rstrip("/")]
        for changed_path in changed_paths:
            directory = directory or allocate_kept_path(workspace)
            os.makedirs(os.path.dirname(target_path := os.path.join(directory, changed_path)), exist_ok=True)
            os.rename(os.path.join(workspace.path, changed_path), target_path)
    return directory


def delete_checkout(workspace: Workspace, inspected_at_ns: int) -> None:
    """Renames the directory, and deletes it in the background, except the files that changed since then."""
    os.rename(workspace.path, directory := allocate_kept_path(workspace))
    os.utime(directory, ns=(inspected_at_ns, inspected_at_ns))
    subprocess.run(
        ["/bin/sh", "-c", _DELETE_SCRIPT, "sh", directory],
        stdin=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        start_new_session=True,
    )


def delete_expired_files(repository: str) -> None:
    parent = os.path.join(repository, WORKTREES_DIRECTORY, _PRESERVED_DIRECTORY)
    if os.path.realpath(parent) == parent:
        with suppress(OSError):
            for entry in os.scandir(parent):
                if time.time() - entry.stat(follow_symlinks=False).st_ctime > RETENTION_SECONDS:
                    shutil.rmtree(entry.path, ignore_errors=True)

"""Helpers that several test modules share with test_service.py."""

import stat
from contextlib import suppress


def find_non_private_paths(directory):
    modes_by_path = {}
    for path in (directory, *directory.rglob("*")):
        with suppress(FileNotFoundError):  # a temporary file that was renamed meanwhile
            modes_by_path[path] = stat.S_IMODE(path.lstat().st_mode)
    return {path: oct(mode) for path, mode in modes_by_path.items() if mode & 0o077}

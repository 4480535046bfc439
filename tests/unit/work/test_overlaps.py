"""The trial merge, the shared checkout's check, and the directory watcher."""

import os
import subprocess
import sys
import time

import pytest

from oko.io.work.directory_watcher import InotifyDirectoryWatcher
from oko.io.work.git import Git, GitError
from oko.io.work.overlaps import find_conflicts, select_uncommitted_edits
from oko.io.work.status import list_tree_directories
from tests.support.work import GIT_CONFIG, Checkout

LINES = "".join(f"line {number}\n" for number in range(20))
FIRST_EDIT, LAST_EDIT = LINES.replace("line 0", "first"), LINES.replace("line 19", "last")
MERGE_ATTRIBUTES = (
    "*log merge=union\nunset -merge\nundefined merge=other\nkept merge=keep\ncustom merge=touch\n"
)
MERGE_DRIVERS = '\n[merge "keep"]\ndriver = true\n[merge "touch"]\ndriver = touch driver-ran\n'


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / ".gitconfig").write_text(GIT_CONFIG + MERGE_DRIVERS)
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    files = {"file": LINES, "binary": "\0", "log": "", ".gitattributes": MERGE_ATTRIBUTES}
    files |= {name: f"{LINES}{name * 200}\n" for name in ("unset", "undefined", "kept", "custom")}
    return Checkout(tmp_path / "repository", env).initialize_repository(files | {".gitignore": "*.tmp\n"})


def commit_changes(checkout, changes):
    """A content of None deletes the file."""
    checkout.git("switch", "-q", "--detach", "main")
    for path in (path for path, content in changes.items() if content is None):
        checkout.git("rm", "-q", path)
    checkout.write_files({path: content for path, content in changes.items() if content is not None})
    checkout.git("add", "-A")
    checkout.git("commit", "-qm", "Change")
    return checkout.git("rev-parse", "HEAD")


@pytest.mark.parametrize(
    ("ours", "theirs", "expected_paths"),
    [
        ({"file": FIRST_EDIT}, {"file": LAST_EDIT}, []),
        ({"file": FIRST_EDIT}, {"file": "other\n" + LINES[7:]}, ["file"]),
        ({"file": FIRST_EDIT, "a": ""}, {"file": FIRST_EDIT}, []),
        ({"file": None}, {"file": LAST_EDIT}, ["file"]),
        ({"file": None, "moved": FIRST_EDIT}, {"file": LAST_EDIT}, []),
        ({"file": None, "left": LINES}, {"file": None, "right": LINES}, ["file"]),
        ({"new": "a\n"}, {"new": "b\n"}, ["new"]),
        ({"binary": "\0a"}, {"binary": "\0b"}, ["binary"]),
        ({"new": "a\n"}, {"new/nested/file": "b\n"}, ["new"]),
        ({"file": None}, {"file": None, "file/inner": "b\n"}, []),
        ({"log": "a\n"}, {"log": "b\n"}, []),
        ({"log": None}, {"log": "b\n"}, ["log"]),
        ({"new.log": "a\n"}, {"new.log": "b\n"}, []),
        ({"unset": FIRST_EDIT}, {"unset": LAST_EDIT}, ["unset"]),
        ({"undefined": "a\n"}, {"undefined": "b\n"}, ["undefined"]),
        ({"kept": "a\n"}, {"kept": "b\n"}, []),
        ({"custom": None}, {"custom": "b\n"}, ["custom"]),
        ({"file": None, "moved": LINES}, {"moved": "b\n"}, ["moved"]),
        ({"file": None, "moved": FIRST_EDIT}, {"file": None, "moved": LAST_EDIT}, []),
    ],
)
def test_a_trial_merge_agrees_with_git_merge(checkout, ours, theirs, expected_paths):
    commits = commit_changes(checkout, ours), commit_changes(checkout, theirs)

    paths = find_conflicts(Git(str(checkout.path), checkout.env), commits, ours.keys() & theirs.keys())

    assert paths == expected_paths
    result = subprocess.run(
        ["git", "merge", "--no-edit", commits[0]], cwd=checkout.path, env=checkout.env, capture_output=True
    )
    assert result.returncode == bool(expected_paths)


def test_a_file_that_needs_a_drivers_command_is_named_and_the_command_is_not_run(checkout):
    commits = commit_changes(checkout, {"custom": "a\n"}), commit_changes(checkout, {"custom": "b\n"})

    with pytest.raises(GitError, match="both changed custom, whose merge driver"):
        find_conflicts(Git(str(checkout.path), checkout.env), commits, ["custom"])

    assert not (checkout.path / "driver-ran").exists()


def test_only_edits_after_the_last_commit_of_a_changed_file_count(checkout):
    checkout.write_files({"file": "changed", ":new": "", "ignored.tmp": ""})
    times = {"early": time.time() - 1000, "late": time.time() + 1000}
    edits = dict.fromkeys(["file", ":new", "ignored.tmp", "README", "absent"], times)

    agents_by_path = select_uncommitted_edits(Git(str(checkout.path), checkout.env), edits)

    assert agents_by_path == {"file": ["late"], ":new": ["early", "late"]}


@pytest.mark.skipif(sys.platform != "linux", reason="inotify")
def test_the_watcher_skips_ignored_directories_and_stays_within_its_budget(tmp_path):
    for name in "source", "ignored", ".git":
        (tmp_path / name).mkdir()
    directories = list_tree_directories(str(tmp_path), {f"{tmp_path}/ignored/"})
    watcher = InotifyDirectoryWatcher(max_watch_count=3)
    assert watcher.set_directories("a", directories)
    assert not watcher.set_directories("a", directories)
    with pytest.raises(OSError, match="budget of 3"):
        watcher.set_directories("b", [f"{tmp_path}/ignored", f"{tmp_path}/.git"])

    for name in "source", "ignored", ".git":
        (tmp_path / name / "file").touch()

    assert set(watcher.read_events()) == {("a", f"{tmp_path}/source/file", False)}
    watcher.close()

"""`rm`, on real repositories."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from oko.core.errors import Refusal
from oko.io.work import ignored_files
from tests.support.polling import poll_until


def list_kept_files(work):
    return [*names for _, _, names in os.walk(work.get_worktree(".kept"))]


def test_no_setting_or_variable_makes_a_dirty_worktree_look_clean(work):
    work.git("config", "status.showUntrackedFiles", "no")
    work.git("config", "core.ignoreStat", "true")
    path = work.create_worktree("a")
    work.write_files({"README": "edited", "new": "1"}, path)
    work.caller_env |= {"GIT_DIR": f"{work.path}/.git", "GIT_WORK_TREE": str(work.path)}

    with pytest.raises(Refusal, match="uncommitted changes in README, new"):
        work.remove_worktree("a")


def test_discard_saves_the_index_the_files_and_a_detached_commit(work):
    path = work.create_worktree("a", {"on-branch": "1"})
    work.git("switch", "-q", "--detach", "main", cwd=path)
    work.commit_files({"detached": "2"}, path)
    work.write_files({"README": "staged"}, path)
    work.git("add", "README", cwd=path)
    work.write_files({"README": "unstaged", "directory/untracked": "3"}, path)

    ref = work.remove_worktree("a", discard=True).saved_ref

    revisions = ":README", ":directory/untracked", ":detached", "^2:on-branch", "^3:README"
    assert [work.git("show", ref + revision) for revision in revisions] == [
        "unstaged",
        "3",
        "2",
        "1",
        "staged",
    ]
    assert (path.exists(), list(work.read_branches()), work.list_worktrees()) == (False, ["main"], [])


def test_only_unchanged_generated_files_are_deleted(work, monkeypatch):
    work.write_settings(setup="mkdir deps.local && touch deps.local/unchanged deps.local/edited")
    path = work.create_worktree("a")
    work.git("update-index", "--skip-worktree", "README", cwd=path)
    files = {"deps.local/edited": "1", "notes.local": "2", "README": "hidden"}
    work.write_files(files, path)

    directory = Path(work.remove_worktree("a").kept_directory)

    assert {name: (directory / name).read_text() for name in files} == files
    poll_until(lambda: sorted(list_kept_files(work)) == ["README", "edited", "notes.local"])
    ignored_files.delete_expired_files(str(work.path))
    assert directory.exists()
    monkeypatch.setattr(ignored_files, "RETENTION_SECONDS", -1)
    ignored_files.delete_expired_files(str(work.path))
    assert not directory.exists()


def test_a_nested_repository_is_preserved_whole(work):
    path = work.create_worktree("a")
    work.git("init", "-q", path / "nested")
    commit = work.commit_files({"file": "1"}, path / "nested")
    work.git("gc", "-q", cwd=path / "nested")

    directory = work.remove_worktree("a", discard=True).kept_directory

    assert work.git("rev-parse", "HEAD", cwd=f"{directory}/nested") == commit


def test_a_file_written_after_the_last_inspection_is_not_deleted(work):
    def write_late_file():
        late_time = time.time()
        poll_until(lambda: (path / "late").write_text("1") and (path / "late").stat().st_ctime > late_time)

    path = work.create_worktree("a")
    work.run_before_step("rev-list", write_late_file)

    work.remove_worktree("a")

    poll_until(lambda: "README" not in list_kept_files(work))
    poll_until(lambda: list_kept_files(work) == ["late"])


def test_a_commit_made_after_the_last_inspection_preserves_its_branch(work):
    path = work.create_worktree("a")
    work.run_before_step("rev-list", lambda: work.commit_files({"late": "1"}, path))

    with pytest.raises(Refusal):
        work.remove_worktree("a")

    assert work.git("show", "oko/a:late") == "1"


def test_work_made_by_teardown_stops_the_removal(work):
    work.write_settings(teardown="echo 1 > dump")
    path = work.create_worktree("a")

    with pytest.raises(Refusal, match="uncommitted changes in dump"):
        work.remove_worktree("a")

    assert (path / "dump").exists()


@pytest.mark.parametrize(
    "command", [("merge", "--squash", "oko/a"), ("cherry-pick", "--no-commit", "main..oko/a")]
)
def test_a_squashed_branch_counts_as_merged_after_later_edits(work, command):
    path = work.create_worktree("a", {"a": "1\n"})
    work.commit_files({"a": "1\n2\n"}, path)
    work.commit_files({"b": "1"})
    work.git(*command)
    work.git("commit", "-qm", "Squashed")
    work.commit_files({"a": "rewritten\n"})

    assert work.remove_worktree("a").saved_ref is None


def test_a_branch_whose_upstream_is_gone_is_not_taken_for_merged(work):
    work.create_worktree("a", {"a": "1"})
    work.git("remote", "add", "origin", work.path / "missing")
    work.git("config", "branch.oko/a.remote", "origin")
    work.git("config", "branch.oko/a.merge", "refs/heads/oko/a")

    with pytest.raises(Refusal, match="commits that are not in main"):
        work.remove_worktree("a")


def test_a_start_commit_that_no_other_branch_has_remains_reachable(work):
    commit = work.commit_files({"b": "1"})
    work.create_worktree("a")
    work.git("reset", "-q", "--hard", "HEAD~")

    work.remove_worktree("a")

    assert work.git("for-each-ref", "--contains", commit)


def test_a_lock_a_mount_or_another_checkout_prevents_even_discard(work, monkeypatch, tmp_path):
    def assert_refusal(pattern):
        with pytest.raises(Refusal, match=pattern):
            work.remove_worktree("a", discard=True)

    path = work.create_worktree("a")
    work.git("worktree", "unlock", path)
    work.git("worktree", "lock", path)
    assert_refusal(r"is locked \(no reason\)")
    work.git("worktree", "unlock", path)
    for arguments in (("--detach", path / "inner"), ("--force", tmp_path / "outer", "oko/a")):
        work.git("worktree", "add", "-q", *arguments)
        assert_refusal("uses the branch or the directory of a")
        work.git("worktree", "remove", arguments[1])
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint=f"{path}/data")])
    assert_refusal("a file system is mounted")
    assert (path / "README").exists()


def test_a_deleted_directory_loses_no_commit(work):
    path = work.create_worktree("a", {"a": "1"})
    commits = [work.git("rev-parse", "oko/a")]
    work.git("switch", "-q", "--detach", "main", cwd=path)
    commits.append(work.commit_files({"detached": "2"}, path))
    shutil.rmtree(path)
    assert "no longer exists" in work.try_merge("a").cause
    with pytest.raises(Refusal, match="commits that are not in main"):
        work.remove_worktree("a")

    work.remove_worktree("a", discard=True)

    assert all(work.git("for-each-ref", "--contains", commit, "refs/oko") for commit in commits)
    assert work.list_worktrees() == []


@pytest.mark.parametrize("damage", ["deleted", "redirected", "symlink"])
def test_a_damaged_worktree_never_leads_to_the_main_checkout(work, damage):
    path = work.create_worktree("a", {"a": "1"})
    work.write_files({"README": "the user's"})
    (path / ".git").unlink()
    if damage == "redirected":
        (path / ".git").write_text(f"gitdir: {work.path}/.git\n")
    elif damage == "symlink":
        shutil.rmtree(path)
        path.symlink_to(work.path)

    assert "is no longer a worktree" in work.try_merge("a").cause
    for operation in (
        work.verify_work,
        work.read_diff,
        lambda name: work.remove_worktree(name, discard=True),
    ):
        with pytest.raises(Refusal, match="is no longer a worktree"):
            operation("a")

    assert work.git("status", "--short", "--branch") == "## main\n M README"
    if damage == "deleted":
        work.git("worktree", "repair")
        assert work.merge_branch("a").removal

"""`verify`, for `done` and for a merge."""

import os

import pytest

from oko.core.errors import Refusal
from oko.core.work.workspace import VerificationState
from oko.io.system.agent_process import is_alive
from tests.support.polling import poll_until


def test_a_merge_repeats_the_check_only_for_another_commit(work, tmp_path):
    work.write_settings(verify=f"git rev-parse HEAD >> {tmp_path}/checked")
    work.create_worktree("a", {"a": "1"})
    work.create_worktree("b", {"b": "1"})
    done_commits = [work.verify_work(name).verification.commit for name in "ab"]

    results = [work.merge_branch(name) for name in "ab"]

    assert (tmp_path / "checked").read_text().split() == [*done_commits, results[1].commit]
    assert [result.verified for result in results] == [True, True]


def test_a_check_that_fails_only_after_the_rebase_stops_the_merge(work):
    work.write_settings(verify="test ! -e a -o ! -e b")
    work.create_worktree("a", {"a": "1"})
    assert work.verify_work("a").failed is None
    work.commit_files({"b": "1"})

    assert "exited with status 1" in work.merge_expecting_failure("a")


def test_an_agents_copy_of_the_project_file_is_not_used(work):
    work.write_settings(verify="false")
    work.create_worktree("a", {".oko.toml": "verify = 'true'"})

    assert work.verify_work("a").verification.state is VerificationState.FAILED


@pytest.mark.parametrize("command", ["echo edit > a", "echo edit > a; git commit -qam Edit"])
def test_a_check_that_changes_the_checkout_verifies_nothing(work, command):
    work.write_settings(verify=command)
    path = work.create_worktree("a", {"a": "1"})
    work.commit_files({"b": "1"})

    cause = work.merge_expecting_failure("a")

    assert "during the check, so it did not verify" in cause
    assert (work.git("show", f"{cause.split()[-1]}:a"), (path / "a").read_text()) == ("edit", "1")
    assert work.verify_work("a").verification.state is VerificationState.STALE
    assert (path / "a").read_text() == "edit\n"


@pytest.mark.parametrize("option", ["--assume-unchanged", "--skip-worktree"])
def test_a_change_that_git_status_hides_is_not_verified(work, option):
    work.write_settings(verify="grep good a")
    path = work.create_worktree("a", {"a": "failing"})
    work.git("update-index", option, "a", "README", cwd=path)
    work.write_files({"a": "good"}, path)

    with pytest.raises(Refusal, match=r"hides: a; commit"):
        work.verify_work("a")

    assert work.workspaces["a"].verification.state is VerificationState.NONE
    assert "hides: a; commit" in work.merge_expecting_failure("a")


def test_the_files_that_a_check_leaves_are_saved_and_block_no_merge(work):
    work.write_settings(verify="echo 98% > coverage")
    work.create_worktree("a", {"a": "1"})
    with open(work.verify_work("a").log) as log_file:
        saved_ref = log_file.read().split()[-1]
    work.commit_files({"b": "1"})

    work.merge_branch("a")

    assert work.git("show", f"{saved_ref}:coverage") == "98%"
    assert not (work.path / "coverage").exists()


def test_a_check_that_hangs_fails_at_its_timeout(work):
    work.write_settings(verify="sleep 600", timeout=0.2)
    work.create_worktree("a", {"a": "1"})

    assert "did not finish within" in work.merge_expecting_failure("a")


def test_the_children_of_a_check_end_with_it(work, tmp_path):
    work.write_settings(verify=f"(trap '' TERM HUP; exec sleep 600) & echo $! > {tmp_path}/pid")
    work.create_worktree("a", {"a": "1"})

    assert work.verify_work("a").failed is None

    poll_until(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_check_receives_its_port_and_no_inherited_git_directory(work, tmp_path):
    work.write_settings(verify=f"echo $OKO_PORT $(git branch --show-current) > {tmp_path}/output")
    work.create_worktree("a", {"a": "1"})
    work.caller_env["GIT_DIR"] = os.path.join(work.path, ".git")

    work.verify_work("a")

    assert (tmp_path / "output").read_text() == f"{work.workspaces['a'].worktree.port} oko/a\n"

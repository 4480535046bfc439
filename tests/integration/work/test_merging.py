"""The merge queue's git steps, on real repositories."""

import pytest

from oko.core.errors import Refusal
from oko.core.work.workspace import VerificationState
from tests.support.work_actors import InjectedKill

ODD_NAMES = ["-rf", ":(top)x", "a b\t*?[c]", "line\nbreak", 'quote"\\', "é$(touch x)"]


def write_hook(directory, name, script):
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)


def test_a_merge_preserves_the_users_unrelated_changes(work):
    work.create_worktree("a", {"a": "1"})
    work.commit_files({"staged": "old"})
    work.write_files({"staged": "index"})
    work.git("add", "staged")
    files = {"README": "edited", "staged": "working tree", "untracked": "1", "notes.local": "2"}
    work.write_files(files)
    status = work.git("status", "--short", "--ignored", "--", *files)

    work.merge_branch("a")

    assert work.git("status", "--short", "--ignored", "--", *files) == status
    assert {name: (work.path / name).read_text() for name in [*files, "a"]} == files | {"a": "1"}
    assert (work.git("show", ":staged"), work.git("stash", "list")) == ("index", "")


@pytest.mark.parametrize(
    ("name", "is_staged"), [("README", False), ("README", True), ("new", False), ("x.local", False)]
)
def test_a_merge_never_overwrites_a_file_of_the_user(work, name, is_staged):
    work.git("config", "merge.autoStash", "true")
    work.create_worktree("a", {name: "the agent's"})
    work.commit_files({"other": "1"})
    work.write_files({name: "the user's"})
    if is_staged:
        work.git("add", name)

    assert "main was not fast-forwarded" in work.merge_expecting_failure("a")

    assert (work.path / name).read_text() == "the user's"


def test_a_base_that_is_checked_out_nowhere_moves_alone(work):
    work.create_worktree("a", {"a": "1"})
    work.git("switch", "-qc", "other")

    work.merge_branch("a")

    assert (work.list_subjects(), work.list_subjects("other")) == (["Write a"], [])
    assert work.git("status", "--short") == ""


def test_a_base_in_another_worktree_receives_the_files_there(work, tmp_path):
    work.git("worktree", "add", "-qb", "release", linked_path := tmp_path / "linked")
    path = work.create_worktree("a", {"a": "1"}, cwd=linked_path)

    assert work.merge_branch("a").base == "release"

    assert path == work.get_worktree("a")
    assert ((linked_path / "a").read_text(), work.git("status", "--short", cwd=linked_path)) == ("1", "")
    assert work.list_subjects() == []


@pytest.mark.parametrize(
    ("command", "expected_subjects"),
    [
        ("commit -q --allow-empty -m Later", ["Write .oko.toml", "Write b", "Later", "Write a"]),
        ("commit -q --amend -m Amended", ["Write .oko.toml", "Amended", "Write a"]),
        ("reset -q --hard HEAD~", ["Write .oko.toml", "Write a"]),
    ],
)
def test_a_base_that_changes_during_the_check_is_checked_again(work, tmp_path, command, expected_subjects):
    log_path = tmp_path / "checked"
    work.write_settings(
        verify=f"test -e {log_path} || git -C {work.path} {command}; git rev-parse HEAD >> {log_path}"
    )
    work.commit_files({"b": "1"})
    work.create_worktree("a", {"a": "1"})

    result = work.merge_branch("a")

    assert work.list_subjects() == expected_subjects
    assert log_path.read_text().split()[1:] == [result.commit] == [work.git("rev-parse", "main")]


def test_a_base_that_moves_repeatedly_fails_the_merge(work):
    work.write_settings(verify=f"git -C {work.path} commit -q --allow-empty -m Later")
    path = work.create_worktree("a", {"a": "1"})
    commit = work.git("rev-parse", "oko/a")

    assert "its base moved during each of 3 attempts" in work.try_merge("a").cause

    assert work.git("rev-parse", "HEAD", "--abbrev-ref", "HEAD", cwd=path).split() == [commit, "oko/a"]


def test_a_base_that_is_being_rebased_does_not_move(work):
    work.commit_files({"b": "1"})
    work.create_worktree("a", {"a": "1"})
    work.git("-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD~")

    assert "a rebase of main is in progress" in work.merge_expecting_failure("a")


def test_a_branch_with_a_rewritten_root_commit_never_replaces_the_base(work):
    path = work.create_worktree("a")
    work.git("commit", "-q", "--amend", "-m", "Another root", cwd=path)
    work.git("switch", "-q", "--detach")

    assert work.merge_expecting_failure("a") == "it has no commit in common with main"


def test_the_users_settings_and_variables_do_not_change_a_merge(work, tmp_path):
    path = work.create_worktree("a", {"a": "1"})
    work.git("branch", "backup", "oko/a")
    work.commit_files({"a": "2"}, path, message="fixup! Write a")
    work.commit_files({"b": "1"})
    backup_commit = work.git("rev-parse", "backup")
    enabled_keys = "rebase.autoStash rebase.updateRefs rebase.autoSquash rebase.forkPoint diff.noprefix"
    for key, value in {
        **dict.fromkeys(enabled_keys.split(), "true"),
        "rebase.backend": "apply",
        "merge.ff": "false",
        "pull.twohead": "ours",
        "branch.main.mergeOptions": "--squash --no-commit --strategy=ours",
        "color.ui": "always",
        "diff.external": "false",
    }.items():
        work.git("config", key, value)
    work.git("init", "-q", other_path := tmp_path / "other")
    work.caller_env |= {
        "GIT_DIR": f"{other_path}/.git",
        "GIT_WORK_TREE": str(other_path),
        "GIT_INDEX_FILE": "x",
    }

    assert work.read_diff("a").patch.startswith("diff --git a/a b/a\n")
    work.merge_branch("a")

    assert work.list_subjects() == ["Write b", "Write a", "fixup! Write a"]
    assert ((work.path / "a").read_text(), work.git("rev-parse", "backup")) == ("2", backup_commit)


def test_no_hook_runs_from_an_agents_worktree(work, tmp_path):
    work.git("config", "core.hooksPath", "hooks.local")
    parent_path = work.create_worktree("parent", {"p": "1"})
    child_path = work.create_worktree("child", {"c": "1"}, base="oko/parent")
    work.commit_files({"p": "2"}, parent_path)
    work.commit_files({"b": "1"})
    for path in (work.path, parent_path, child_path):
        for name in ("post-checkout", "post-merge", "post-commit", "pre-rebase"):
            write_hook(path / "hooks.local", name, f"echo {path.name} {name} >> {tmp_path}/ran")

    work.merge_branch("child")
    work.merge_branch("parent", squash=True)

    assert (tmp_path / "ran").read_text() == "project post-merge\n"


def test_tags_named_like_the_branches_are_not_used(work):
    work.git("branch", "release")
    work.commit_files({"README": "only in main"})
    work.git("tag", "release")
    work.git("tag", "oko/a")
    path = work.create_worktree("a", {"a": "1"}, base="release")
    with pytest.raises(Refusal, match="commits that are not in release"):
        work.remove_worktree("a")
    work.git("switch", "-q", "release")
    work.commit_files({"a": "conflict"})
    assert "conflicts with release" in work.merge_expecting_failure("a")
    work.commit_files({"b": "2"}, path)
    work.git("reset", "-q", "--hard", "HEAD~")

    work.merge_branch("a")

    assert work.list_subjects("release") == ["Write a", "Write b"]
    assert work.git("tag").split() == ["oko/a", "release"]


@pytest.mark.parametrize("squash", [False, True])
def test_a_change_made_in_a_merge_commit_is_preserved(work, squash):
    path = work.create_worktree("a", {"README": "agent\n"}, title="The title")
    work.commit_files({"README": "user\n"})
    work.git("merge", "-q", "--no-commit", "-s", "ours", "main", cwd=path)
    work.commit_files({"README": "both\n"}, path, message="Resolve")
    work.commit_files({"later": "1"})

    work.merge_branch("a", squash=squash)

    assert [(work.path / name).read_text() for name in ("README", "later")] == ["both\n", "1"]
    assert work.list_subjects()[-1] == ("The title" if squash else "Merge branch 'oko/a'")


def test_a_squash_onto_a_newer_base_reverts_nothing_and_takes_its_title_as_data(work):
    title = "--amend $(touch x) `touch x` #1"
    path = work.create_worktree("a", {"a": "1"}, title=title)
    work.commit_files({"a": "2"}, path)
    work.commit_files({"b": "1"})

    work.merge_branch("a", squash=True)

    assert work.list_subjects() == ["Write b", title]
    assert work.git("ls-files", "--cached", "--others", "--exclude-standard").split() == [
        ".gitignore",
        "README",
        "a",
        "b",
    ]


def test_a_kept_worktree_merges_only_its_later_commits_next(work):
    path = work.create_worktree("a", {"a": "1"})
    work.commit_files({"a": "2"}, path)
    result = work.merge_branch("a", squash=True, keep=True)
    assert (result.removal, work.git("rev-parse", "oko/a")) == (None, result.commit)
    assert "has no commit to merge" in work.merge_expecting_failure("a")
    work.commit_files({"c": "1"}, path)

    work.merge_branch("a")

    assert work.list_subjects() == ["A task", "Write c"]


def test_a_stacked_worktree_follows_its_squashed_parent_to_the_base(work):
    parent_path = work.create_worktree("parent", {"p": "1"})
    work.commit_files({"p": "2"}, parent_path)
    work.create_worktree("child", {"c": "1"}, cwd=parent_path)
    work.merge_branch("parent", squash=True)

    assert [file.path for file in work.read_diff("child").files] == ["c"]
    assert work.merge_branch("child").base == "main"

    assert work.list_subjects() == ["A task", "Write c"]


def test_a_rebase_never_overwrites_an_ignored_file(work):
    path = work.create_worktree("a", {"key.local": "committed by mistake"})
    work.git("rm", "-q", "--cached", "key.local", cwd=path)
    work.git("commit", "-qm", "Stop tracking it", cwd=path)
    files = {"key.local": "edited since", "base.local": "the agent's"}
    work.write_files(files, path)
    work.commit_files({"base.local": "the base's"})

    assert "would overwrite key.local" in work.merge_expecting_failure("a")
    assert (path / "key.local").read_text() == files["key.local"]
    (path / "key.local").unlink()
    assert "base.local" in work.merge_expecting_failure("a")
    assert (path / "base.local").read_text() == files["base.local"]


def test_the_rollback_of_a_conflict_preserves_a_change_that_git_status_hides(work):
    path = work.create_worktree("a", {"c": "agent"})
    work.commit_files({"c": "user"})
    work.git("update-index", "--assume-unchanged", "README", cwd=path)
    work.write_files({"README": "hidden"}, path)

    assert work.merge_expecting_failure("a") == "it conflicts with main in c"

    assert [(path / name).read_text() for name in ("README", "c")] == ["hidden", "agent"]


def test_odd_file_names_are_diffed_saved_and_merged(work):
    path = work.create_worktree("a")
    work.write_files(dict.fromkeys(ODD_NAMES, "1\n"), path)
    assert sorted(file.path for file in work.read_diff("a").files) == sorted(ODD_NAMES)
    assert work.git("diff", "--name-only", "HEAD", cwd=path) == ""  # its index is unchanged
    saved_ref = work.remove_worktree("a", discard=True).saved_ref
    work.git("merge", "-q", saved_ref, cwd=work.create_worktree("b"))
    work.commit_files({"b": "1"})

    work.merge_branch("b")

    assert [(work.path / name).read_text() for name in ODD_NAMES] == ["1\n"] * len(ODD_NAMES)


def test_a_commit_made_after_the_check_is_saved_and_reported(work):
    path = work.create_worktree("a", {"a": "1"})
    work.commit_files({"b": "1"})
    work.run_before_step("--ff-only", lambda: work.commit_files({"late": "2"}, path))

    result = work.try_merge("a")

    assert (result.removal, work.list_subjects()) == (None, ["Write b", "Write a"])
    assert work.git("show", f"{result.warning.split()[-1]}:late") == "2"


def test_recovery_calls_a_commit_verified_only_if_its_check_passed(work):
    def kill_service():
        raise InjectedKill

    work.write_settings(verify="true")
    work.create_worktree("a", {"a": "1"})
    work.run_before_step("-v", kill_service)  # the last git command before the check
    with pytest.raises(InjectedKill):
        work.try_merge("a", keep=True)
    work.git("merge", "-q", "oko/a")

    work.recover_work()

    workspace = work.workspaces["a"]
    assert (workspace.merge, workspace.verification.state) == (None, VerificationState.NONE)


def test_a_merge_with_a_digest_refuses_any_other_diff(work):
    path = work.create_worktree("a", {"a": "1"})
    old_digest = work.read_diff("a").digest
    work.write_files({"a": "2", ODD_NAMES[-1]: "untracked"}, path)
    digest = work.read_diff("a").digest
    work.commit_files({"a": "2", ODD_NAMES[-1]: "untracked"}, path)
    work.commit_files({"other": "the base moves"})

    assert "its diff has changed since it was shown" in work.merge_expecting_failure("a", digest=old_digest)
    work.merge_branch("a", digest=digest)
    assert (work.path / "a").read_text() == "2"

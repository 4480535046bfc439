"""New worktrees, in each layout of a repository."""

import os
import shutil

import pytest

from oko.core.errors import Refusal, UsageError
from tests.support.work import Checkout


def add_submodule(work, tmp_path):
    Checkout(tmp_path / "library", work.env).initialize_repository()
    work.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "library", "library")
    work.git("commit", "-qm", "Add the library")
    shutil.rmtree(tmp_path / "library")  # a worktree must not need the remote
    return work.path / "library"


@pytest.mark.parametrize("content", ["*.local\nplain\n", "\ufeff*.local\r\nplain\r\n"])
def test_worktreeinclude_copies_only_matching_ignored_files(work, content):
    work.commit_files({".worktreeinclude": content, ".gitignore": "*.local\n*.log\n", "tracked.local": "old"})
    work.write_files(dict.fromkeys([":a.local", "deep/b.local", "plain", "c.log", "tracked.local"], "new"))
    work.write_files({"other.local": "of another worktree"}, work.create_worktree("other"))

    path = work.create_worktree("a")

    assert work.git("ls-files", "--others", cwd=path).split() == [":a.local", "deep/b.local"]
    assert (path / "tracked.local").read_text() == "old"


def test_worktreeinclude_follows_no_symbolic_link(work, tmp_path):
    (outside_path := tmp_path / "outside").mkdir()
    (work.path / "config").symlink_to(outside_path)
    work.git("add", "config")
    work.commit_files({".worktreeinclude": "*.local\n"})
    (work.path / "config").unlink()
    work.write_files({"config/key.local": "1"})
    (work.path / "link.local").symlink_to("README")

    path = work.create_worktree("a")

    assert (os.listdir(outside_path), os.readlink(path / "link.local")) == ([], "README")


def test_a_symbolic_link_as_the_worktrees_directory_is_refused(work, tmp_path):
    (outside_path := tmp_path / "outside").mkdir()
    (work.path / ".worktrees").symlink_to(outside_path)

    with pytest.raises(Refusal, match="is a symbolic link"):
        work.create_worktree("a")

    assert os.listdir(outside_path) == []


def test_a_failed_setup_reports_its_output_and_leaves_no_worktree(work):
    work.write_settings(setup="echo no such package; exit 4")

    with pytest.raises(Refusal, match=r"(?s)exited with status 4.*no such package"):
        work.create_worktree("a")

    assert (work.workspaces, work.list_worktrees(), list(work.read_branches())) == ({}, [], ["main"])


def test_a_tag_as_the_base_sets_only_the_start_commit(work):
    work.git("switch", "-q", "--detach")
    work.commit_files({"tagged": "1"})
    work.git("tag", "v1")
    work.git("switch", "-q", "main")
    path = work.create_worktree("a", {"a": "1"}, base="v1")
    assert (path / "tagged").exists()

    work.merge_branch("a")

    assert work.list_subjects() == ["Write a"]


def test_a_name_or_a_base_is_never_syntax(work):
    for name in ("-b", "../a", "a b", "a/b", "a.lock", "$(id)", "a\n"):
        with pytest.raises(UsageError, match="a worktree's name is"):
            work.create_worktree(name)
    for base in ("--all", "--output=x", "m*", "main\0"):
        with pytest.raises(Refusal):
            work.create_worktree("a", base=base)

    assert (work.git("status", "--short", "--ignored"), list(work.read_branches())) == ("", ["main"])


def test_a_worktree_of_a_bare_repository_is_its_main_checkout(work, tmp_path):
    work.git("clone", "-q", "--bare", ".", bare_path := tmp_path / "bare.git")
    work.git("worktree", "add", "-q", main_path := tmp_path / "main", "main", cwd=bare_path)
    work.git("worktree", "add", "-q", tmp_path / "another", cwd=bare_path)
    path = work.create_worktree("a", {"a": "1"}, base="main", cwd=tmp_path / "another")

    work.merge_branch("a")

    assert (path.parent.parent, (main_path / "a").read_text()) == (main_path, "1")


def test_a_submodule_is_a_repository_of_its_own(work, tmp_path):
    library_path = add_submodule(work, tmp_path)
    parent_path = work.create_worktree("parent", {"p": "1"}, cwd=library_path)
    child_path = work.create_worktree("child", {"c": "1"}, cwd=parent_path)

    work.merge_branch("child")
    work.merge_branch("parent")

    assert child_path == library_path / ".worktrees/child"
    assert ((library_path / "c").read_text(), work.list_subjects()) == ("1", ["Add the library"])


def test_the_commits_of_a_worktrees_submodule_outlive_its_merge(work, tmp_path):
    library_path = add_submodule(work, tmp_path)
    path = work.create_worktree("a")
    other_path = work.create_worktree("b", {"b": "1"})
    commit = work.commit_files({"fix": "1"}, path / "library")
    work.git("commit", "-qam", "Update the library", cwd=path)

    work.merge_branch("a")
    work.merge_branch("b", keep=True)

    assert work.git("for-each-ref", "--contains", commit, cwd=library_path)
    assert (other_path / "library/fix").read_text() == "1"


def test_discard_saves_the_uncommitted_work_of_a_submodule(work, tmp_path):
    library_path = add_submodule(work, tmp_path)
    work.write_files({"library/untracked": "1"}, work.create_worktree("a"))
    with pytest.raises(Refusal, match="uncommitted changes in library"):
        work.remove_worktree("a")

    work.remove_worktree("a", discard=True)

    ref = work.git("for-each-ref", "--format=%(refname)", "refs/oko", cwd=library_path)
    assert work.git("show", f"{ref}:untracked", cwd=library_path) == "1"


def test_the_submodules_of_a_deleted_directory_are_preserved(work, tmp_path):
    add_submodule(work, tmp_path)
    path = work.create_worktree("a")
    commit = work.commit_files({"fix": "1"}, path / "library")
    shutil.rmtree(path)

    directory = work.remove_worktree("a").kept_directory

    assert work.git(f"--git-dir={directory}/library", "--work-tree=.", "show", f"{commit}:fix") == "1"


def test_lfs_files_are_checked_out_saved_and_merged(work):
    work.git("lfs", "install")
    work.commit_files({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old"})
    path = work.create_worktree("a", {"new.bin": "new"})
    assert (path / "old.bin").read_text() == "old"
    work.write_files({"untracked.bin": "saved"}, work.create_worktree("b"))
    work.commit_files({"base.bin": "base"})

    work.merge_branch("a")
    work.git("restore", "--source", work.remove_worktree("b", discard=True).saved_ref, "untracked.bin")

    assert [(work.path / name).read_text() for name in ("new.bin", "untracked.bin")] == ["new", "saved"]
    assert work.git("show", "main:new.bin").startswith("version https://git-lfs")

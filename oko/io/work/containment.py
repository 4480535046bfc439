"""Whether a base has all the work of a commit, also after a rebase or a squash."""

from oko.io.work.changes import find_fork_commit
from oko.io.work.git import Git

_MAX_COMPARED_COMMITS = 1000


def contains_work(git: Git, start_commit: str, base_commit: str, commit: str) -> bool:
    if commit == start_commit or git.is_ancestor(commit, base_commit):
        return True
    fork_commit = find_fork_commit(git, start_commit, base_commit, commit)
    changed_paths = _list_changed_paths(git, fork_commit, commit)
    if changed_paths.isdisjoint(_list_changed_paths(git, base_commit, commit)):
        return True
    # The base has changed those files since.
    base_ids = _compute_patch_ids(git, _list_commits(git, fork_commit, base_commit))
    if (
        combined_patch_ids := _compute_patch_ids(git, [f"{commit} {fork_commit}"])
    ) and combined_patch_ids <= base_ids:
        return True
    has_merges = git.run("rev-list", "--merges", "-1", f"{fork_commit}..{commit}")
    own_commits = _list_commits(git, fork_commit, commit)
    is_complete = not has_merges and len(own_commits) < _MAX_COMPARED_COMMITS
    return is_complete and _compute_patch_ids(git, own_commits) <= base_ids


def _list_changed_paths(git: Git, old_commit: str, new_commit: str) -> set[str]:
    return set(git.list_paths("diff-tree", "-r", "-z", "--name-only", old_commit, new_commit, "--"))


def _list_commits(git: Git, old_commit: str, new_commit: str) -> list[str]:
    return git.run("rev-list", f"--max-count={_MAX_COMPARED_COMMITS}", f"{old_commit}..{new_commit}").split()


def _compute_patch_ids(git: Git, lines: list[str]) -> set[str]:
    """Each of `lines` is a commit, optionally followed by the parent to compare it with."""
    stdin_text = "".join(f"{line}\n" for line in lines)
    patches = git.run("diff-tree", "--stdin", "--patch", "--full-index", "--unified=0", stdin_text=stdin_text)
    output = git.run("patch-id", "--stable", stdin_text=f"{patches}\n")
    return {line.split()[0] for line in output.splitlines()}

"""Refs that keep an agent's work reachable once its branch or its worktree is rewritten or removed."""

from collections.abc import Iterable, Mapping

from oko.core.work.workspace import Workspace
from oko.io.work.changes import StatusEntry, copy_index, read_status
from oko.io.work.git import Git, join_with_nul

_IDENTITY_VARIABLES = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Oko"), ("EMAIL", "oko@localhost"))
}


def format_saved_ref(workspace: Workspace, commit: str) -> str:
    return f"refs/oko/saved/{workspace.name}-{commit[:12]}"


def save_commit(git: Git, workspace: Workspace, commit: str) -> str:
    git.run("update-ref", ref := format_saved_ref(workspace, commit), commit)
    return ref


def save_working_tree(git: Git, workspace: Workspace, other_commits: Iterable[str] = ()) -> str:
    """Saves HEAD, the index, and tracked and untracked files. Returns the ref; its tree is the files."""
    parent_commits = list(dict.fromkeys(filter(None, [git.find_commit("HEAD"), *other_commits])))
    entries = read_status(git)
    if len(parent_commits) == 1 and not entries:
        return save_commit(git, workspace, parent_commits[0])
    with copy_index(git) as variables:
        if any(entry.code[0] in "MAT" and entry.is_unstaged for entry in entries):
            stage_files(git, (entry for entry in entries if entry.is_conflict), variables)
            index_tree = git.run("write-tree", variables=variables)
            parent_commits.append(
                _commit_tree(git, index_tree, parent_commits[:1], f"Index of {workspace.name}")
            )
        stage_files(git, entries, variables)
        tree_id = git.run("write-tree", variables=variables)
    return save_commit(
        git, workspace, _commit_tree(git, tree_id, parent_commits, f"Uncommitted work of {workspace.name}")
    )


def stage_files(
    git: Git, entries: Iterable[StatusEntry], variables: Mapping[str, str] = frozendict()
) -> None:
    paths = join_with_nul(entry.path for entry in entries if not entry.path.endswith("/"))
    options = "--add", "--remove", "--replace", "-z", "--stdin"
    git.run("update-index", *options, stdin_text=paths, variables=variables)


def _commit_tree(git: Git, tree_id: str, parent_commits: Iterable[str], message: str) -> str:
    parent_options = [*("-p", parent) for parent in parent_commits]
    return git.run("commit-tree", *parent_options, tree_id, stdin_text=message, variables=_IDENTITY_VARIABLES)

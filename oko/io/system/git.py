"""Read-only git queries about commits and the lines of a file."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection

from attrs import frozen

from oko.core.errors import Refusal
from oko.core.governance.commits import Commit
from oko.core.governance.rewrites import ChangedLine, Patch, is_source
from oko.core.text import truncate_to_line
from oko.io.system.environment import strip_oko_variables
from oko.io.system.paths import resolve_path
from oko.io.system.repository import run_git

_TIMEOUT_SECONDS = 120.0
_MAX_SOURCE_AGE_SECONDS = 30 * 86400  # git's default for unreachable commits in the reflog
_MAX_SOURCE_CANDIDATES = 500
_REVISION_PATTERN = re.compile(r"(?:(.+)@(?!\{))?(.+)", re.DOTALL)
_BLAME_PATTERN = re.compile(r"^([0-9a-f]{40,64}) \d+ (\d+).*\n(?:.*\n)*?filename (.*)\n\t(.*)", re.MULTILINE)


class GitCommandError(Refusal):
    """Git ran, and did not find the requested object."""


@frozen
class LineOrigin:
    """Where a line was last changed. It has no line number, since a rebase would shift that."""

    commit: str
    file: str
    text: str
    occurrence_index: int  # of that commit's lines with this text


class Repository:
    def __init__(self, directory: str) -> None:
        self.directory = self.root_path = _require_path(directory)
        if self._run_git("rev-parse", "--is-inside-work-tree") == "true":
            self.root_path = self._run_git("rev-parse", "--show-toplevel")
        self._change_ids: dict[str, str] = {}
        self._patches_by_commit: dict[str, Patch] = {}

    def resolve_commit(self, revision: str) -> Commit:
        try:
            commit_id = self._run_git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitCommandError:
            raise GitCommandError(f"{self.root_path} has no commit {revision}") from None
        return self.read_commits([commit_id])[0]

    def read_commits(self, ids: Collection[str]) -> list[Commit]:
        return self._list_commits(ids, "--no-walk") if ids else []

    def find_sources(self, commit: Commit, extra_ids: Collection[str]) -> list[Commit]:
        """Returns the commits that were squashed or rebased into `commit`, oldest first.

        They are sought in the refs, the reflogs and `extra_ids`, which may be of other repositories.
        """
        names = self._run_git(
            "diff-tree", "-r", "-z", "--name-only", "--no-commit-id", "--root", commit.id, "--"
        )
        if not (paths := list(filter(None, re.split("[\0\n]", names)))):
            return []
        candidates = self._list_commits(
            [*extra_ids, f"^{commit.id}", "--", *paths],
            *("--ignore-missing", "--all", "--reflog", "--no-merges", "--full-history", "--date-order"),
            f"--max-age={max(min(commit.authored_at, commit.committed_at) - _MAX_SOURCE_AGE_SECONDS, 0)}",
            f"--min-age={commit.committed_at}",
            f"--max-count={_MAX_SOURCE_CANDIDATES}",
        )
        return [
            candidate
            for candidate in reversed(candidates)
            if is_source(candidate, self.read_patch(candidate), commit, self.read_patch(commit))
        ]

    def read_patch(self, commit: Commit) -> Patch:
        """File names are quoted as in `blame_file`."""
        if commit.id not in self._patches_by_commit:
            options = ("--patch", "--unified=0", "--no-prefix", "--find-renames", "--root")
            indicator_options = (
                "--output-indicator-new=>",
                "--output-indicator-old=<",
            )  # unlike those of headers
            file, patch = "", set()
            for line in self._run_git("diff-tree", *options, *indicator_options, commit.id, "--").split("\n"):
                if line.startswith(("--- ", "+++ ")) and line[4:] != "/dev/null":
                    file = line[4:].removesuffix("\t")
                elif line.startswith((">", "<")):
                    patch.add(ChangedLine(file, line[1:], is_added=line[0] == ">"))
            self._patches_by_commit[commit.id] = patch
        return self._patches_by_commit[commit.id]

    def _list_commits(self, stdin_lines: Collection[str], *options: str) -> list[Commit]:
        args = ("--literal-pathspecs", "rev-list", *options, "--stdin", "--format=%H %at %ct %s")
        lines = self._run_git(*args, stdin_text="\n".join(stdin_lines) + "\n").split("\n")[1::2]
        return [
            Commit(commit_id, int(authored_at or 0), subject, int(committed_at or 0))
            for commit_id, authored_at, committed_at, subject in (line.split(" ", 3) for line in lines)
        ]

    def is_rewrite(self, commit: Commit, original_id: str) -> bool:
        """Whether `commit` is a rebased copy of `original_id`."""
        try:
            original_commit = self.resolve_commit(original_id)
        except GitCommandError:
            return False
        is_same_time = original_commit.authored_at == commit.authored_at
        return is_same_time and self.compute_change_id(original_commit) == self.compute_change_id(commit)

    def compute_change_id(self, commit: Commit) -> str:
        """An identifier for `commit` that is stable across a rebase."""
        if commit.id not in self._change_ids:
            patch = self._run_git("diff-tree", "--patch", "--unified=0", "--root", commit.id, "--")
            patch_id, _, _ = self._run_git("patch-id", "--stable", stdin_text=f"{patch}\n").partition(" ")
            self._change_ids[commit.id] = f"{commit.authored_at}:{patch_id or commit.subject}"
        return self._change_ids[commit.id]

    def list_shallow_boundary(self) -> list[str]:
        """The boundary commits of a shallow clone. Blame attributes all older lines to them."""
        if self._run_git("rev-parse", "--is-shallow-repository") != "true":
            return []
        return self._run_git("rev-list", "--max-parents=0", "HEAD").split()

    def blame_file(self, file: str) -> dict[int, LineOrigin]:
        """By the line's number in the working tree. A line that is not committed is omitted."""
        # `blame.ignoreRevsFile` fails in each repository that lacks the file.
        output = self._run_git(
            "blame", "--line-porcelain", "--no-textconv", "--no-ignore-revs-file", "--", file
        )
        origins, counts = {}, Counter[tuple[str, str]]()
        for commit, line, name, text in _BLAME_PATTERN.findall(output):
            if commit.strip("0"):
                counts[commit, text] += 1
                origins[int(line)] = LineOrigin(commit, name, text, counts[commit, text])
        return origins

    def resolve_reported_path(self, reported_path: str) -> str:
        """A compiler's paths are relative to `directory`, or to `root_path`, as in a Cargo workspace."""
        paths = [
            _require_path(os.path.join(base_directory, reported_path))
            for base_directory in (self.directory, self.root_path)
        ]
        return next(filter(os.path.exists, paths), paths[0])

    def _run_git(self, *args: str, stdin_text: str = "") -> str:
        # A service that a git hook started would otherwise be tied to that hook's repository.
        env = strip_oko_variables(os.environ)
        env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
        options = ["-C", self.root_path, "-c", "core.fsmonitor=false", "--no-optional-locks"]
        try:
            result = run_git([*options, *args], env, _TIMEOUT_SECONDS, stdin_text=stdin_text)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise Refusal(f"git cannot be run in {self.root_path}: {error}") from error
        if result.returncode:
            stderr = result.stderr.decode(errors="replace").removeprefix("fatal: ")
            raise GitCommandError(f"git cannot read {self.root_path}: {truncate_to_line(stderr, 300)}")
        return result.stdout.decode(errors="replace").rstrip("\n")


def _require_path(path: str) -> str:
    try:
        return resolve_path(path)
    except ValueError as error:
        raise GitCommandError(f"{path!r:.200} is no path: {error}") from error


def split_revision(revision: str, cwd: str | None) -> tuple[str, str]:
    """The directory and the commit of `REPO@COMMIT`. A bare commit refers to `cwd`."""
    match = _REVISION_PATTERN.fullmatch(revision.strip())
    if match is None or revision.strip().endswith("@"):
        raise Refusal(f"{revision!r} names no commit; write it as REPO@COMMIT, such as .@HEAD")
    directory = os.path.join(cwd or "", os.path.expanduser(match[1] or "."))
    if not os.path.isabs(directory):
        raise Refusal(f"{revision} names its repository by a relative path, and the request has no cwd")
    return directory, match[2]

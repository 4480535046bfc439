"""Runs git in one checkout, with the user's configuration."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve, frozen

from oko.core.entries import escape_surrogates
from oko.core.errors import Refusal
from oko.core.text import format_first_items
from oko.io.system.environment import strip_repository_variables
from oko.io.system.repository import run_git

TIMEOUT_SECONDS = 600.0
_MAX_ERROR_CHARACTERS = 2000
_MAX_LISTED_PATHS = 8
# These settings would hide changes, start a daemon, or change what a command of Oko's does.
_GIT_SETTINGS = (
    "core.fsmonitor=",  # git 2.34 would run `false` as a hook
    "core.ignoreStat=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
)
_GIT_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(Refusal):
    def __init__(self, message: str, exit_status: int | None = None) -> None:
        super().__init__(message)
        self.exit_status = exit_status


@frozen
class Git:
    directory: str
    env: Mapping[str, str]
    settings: tuple[str, ...] = ()
    lock_descriptors: tuple[int, ...] = ()  # inherited, so that a lock outlives a killed service

    def in_directory(self, directory: str) -> Git:
        return evolve(self, directory=directory)

    def with_settings(self, *settings: str) -> Git:
        return evolve(self, settings=self.settings + settings)

    def without_hooks(self) -> Git:
        """For an agent's worktree, in which a relative `core.hooksPath` would name files that it wrote."""
        return self.with_settings(f"core.hooksPath={os.devnull}")

    def run(self, *args: str, stdin_text: str = "", variables: Mapping[str, str] = frozendict()) -> str:
        """Returns stdout without its last newline. Raises GitError."""
        options = [*("-c", setting) for setting in _GIT_SETTINGS + self.settings]
        title = f"`git {' '.join(args[:2])}`"
        try:
            result = run_git(
                [*options, *args],
                strip_repository_variables(self.env) | _GIT_VARIABLES | dict(variables),
                TIMEOUT_SECONDS,
                cwd=self.directory,
                stdin_text=stdin_text,
                pass_fds=self.lock_descriptors,
                start_new_session=True,  # a signal to the service must not interrupt it
            )
        except subprocess.TimeoutExpired as error:
            raise GitError(
                f"{title} did not finish in {self.directory} within {TIMEOUT_SECONDS:g} s; "
                "a hook or a filter of that repository may be waiting"
            ) from error
        except (OSError, ValueError) as error:
            raise GitError(f"git cannot be run in {self.directory}: {error}") from error
        if result.returncode:
            cause = (result.stderr or result.stdout).decode(errors="replace").strip()
            message = f"{title} failed in {self.directory}: {cause[-_MAX_ERROR_CHARACTERS:]}"
            raise GitError(escape_surrogates(message), result.returncode)
        return os.fsdecode(result.stdout).removesuffix("\n")

    def query(self, *args: str) -> str | None:
        """For a command whose exit status 1 means "no" or "not found": returns None then."""
        try:
            return self.run(*args)
        except GitError as error:
            if error.exit_status != 1:
                raise
            return None

    def list_paths(self, *args: str) -> list[str]:
        """For a command with `-z`."""
        return self.run(*args).split("\0")[:-1]

    def find_commit(self, revision: str) -> str | None:
        return self.query("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def find_branch_tip(self, branch: str) -> str | None:
        """A tag or a remote branch with that name does not match."""
        ref = f"refs/heads/{branch}"
        lines = self.run("for-each-ref", "--format=%(refname) %(objectname)", ref).split("\n")
        return next((line.split()[-1] for line in lines if line.startswith(f"{ref} ")), None)

    def read_current_branch(self) -> str | None:
        ref = self.query("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        return ancestor == commit or self.query("merge-base", "--is-ancestor", ancestor, commit) is not None

    def get_git_path(self, name: str) -> str:
        return self.run("rev-parse", "--path-format=absolute", "--git-path", name)


def format_paths(paths: Sequence[str]) -> str:
    """Lists the first few, for a message."""
    return format_first_items(paths, _MAX_LISTED_PATHS, escape_surrogates, ", and")


def join_with_nul(paths: Iterable[str]) -> str:
    return "".join(f"{path}\0" for path in paths)

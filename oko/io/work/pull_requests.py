"""Pushes a branch, and opens and reads its pull request through the user's `gh`."""

import json
import subprocess

from oko.core.errors import Refusal
from oko.core.text import truncate_to_line
from oko.io.system.environment import strip_repository_variables
from oko.io.work.git import Git

_TIMEOUT_SECONDS = 120.0


def push_commit(git: Git, commit: str, branch: str, base: str, pushed_commit: str | None) -> None:
    """Replaces the remote branch only if it is absent, or at `pushed_commit`."""
    keys = f"branch.{base}.pushRemote", "remote.pushDefault", f"branch.{base}.remote"
    remote = next(filter(None, (git.query("config", key) for key in keys)), "origin")
    ref = f"refs/heads/{branch}"
    options = "--quiet", "--no-follow-tags", f"--force-with-lease={ref}:{pushed_commit or ''}"
    git.run("push", *options, "--", remote, f"{commit}:{ref}")


def create_pull_request(git: Git, branch: str, base: str, title: str, body: str) -> str:
    """Returns its URL."""
    options = f"--head={branch}", f"--base={base}", f"--title={title}", "--body-file=-"
    return _run_gh(git, "pr", "create", *options, stdin_text=body).strip().rpartition("\n")[2]


def read_pull_request(git: Git, url: str) -> tuple[str, str]:
    """Returns its state, which is OPEN, CLOSED or MERGED, and its last commit."""
    output = _run_gh(git, "pr", "view", "--json=state,headRefOid", "--", url)
    try:
        fields = json.loads(output)
        return fields["state"], fields["headRefOid"]
    except ValueError, LookupError, TypeError:
        raise Refusal(f"`gh pr view` printed no state: {truncate_to_line(output)}") from None


def _run_gh(git: Git, *args: str, stdin_text: str = "") -> str:
    try:
        result = subprocess.run(
            ["gh", *args],
            input=stdin_text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=git.directory,
            env=strip_repository_variables(git.env) | {"GH_PROMPT_DISABLED": "1"},
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"GitHub's `gh` cannot be run: {error}") from error
    if result.returncode:
        raise Refusal(f"`gh {' '.join(args[:2])}` failed: {truncate_to_line(result.stderr, 500)}")
    return result.stdout

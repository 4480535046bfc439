"""Formats the JSON responses of `work.*`, for the CLI and the terminal UI."""

lazy from collections.abc import Iterator
lazy from typing import Any


def format_project(project: Any) -> Iterator[str]:
    """Each line of a command is indented, so that none can pass for Oko's own."""
    if project["commands"]:
        yield f"{project['path']} has these commands:"
    else:
        yield f"{project['path']} {'has no command' if project['digest'] else 'was removed'}."
    width = max(map(len, project["commands"]), default=0)
    for name, command in project["commands"].items():
        for index, line in enumerate(command.splitlines()):
            yield f"  {name * (index == 0):<{width}} | {line}"
    if "verify" in project["commands"]:
        yield project["notice"]


def format_merge(result: Any) -> Iterator[str]:
    evidence = "its check passed" if result["verified"] else "unverified, since .oko.toml sets no `verify`"
    yield f"{result['name']} is merged: {result['base']} is at {result['commit'][:12]}; {evidence}"
    if result["warning"]:
        yield result["warning"]
    if result["removal"]:
        yield from format_removal(result["removal"])


def format_merge_failure(failure: Any) -> str:
    log_hint = f". Its log is {failure['log']}" if failure["log"] else ""
    next_step = ". Its agent was told, and it merges at its next `oko done`" if failure["resolving"] else ""
    return f"{failure['name']} was not merged: {failure['cause']}{log_hint}{next_step}"


def format_removal(removal: Any) -> Iterator[str]:
    if removal["repositoryMissing"]:
        yield f"removed only the record of {removal['name']}; a moved repository keeps {removal['branch']}"
        return
    yield f"removed the worktree {removal['name']} and the branch {removal['branch']}"
    if ref := removal["savedRef"]:
        yield f"its work is saved; to get it back: git branch {removal['name']}-restored {ref}"
    if removal["keptDirectory"]:
        yield f"its ignored files are kept for a week in {removal['keptDirectory']}"
    if removal["warning"]:
        yield removal["warning"]

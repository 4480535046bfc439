"""Approve the commands of a repository's .oko.toml."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders
from oko.cli.parser import Args
from oko.cli.work_requests import call_with_context
from oko.cli.working_directory import resolve_launch_directory
from oko.core.work.reports import format_project


def call_trust(args: Args) -> Any:
    return call_with_context(args, cwd=resolve_launch_directory(args.cwd, None, args.host))


@renders("trust", call=call_trust)
def format_trusted_project(project: Any) -> Iterator[str]:
    yield from format_project(project)
    yield "It is trusted until it changes."

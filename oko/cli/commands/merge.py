"""Merge, publish and remove worktrees."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_method
from oko.cli.output import print_lines, print_reply
from oko.cli.parser import Args
from oko.cli.targets import split_list
from oko.cli.work_requests import (
    LogFollower,
    call_with_context,
    can_prompt,
    confirm_action,
    get_context_params,
    prompt_for_trust,
)
from oko.core.errors import Refusal
from oko.core.work.reports import format_merge, format_merge_failure, format_removal


def _list_names(args: Args) -> list[str]:
    return [*split_list(joined_names) for joined_names in args.names]


@runs("merge")
def merge_work(args: Args) -> None:
    names = _list_names(args)
    targets: list[str | None] = [*names] or [None]
    prompt_for_trust(args, targets[0])
    with LogFollower(args, targets if os.isatty(2) and not args.json else []) as log_follower:
        reply = call_with_context(args, ids=names)
    print_reply(args, reply, lambda _: (*format_merge(result) for result in reply["merged"]))
    if not args.json:
        for failure in reply["failed"]:
            print_lines([] if failure["log"] in log_follower.printed_logs else failure["output"].splitlines())
        _prompt_for_removal(args, reply["merged"], {failure["name"] for failure in reply["failed"]})
    if reply["failed"]:
        raise Refusal("\n".join(map(format_merge_failure, reply["failed"])))


def _prompt_for_removal(args: Args, results: list[Any], failed_names: set[str]) -> None:
    named_attempts = failed_names | {result["name"] for result in results}
    names = sorted({*result["otherAttempts"] for result in results} - named_attempts)
    if not names:
        return
    if can_prompt(args) and confirm_action(
        f"Remove the other attempts, {', '.join(names)}? Their work is saved under a git ref."
    ):
        _report_removals(
            args, call_method(args, "work.remove", ids=names, discard=True, **get_context_params())
        )
    else:
        print_lines([f"to remove the other attempts: oko rm {' '.join(names)} --discard"])


@runs("rm")
def remove_work(args: Args) -> None:
    _report_removals(args, call_with_context(args, ids=_list_names(args)))


def _report_removals(args: Args, reply: Any) -> None:
    print_reply(args, reply, lambda _: (*format_removal(removal) for removal in reply["removed"]))
    if reply["failed"]:
        raise Refusal("\n".join(f"{row['name']} was not removed: {row['cause']}" for row in reply["failed"]))


@renders("pr", call=call_with_context)
def format_pull_request(reply: Any) -> Iterator[str]:
    yield f"pushed {reply['branch']} at {reply['commit'][:12]}: {reply['url']}"

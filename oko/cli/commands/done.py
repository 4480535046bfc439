"""Finish a work item, and show the logs of its commands."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders, runs
from oko.cli.output import print_lines, print_reply
from oko.cli.parser import Args
from oko.cli.work_requests import LogFollower, call_with_context, prompt_for_trust
from oko.core.errors import Refusal


@runs("done")
def finish_work(args: Args) -> None:
    prompt_for_trust(args, args.name)
    with LogFollower(args, [args.name] if os.isatty(2) and not args.json else []) as log_follower:
        reply = call_with_context(args)
    print_reply(args, reply, _format_result)
    if reply["failed"]:
        if not args.json and reply["log"] not in log_follower.printed_logs:
            print_lines(reply["output"].splitlines())
        raise Refusal(f"{reply['work']} is not done: {reply['failed']}. Its log is {reply['log']}")


def _format_result(reply: Any) -> Iterator[str]:
    commit = reply["verification"]["commit"][:12]
    match reply["verification"]["state"]:
        case "running":
            yield f"the check of {commit} is running; its result comes as a message"
            yield "change no file until then, and end your turn"
        case "passed":
            yield f"{reply['work']} is done: the check passed on {commit}"
        case "none":
            yield f"{reply['work']} is done at {commit}, unverified: .oko.toml sets no `verify`"


@renders("work log", call=call_with_context)
def format_log(reply: Any) -> Iterator[str]:
    if reply["path"] is None:
        yield f"no command of .oko.toml has run for {reply['name']}"
        return
    yield from reply["text"].splitlines()
    if run := reply["run"]:
        outcome = "is running" if run["endedAt"] is None else run["failure"] or "succeeded"
        yield f"`{run['command']}` {outcome}; the whole log is {reply['path']}"

"""Start agents, each on a task in its own worktree, or in this directory."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.launching import get_inherited_settings
from oko.cli.commands.sessions.sending import read_message_text
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.targets import split_list
from oko.cli.work_requests import LogFollower, can_prompt, prompt_for_trust
from oko.cli.working_directory import get_working_directory, resolve_launch_directory
from oko.core.errors import Refusal
lazy from oko.cli.attach_target import attach_to_target
lazy from oko.cli.raw_terminal import get_terminal_size


@runs("new")
def start_agents(args: Args) -> int:
    harnesses = None if args.harness is None else split_list(args.harness)
    text, group = read_message_text(args), os.urandom(6).hex()
    is_worktree_allowed, should_attach = text is not None and not args.here, text is None and can_prompt(args)
    cwd = resolve_launch_directory(args.cwd, args.name, args.host) if args.cwd else get_working_directory()
    host = args.host or (args.name or "").partition("@")[2]
    if is_worktree_allowed:
        prompt_for_trust(args, None, "setup", cwd=cwd, host=host or None)
    params = get_inherited_settings() | {"cwd": cwd, "args": args.passthrough}
    if should_attach:
        params |= {"size": get_terminal_size(), "wait": False}
    log_key = f"{group}@{host}" if host else group
    with LogFollower(args, [log_key] if is_worktree_allowed and not args.json else []) as log_follower:
        reply = call_operation(args, **params, text=text, harnesses=harnesses, group=group)
    print_reply(args, reply, format_started_agents)
    if failures := reply["failed"]:
        causes = (f"{row['name'] or row['harness']}: {row['cause']}" for row in failures)
        raise Refusal("\n".join(map(log_follower.omit_printed_output, causes)))
    return attach_to_target(args, reply["agents"][0]["id"]) if should_attach else 0


def format_started_agents(reply: Any) -> Iterator[str]:
    for agent in reply["agents"]:
        branch = f", on the branch {agent['branch']}" if agent["branch"] else ""
        work_suffix = f", as work item {agent['work']}" if agent["work"] else ""
        delivery = f"; the text is {agent['delivery']}{work_suffix}" if agent["delivery"] else ""
        yield f"{agent['name']} runs {agent['harness']} in {agent['cwd']}{branch}{delivery}"
        if agent["note"]:
            yield agent["note"]

"""The commands that start agents."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.sending import (
    format_undelivered_messages,
    read_message_text,
    require_no_failures,
)
from oko.cli.dispatch import call_method, call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.working_directory import resolve_launch_directory
from oko.core.errors import Refusal, UsageError
lazy from oko.cli.attach_target import attach_to_target
lazy from oko.cli.raw_terminal import get_terminal_size
lazy from oko.cli.terminal_background import query_background


@runs("sessions start")
def start_session(args: Args) -> int:
    return _launch_agent(args, cwd=resolve_launch_directory(args.cwd, args.name, args.host))


@runs("sessions resume")
def resume_session(args: Args) -> int:
    if not args.all:
        if args.id is None:
            raise UsageError("oko sessions resume requires <id>, or --all")
        return _launch_agent(args)
    if any(args.params.values()) or args.passthrough or args.attach:
        raise UsageError(
            "oko sessions resume --all restores each session unchanged; it takes no ID, text or arguments"
        )
    reply = call_method(args, "sessions.resume_all", **get_inherited_settings())
    print_reply(args, reply, _format_resume_reply)
    if reply["failed"]:
        raise Refusal(
            "\n".join(f"{failure['name']} was not resumed: {failure['cause']}" for failure in reply["failed"])
        )
    return 0


def _format_resume_reply(reply: Any) -> Iterator[str]:
    for session in reply["resumed"]:
        yield from format_start_reply(session)
    for program in reply.get("skipped", ()):  # an older service has no such key
        yield f"{program['name']} is a plain program with no session; `{program['command']}` runs it again"
    if not any(reply.values()):
        yield "no session of the last shutdown is left; `oko sessions terminals --all` lists the others"


def _launch_agent(args: Args, /, **params: Any) -> int:
    params |= {**get_inherited_settings(), "args": args.passthrough, "text": read_message_text(args)}
    if not args.attach:
        print_reply(args, start_reply := call_operation(args, **params), format_start_reply)
        require_no_failures(start_reply)
        return 0
    start_reply = call_operation(args, **params, size=get_terminal_size(), wait=False)
    require_no_failures(start_reply)
    return attach_to_target(args, start_reply["id"])


def get_inherited_settings() -> dict[str, Any]:
    """Returns the environment, umask and terminal colour that a child of this process would get."""
    os.umask(umask := os.umask(0o077))
    settings: dict[str, Any] = {"env": dict(os.environ), "umask": umask}
    has_colour_source = (os.isatty(0) and os.isatty(1)) or "COLORFGBG" in os.environ
    if has_colour_source and (background_colour := query_background()):
        settings["background"] = background_colour
    return settings


def format_start_reply(start_reply: Any) -> Iterator[str]:
    session = f", session {start_reply['session']}" if start_reply["session"] else ""
    yield f"{start_reply['name']} runs {start_reply['harness']} in terminal {start_reply['id']}{session}"
    if start_reply["worktree"]:
        yield f"in the worktree {start_reply['worktree']}"
    if start_reply["delivery"]:
        yield f"the text is {start_reply['delivery']}"
    if start_reply.get("interrupted"):
        yield "its last turn was interrupted, and it waits for a message to continue"
    yield from format_undelivered_messages(start_reply)

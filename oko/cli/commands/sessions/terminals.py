"""The commands that show and drive broker terminals."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_operation
from oko.cli.output import filter_ended_agents, format_table, print_reply
from oko.cli.parser import Args
from oko.core.text import format_agent_state
lazy from oko.cli.attach_target import attach_to_target
lazy from oko.cli.commands.sessions.sending import format_undelivered_messages


@runs("sessions terminals")
def list_terminals(args: Args) -> None:
    def format_lines(reply: Any) -> Iterator[str]:
        terminals, notice = filter_ended_agents(reply["terminals"], include_ended=args.all)
        columns = ("name", "state", "harness", "pid", "id", "session")
        rows = (
            [format_agent_state(terminal) if key == "state" else terminal[key] for key in columns]
            for terminal in terminals
        )
        yield from format_table(columns, rows, "no terminals; `oko new` starts an agent in one")
        yield from notice

    print_reply(args, call_operation(args), format_lines)


@renders("sessions screen")
def format_screen(reply: Any) -> Iterator[str]:
    yield reply["screen"]


@runs("sessions attach")
def attach_session(args: Args) -> int:
    return attach_to_target(args, args.id, read_only=args.read_only, detach_key=args.detach_key)


@runs("sessions interrupt")
def interrupt_turn(args: Args) -> None:
    reply = call_operation(args)
    outcome = "was interrupted" if reply["interrupted"] else "is idle; no key was pressed"
    print_reply(args, reply, lambda _: [f"{args.id} {outcome}"])


@runs("sessions keys")
def press_keys(args: Args) -> None:
    print_reply(args, call_operation(args), lambda _: [f"pressed {' '.join(args.keys)}"])


@runs("sessions command")
def run_slash_command(args: Args) -> None:
    print_reply(args, call_operation(args, command=" ".join(args.words)), format_screen)


@renders("sessions discard")
def format_discarded_draft(reply: Any) -> Iterator[str]:
    yield f"discarded: {reply['draft']}" if reply["draft"] else "its input field was empty"


@runs("sessions end")
def end_session(args: Args) -> None:
    print_reply(args, call_operation(args), lambda reply: format_ended_agent(reply, args.id))


def format_ended_agent(reply: Any, name: str) -> Iterator[str]:
    yield f"{name} has ended"
    released_work = reply["released"]
    if released_work["role"]:
        yield f"released its role as {released_work['role']}"
    for key, label in ("instructions", "instructions"), ("defects", "work items"):
        if released_work[key]:
            yield f"released its {label}: {', '.join(released_work[key])}"
    if reply["worktree"]:
        yield f"its worktree is unchanged: {reply['worktree']}"
    yield from format_undelivered_messages(reply)

"""Ask agents one question, and print each one's answer."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.sending import read_message_text
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.targets import resolve_names
from oko.core.errors import Refusal


@runs("ask")
def ask_agents(args: Args) -> None:
    if args.text is None and args.text_of is None:
        args.names, args.text = None, args.names  # a single positional is the question
    if args.names is not None:
        ids = resolve_names(args, [args.names])
    else:
        ids = resolve_names(args, []) if args.executors_of is None and args.text and not args.message else []
    report = call_operation(args, ids=ids, text=read_message_text(args))
    print_reply(args, report, _format_replies)
    if report["failed"]:
        raise Refusal("\n".join(line for row in report["failed"] for line in _format_failure(row)))


def _format_replies(report: Any) -> Iterator[str]:
    """The answer of a single agent has no heading, so that a script can use it as it is."""
    if len(report["replies"]) == 1 and not report["failed"]:
        yield report["replies"][0]["text"]
        return
    for reply in report["replies"]:
        yield f"{reply['name'] or reply['session']}:"
        # The indent keeps an answer from imitating another agent's heading.
        yield from (f"  {line}".rstrip() for line in reply["text"].split("\n"))


def _format_failure(row: Any) -> Iterator[str]:
    yield f"{row['name'] or row['session']} did not answer: {row['cause']}"
    if row["text"]:
        yield "  its last text:"
        yield from (f"    {line}".rstrip() for line in row["text"].split("\n"))
    if row["command"]:
        yield f"  to {'wait for the answer' if row['pending'] else 'ask again'}: {row['command']}"

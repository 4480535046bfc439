"""`oko sessions agents` and `oko sessions search`, and how they and `messages` print transcript text."""

import os
import sys
lazy from collections.abc import Iterable, Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation, is_service_running
from oko.cli.ledger import get_root_variables
from oko.cli.output import filter_ended_agents, format_read_errors, print_json
from oko.cli.parser import Args
from oko.core.text import escape_control_characters
from oko.io.system.paths import resolve_path
lazy from oko.cli.agent_table import format_agent_table
lazy from oko.cli.fleet import print_fleet_agents
lazy from oko.cli.progress_bar import call_with_progress_bar


@runs("sessions agents")
def list_agents(args: Args) -> None:
    if args.fleet:
        print_fleet_agents(args)
        return
    cwd = resolve_path(os.path.expanduser(args.cwd)) if args.cwd else None
    reply = _call_with_progress(args, cwd=cwd)
    if args.json:
        print_json(reply)
        return
    width = (os.get_terminal_size().columns or 80) if sys.stdout.isatty() else None
    agents, notice = filter_ended_agents(
        reply["sessions"], include_ended=bool(args.all or args.state or args.hours)
    )
    print_transcript_lines([*format_agent_table(agents, width), *notice])
    if not reply["sessions"]:
        qualifier_text = " match" if cwd or args.harness or args.role or args.state else ""
        print(
            f"no agents{qualifier_text} in the last {args.hours or 24:g} hours; --hours N looks further back"
        )
    print_transcript_lines(_format_warnings(reply, "search is not complete yet"))


@runs("sessions search")
def search_transcripts(args: Args) -> None:
    reply = _call_with_progress(args, words=" ".join(args.words))
    if args.json:
        print_json(reply)
    else:
        print_transcript_lines(_format_matches(reply))


def _format_matches(reply: Any) -> Iterator[str]:
    for match in reply["matches"]:
        labels = (match["name"] or match["session"], match["kind"])
        yield format_entry_header(match["at"], *labels, agent=match["agent"], is_copied=match["copied"])
        yield f"  {match['text']}"
    if not reply["matches"]:
        yield "no matches so far" if reply["indexing"] else "no matches"
    if reply["more"]:
        yield f"these are the newest {len(reply['matches'])}; --limit N shows more"
    yield from _format_warnings(reply, "older matches may be missing")


def _format_warnings(reply: Any, consequence_text: str) -> Iterator[str]:
    if progress := reply["indexing"]:
        percent = 100 * progress["done"] // max(progress["total"], 1)
        yield f"still indexing ({percent}% of {progress['total'] / 1e6:,.0f} MB), so {consequence_text}"
    yield from format_read_errors(reply["unread"])


def _call_with_progress(args: Args, /, **overrides: Any) -> Any:
    should_show_progress = sys.stderr.isatty() and not args.socket and not is_service_running(args)
    call = call_with_progress_bar if should_show_progress else call_operation
    return call(args, **overrides, env=get_root_variables())


def format_entry_header(
    timestamp: str | None, *labels: str | None, agent: str | None, is_copied: bool
) -> str:
    return " ".join(
        filter(None, (timestamp or "-", *labels, agent and f"(sub-agent {agent})", "(copied)" * is_copied))
    )


def print_transcript_lines(lines: Iterable[str]) -> None:
    """Escapes control characters for a terminal, and for a pipeline at one, such as `| head`."""
    text = "".join(f"{line}\n" for line in lines)
    if sys.stdout.isatty() or (os.isatty(2) and not sys.stdout.seekable()):
        sys.stdout.write(escape_control_characters(text.replace("\r\n", "\n")))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.flush()

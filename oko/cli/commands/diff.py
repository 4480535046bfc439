"""Show what an agent has changed."""

import os
import sys
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.output import format_table, print_reply
from oko.cli.parser import Args
from oko.cli.work_requests import call_with_context
from oko.core.errors import Refusal
from oko.core.text import escape_control_characters

_DIFF_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}  # by a line's first character; `d` begins a file


@runs("diff")
def show_diff(args: Args) -> None:
    reply = call_with_context(args)
    if args.json or args.stat:
        print_reply(args, reply, _format_files)
    elif not os.isatty(1):
        sys.stdout.buffer.write(reply["patch"].encode())  # as `git apply` takes it
    elif os.environ.get("NO_COLOR") or not reply["patch"]:
        print(escape_control_characters(reply["patch"].replace("\r\n", "\n")) or "no changes\n", end="")
    else:
        lines = escape_control_characters(reply["patch"].replace("\r\n", "\n")).removesuffix("\n").split("\n")
        print("".join(f"\x1b[{_DIFF_COLOURS.get(line[:1], '')}m{line}\x1b[m\n" for line in lines), end="")
    if reply["truncated"]:
        raise Refusal(
            "the diff is over the size limit, and was cut; "
            f"`oko exec {reply['name']} -- git diff {reply['since'][:12]}` shows it"
        )


def _format_files(reply: Any) -> Iterator[str]:
    rows = ((file["added"], file["removed"], file["path"]) for file in reply["files"])
    return format_table(("added", "removed", "file"), rows, "no changes")

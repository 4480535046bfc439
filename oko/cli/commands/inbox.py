"""List what needs you, and mark it as read or unread."""

import time
from datetime import datetime
lazy from collections.abc import Callable, Iterator
lazy from typing import Any

from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.core.errors import Refusal
from oko.core.text import format_duration, truncate_to_line

_MAX_NAME_WIDTH = 32


def _format_name(item: Any) -> str:
    """An agent outside Oko has no name, so its title and the start of its id identify it."""
    if item["name"]:
        return str(item["name"])
    session, separator, host = item["session"].partition("@")
    title = truncate_to_line(item["title"] or "", _MAX_NAME_WIDTH - 11)
    return f"{title} ({session[:8]}{separator}{host})".lstrip()


def _format_heading(item: Any, name_width: int = 0) -> str:
    age_seconds = max(time.time() - datetime.fromisoformat(item["at"]).timestamp(), 0)
    age_text = f"{format_duration(round(age_seconds))} ago"
    return f"{item['id']}  {item['kind']:11}  {_format_name(item):{name_width}}  {age_text}"


@renders("inbox")
def format_inbox(reply: Any) -> Iterator[str]:
    items = reply["items"]
    name_width = max((len(_format_name(item)) for item in items), default=0)
    for item in items:
        yield (
            _format_heading(item, name_width)
            + "  (read)" * item["read"]
            + "  (quiet)" * item.get("quiet", False)
        )
        yield f"    {item['summary']}"
        yield f"    $ {item['command']}"
    if items:
        yield "\n`oko inbox read ID` shows an item in full, and marks it as read."
    elif not reply["errors"]:
        yield "Nothing needs you."
    for error in reply["errors"]:
        yield f"could not be read: {error['source']}: {error['cause']}"


@runs("inbox read")
def mark_read(args: Args) -> None:
    _set_read_flags(args, format_opened_items)


@runs("inbox unread")
def mark_unread(args: Args) -> None:
    _set_read_flags(args, format_unread_items)


def _set_read_flags(args: Args, format_items: Callable[[Any], Iterator[str]]) -> None:
    """The items of each machine succeed or fail together."""
    print_reply(args, reply := call_operation(args), format_items)
    if reply["errors"]:
        raise Refusal("\n".join(f"{error['source']}: {error['cause']}" for error in reply["errors"]))


def format_opened_items(reply: Any) -> Iterator[str]:
    for index, item in enumerate(reply["items"]):
        yield "\n" * bool(index) + _format_heading(item)
        # The margin prevents an agent's text from imitating a heading or a command.
        yield from (f"    | {line}".rstrip() for line in item["detail"].split("\n"))
        yield f"    $ {item['command']}"
    if not reply["items"]:
        yield "That agent has no inbox item."


def format_unread_items(reply: Any) -> Iterator[str]:
    for item in reply["items"]:
        yield f"{_format_heading(item)}  (unread)"
    if not reply["items"]:
        yield "That agent has no inbox item."

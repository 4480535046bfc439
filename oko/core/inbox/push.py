"""The values of a push, and its wording."""

import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import quote

from attrs import evolve, frozen

from oko.core.inbox.items import InboxItem
from oko.core.inbox.notifications import format_headline, list_most_urgent_items
from oko.core.text import truncate_to_line

_MAX_LISTED_AGENTS = 8
_MAX_LINE_WIDTH = 280
_FULLWIDTH_OFFSET = 0xFEE0  # from an ASCII punctuation character to its fullwidth form
# An underscore within a word is no emphasis. A colon before a space starts no link and no emoji.
_MARKUP_PATTERN = re.compile(r"[\\`*~|<>\[\]{}@#&$]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])")


@frozen
class PushMessage:
    title: str  # holds no name and no summary: Apprise does not escape a title for every service
    body: str


@frozen
class PushResult:
    url: str  # its index and scheme only
    cause: str | None  # of the failure


@frozen
class PushStatus:
    urls: int  # 0 if the configuration cannot be read
    failures: Sequence[PushResult] = ()  # of the URLs whose last attempt failed
    problems: Sequence[str] = ()  # of the installation or the configuration file, each with its remedy


def format_push(
    items: Iterable[InboxItem],
    is_name_allowed: Callable[[InboxItem], bool],
    *,
    include_summary: bool = False,
    public_origin: str | None = None,
) -> PushMessage:
    """One message for all `items`, with a line for the most urgent item of each agent."""
    urgent_items = list_most_urgent_items(items)
    lines = []
    for item in urgent_items[:_MAX_LISTED_AGENTS]:
        line = format_headline(item if is_name_allowed(item) else evolve(item, name=None))
        lines.append(neutralize_markup(f"{line}: {item.summary}" if include_summary else line))
        if public_origin:
            lines.append(build_item_link(public_origin, item.id))
    if unlisted_items := urgent_items[_MAX_LISTED_AGENTS:]:
        lines.append(f"and {len(unlisted_items)} more")
    title = f"Oko: {len(urgent_items)} agents need you" if len(urgent_items) > 1 else "Oko"
    return PushMessage(title, "\n".join(lines))


def build_item_link(public_origin: str, item_id: str) -> str:
    """Also encodes the characters that Markdown, or a link detector at the end of a URL, would drop."""
    encoded_id = quote(item_id, safe="", errors="replace")
    return f"{public_origin}/#/inbox/" + re.sub(r"[_~.]", lambda match: f"%{ord(match[0]):02X}", encoded_id)


def neutralize_markup(text: str) -> str:
    """Returns one line, with fullwidth forms in place of the characters of markup, mentions and links.

    Escaping is not enough: some services render Markdown in what Apprise sends them as plain text.
    """
    line = "".join(filter(str.isprintable, truncate_to_line(text, _MAX_LINE_WIDTH)))
    return _MARKUP_PATTERN.sub(lambda match: chr(ord(match[0]) + _FULLWIDTH_OFFSET), line)

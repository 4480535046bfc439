"""The wording of a notification. It quotes no agent: other users can read a process's arguments."""

from collections.abc import Iterable

from oko.core.inbox.items import InboxItem, InboxKind, sort_items
from oko.core.limits import MAX_NAME_CHARACTERS
from oko.core.text import escape_control_characters

_MAX_LISTED_AGENTS = 4
_PHRASE_BY_KIND = {
    InboxKind.PERMISSION: "asks for permission",
    InboxKind.QUESTION: "has a question",
    InboxKind.PLAN: "has a plan to review",
    InboxKind.STARTUP: "waits at a start-up dialog",
    InboxKind.DIED: "died",
    InboxKind.UNDELIVERED: "did not get a message",
    InboxKind.SIGN: "needs attention",
    InboxKind.FINISHED: "finished",
}


def format_notification(items: Iterable[InboxItem]) -> tuple[str, str]:
    """Returns one title and body for all `items`, with the most urgent item of each agent."""
    first_items = list_most_urgent_items(items)
    if len(first_items) == 1:
        return format_headline(first_items[0]), "Run `oko` to see it."
    lines = [format_headline(item) for item in first_items[:_MAX_LISTED_AGENTS]]
    if unlisted_items := first_items[_MAX_LISTED_AGENTS:]:
        lines.append(f"and {len(unlisted_items)} more")
    return f"{len(first_items)} agents need you", "\n".join(lines)


def list_most_urgent_items(items: Iterable[InboxItem]) -> list[InboxItem]:
    """One for each agent, most urgent first."""
    items_by_agent: dict[str, InboxItem] = {}
    for item in sort_items(items):
        items_by_agent.setdefault(item.agent_key, item)
    return list(items_by_agent.values())


def format_headline(item: InboxItem) -> str:
    name = item.name or f"Session {item.agent_key[:8]}"
    if item.host:  # its session id could be any text, and a push cannot hold `@`
        name = f"{(item.name or 'An agent').partition('@')[0][:MAX_NAME_CHARACTERS]} on {item.host}"
    return f"{escape_control_characters(name)} {_PHRASE_BY_KIND[item.kind]}"

"""The inbox's items, as every client receives them."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from attrs import frozen

from oko.core.agent_key import AgentKeyMixin
from oko.core.screen_state import Question


class InboxKind(StrEnum):
    """In order of urgency."""

    PERMISSION = "permission"
    QUESTION = "question"
    PLAN = "plan"
    STARTUP = "startup"
    DIED = "died"
    UNDELIVERED = "undelivered"
    SIGN = "sign"
    FINISHED = "finished"

    @property
    def is_removed_when_read(self) -> bool:
        return self in (InboxKind.DIED, InboxKind.UNDELIVERED, InboxKind.FINISHED)


_PRIORITY_BY_KIND = {kind: index for index, kind in enumerate(InboxKind)}


@frozen(kw_only=True)
class InboxDialog:
    id: str  # the `dialog` parameter of `sessions.answer`
    request: str
    questions: tuple[Question, ...] = ()
    answerable: bool = False  # through `sessions.answer`; otherwise only in the agent's own terminal


@frozen(kw_only=True)
class InboxItem(AgentKeyMixin):
    id: str
    kind: InboxKind
    session: str | None  # None while a start-up dialog prevents the CLI from opening a session
    name: str | None  # None outside Oko
    at: str
    summary: str  # one line
    command: str
    dialog: InboxDialog | None = None
    terminal: str | None = None  # None outside Oko
    read: bool = False
    detail: str = ""  # the whole text
    title: str | None = None  # the session's
    cwd: str | None = None
    evidence: str | None = None  # of a `finished` item whose turn edited, committed or ran a check
    sign: str | None = None  # the name of a `sign` item's sign
    work: str | None = None  # of a `finished` item that reports a passed `done`: the work item's id
    followed: bool = False  # of a `finished` item: a held message has opened a later turn
    host: str | None = None  # None for this machine
    quiet: bool = False  # its host is not connected, so this is its last known row

    @property
    def is_pending(self) -> bool:
        """Whether `inbox.list` returns it without `all`."""
        return not (self.read and self.kind.is_removed_when_read)


def count_pending_items(items: Iterable[InboxItem]) -> dict[str, int]:
    """By kind, most urgent first. A kind with no item is absent."""
    counts = Counter(item.kind for item in items if item.is_pending)
    return {kind.value: counts[kind] for kind in InboxKind if kind in counts}


def sort_items(items: Iterable[InboxItem]) -> list[InboxItem]:
    """By kind, and then oldest first."""
    return sorted(items, key=lambda item: (_PRIORITY_BY_KIND[item.kind], item.at, item.id))

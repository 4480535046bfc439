"""What the inbox stores about one agent, beyond what its sources show."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from attrs import evolve
from msgspec import Struct
from msgspec.structs import replace

from oko.core.inbox.items import InboxItem, InboxKind

MAX_REMOVED_MARKS = 8  # an item that leaves and returns, as across a restart, is not new
RETAINED_KINDS = (InboxKind.DIED, InboxKind.FINISHED)


class MarkState(StrEnum):
    UNREAD = "unread"
    READ = "read"
    SUPPRESSED = "suppressed"  # the operator was attached and active, so there is no item


class ItemMark(Struct, frozen=True, array_like=True, gc=False):
    at: str
    state: MarkState


class AgentMemory(Struct, frozen=True, rename="camel"):
    marks: Mapping[str, ItemMark] = {}  # by item id; the current items are last
    retained_items: tuple[InboxItem, ...] = ()  # they outlive the eviction of their transcript or terminal
    transcript: str | None = None  # deleting it removes them
    is_closed: bool = False  # as `InboxInput.is_closed` at the last update

    def set_read(self, item_ids: Collection[str], is_read: bool) -> AgentMemory:
        state = MarkState.READ if is_read else MarkState.UNREAD
        item_marks = {
            item_id: replace(mark, state=state)
            if item_id in item_ids and mark.state is not MarkState.SUPPRESSED
            else mark
            for item_id, mark in self.marks.items()
        }
        return replace(self, marks=item_marks)


def update_memory(
    memory: AgentMemory,
    candidates: Iterable[InboxItem],
    *,
    is_operator_active: bool,
    is_closed: bool,
    transcript: str | None,
    read_interval: tuple[str, str] = ("", ""),
) -> tuple[AgentMemory, list[InboxItem]]:
    """Returns the new memory, and the `candidates` that are items, with their stored `at` and `read`.

    A new `finished` item within `read_interval` starts as read.
    """
    current_marks, items = {}, []
    closed_item_ids = {item.id for item in memory.retained_items if memory.is_closed}
    for item in candidates:
        is_finished = item.kind is InboxKind.FINISHED
        state = MarkState.SUPPRESSED if is_finished and is_operator_active else MarkState.UNREAD
        if is_finished and read_interval[0] <= item.at < read_interval[1]:
            state = MarkState.READ
        mark = memory.marks.get(item.id) or ItemMark(item.at, state)
        # Only once, so that the operator can mark it unread afterwards.
        is_newly_closed = is_closed and item.id not in closed_item_ids
        if is_finished and is_newly_closed and mark.state is MarkState.UNREAD:
            mark = replace(mark, state=MarkState.READ)
        current_marks[item.id] = mark
        if mark.state is not MarkState.SUPPRESSED:
            items.append(evolve(item, at=mark.at, read=mark.state is MarkState.READ))
    removed_marks = [entry for entry in memory.marks.items() if entry[0] not in current_marks]
    item_marks = dict(removed_marks[-MAX_REMOVED_MARKS:]) | current_marks
    retained_items = tuple(item for item in items if item.kind in RETAINED_KINDS)
    return AgentMemory(item_marks, retained_items, transcript or memory.transcript, is_closed), items

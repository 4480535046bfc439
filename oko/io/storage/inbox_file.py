"""`inbox.json`: the read flags, and the items that outlive their sources."""

from msgspec import Struct, field

from oko.core.inbox.memory import AgentMemory
from oko.io.storage.documents import Document


class StoredPushState(Struct, frozen=True, rename="camel"):
    handled_ids: tuple[str, ...] = ()  # of the items that were pushed or read, oldest first
    operator_names: tuple[str, ...] = ()  # the agent names that the operator gave, oldest first
    present_until: float = 0.0


class StoredInbox(Struct, frozen=True):
    since: float  # an earlier turn or exit makes no item
    agents: dict[str, AgentMemory] = {}  # the least recently changed is first
    counts: dict[str, int] = {}  # of the pending items by kind, for `oko status --line` with no service
    push: StoredPushState = StoredPushState()
    host_item_ids: tuple[str, ...] = field(default=(), name="hostItemIds")  # those that are no longer new


INBOX_DOCUMENT = Document("inbox.json", StoredInbox, "the inbox", is_optional=True)

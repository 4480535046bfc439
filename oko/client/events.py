"""What the feed sends. Every event also has its `seq`."""

from collections.abc import Iterable, Iterator
from typing import Any

from attrs import Factory, frozen

from oko.client.codec import decode_response
from oko.core.agents import Agent
from oko.core.attention.ranking import Ranking
from oko.core.delivery.records import DeliveryRecord, Instruction
from oko.core.entries import Entry
from oko.core.errors import Forbidden, UsageError
from oko.core.governance.defects import Defect
from oko.core.inbox.items import InboxItem
from oko.core.roles import Role
from oko.core.work.rows import WorkRow
from oko.io.rpc.connection import NoService, encode_request_line, unwrap_result


@frozen
class Event:
    seq: int


@frozen
class HostLink:
    name: str
    connected: bool
    cause: str | None  # why it is not connected, or why some of its rows are missing


@frozen
class Snapshot(Event):
    """The first event, and the next after a client has fallen too far behind."""

    agents: list[Agent]
    roles: list[Role]
    attention: Ranking | None
    inbox: list[InboxItem] = Factory(list)  # also the read items
    work: list[WorkRow] = Factory(list)
    hosts: list[HostLink] = Factory(list)


@frozen
class AgentChanged(Event):
    key: str
    agent: Agent | None  # None once the agent is removed


@frozen
class RankingChanged(Event):
    ranking: Ranking


@frozen
class InboxChanged(Event):
    id: str
    item: InboxItem | None  # None once the item is removed


@frozen
class WorkChanged(Event):
    key: str
    row: WorkRow | None  # None once the row is removed


@frozen
class HostChanged(Event):
    name: str
    host: HostLink | None  # None once the host is removed


@frozen
class RoleChanged(Event):
    session: str
    role: Role | None


@frozen
class DeliveryChanged(Event):
    delivery: DeliveryRecord


@frozen
class DefectChanged(Event):
    defect: Defect


@frozen
class InstructionChanged(Event):
    instruction: Instruction


@frozen
class Messages(Event):
    session: str
    messages: list[Entry]


@frozen
class Screen(Event):
    terminal: str
    screen: str


# For each event type: its class, and the field, if any, that receives the frame's top-level keys.
_EVENT_TYPES: dict[str, tuple[type[Event], str | None]] = {
    "snapshot": (Snapshot, None),
    "agent": (AgentChanged, "agent"),
    "attention": (RankingChanged, "ranking"),
    "inbox": (InboxChanged, "item"),
    "role": (RoleChanged, "role"),
    "delivery": (DeliveryChanged, "delivery"),
    "defect": (DefectChanged, "defect"),
    "instruction": (InstructionChanged, "instruction"),
    "messages": (Messages, None),
    "screen": (Screen, None),
    "work": (WorkChanged, "row"),
    "host": (HostChanged, "host"),
}


FEED_CLOSED_MESSAGE = "the service has closed the feed"


def build_open_error(error: Exception) -> NoService:
    status = getattr(getattr(error, "response", error), "status_code", None)
    reason = f"HTTP {status}" if status else type(error).__name__
    return NoService(
        f"the feed did not open ({reason}): the service has stopped, or is at its limit of clients"
    )


def parse_event(frame: Any) -> Event | None:
    """None for a type that a newer service has added."""
    if frame.get("type") not in _EVENT_TYPES:
        return None
    cls, record_field = _EVENT_TYPES[frame["type"]]
    is_removed = frame.get("gone") or (cls is RoleChanged and frame["role"] is None)
    return decode_response(
        frame | ({record_field: None if is_removed else frame} if record_field else {}), cls
    )


def build_subscribe_requests(messages: Iterable[str], screens: Iterable[str]) -> Iterator[str]:
    for stream, agents in (("messages", messages), ("screen", screens)):
        if isinstance(agents, str):
            raise UsageError(f"the feed takes a list of agents, such as [{agents!r}], not a string")
        for agent in agents:
            yield encode_request_line("feed.subscribe", {"id": agent, "to": stream}).decode()


def is_reply(frame: Any) -> bool:
    """Raises the refusal if `frame` is an error reply."""
    if "jsonrpc" in frame:
        unwrap_result(frame)
    return "jsonrpc" in frame


def get_feed_url(status: Any) -> str:
    if not status["feed"]:
        raise Forbidden("the feed is the operator's; a session waits with `sessions.wait`")
    return str(status["feed"])

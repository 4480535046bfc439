"""The client's copy of the feed's agents and inbox."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from oko.tui.model.work import WORKTREES_INFIX, Location, WorkTable

type Json = dict[str, Any]

KIND_ORDER = ("permission", "question", "plan", "startup", "died", "undelivered", "sign", "finished")
_TEXT_FIELDS = (
    "harness",
    "title",
    "role",
    "state",
    "stateBasis",
    "model",
    "work",
    "cost",
    "contextPercent",
    "quiet",
)


def get_agent_key(record: Json) -> str:
    """`record` is an agent or an inbox item. Neither has a session during a start-up dialog."""
    return str(record["session"] or record["terminal"])


def get_label(record: Json) -> str:
    if record["name"]:
        return str(record["name"])
    return get_agent_key(record)[:8] + (f"@{host}" if (host := record.get("host")) else "")


def is_attachable(agent: Json) -> bool:
    return bool(agent["terminal"]) and agent["state"] != "ended"


def is_dismissible(item: Json) -> bool:
    """Whether marking `item` as read removes it from the inbox."""
    return item["kind"] in ("died", "undelivered", "finished")


def is_pending(item: Json) -> bool:
    return not (item["read"] and is_dismissible(item))


class RowChange(Enum):
    NONE = auto()  # such as a token count, which is not displayed
    TEXT = auto()
    POSITION = auto()  # its row may appear, leave or move


@dataclass
class Delivery:
    """The latest message that this UI sent to one agent."""

    status: str = "sending"
    message_id: str | None = None


class Fleet:
    def __init__(self) -> None:
        self.agents: dict[str, Json] = {}
        self.items: dict[str, Json] = {}
        self.sorted_items: list[Json] = []  # in inbox order, read ones included
        self.state_counts = Counter[str]()
        self.dialog_items: dict[str, Json] = {}  # by agent
        self.pending_count = 0
        self.repositories: dict[str, str] = {}  # a local directory's repository root, once it is resolved
        self.hosts: dict[str, Json] = {}  # by name
        self.deliveries: dict[str, Delivery] = {}
        self.work = WorkTable()
        self.is_loaded = False
        self._early_statuses: dict[str, str] = {}  # from events that preceded their send's response

    def load_snapshot(self, snapshot: Json) -> bool:
        """Returns whether an item is new since the previous snapshot. The first snapshot has no new item."""
        has_new_item = self.is_loaded and any(map(self.is_new_item, snapshot["inbox"]))
        self.agents = {get_agent_key(agent): agent for agent in snapshot["agents"]}
        self.state_counts = Counter(map(_get_counted_state, self.agents.values()))
        self.hosts = {host["name"]: host for host in snapshot.get("hosts", [])}
        self.items = {item["id"]: item for item in snapshot["inbox"]}
        self.sorted_items = sorted(self.items.values(), key=_get_sort_key)
        self.dialog_items = {get_agent_key(item): item for item in self.items.values() if item["dialog"]}
        self.pending_count = sum(map(is_pending, self.items.values()))
        self.work.load_rows(snapshot.get("work", []))  # an older service sends none
        self.deliveries.clear()  # their events may have been missed
        self.is_loaded = True
        return has_new_item

    def update_agent(self, event: Json) -> RowChange:
        if previous_agent := self.agents.pop(event["key"], None):
            self.state_counts[_get_counted_state(previous_agent)] -= 1
        if event.get("gone"):
            return RowChange.POSITION if previous_agent else RowChange.NONE
        self.agents[event["key"]] = event
        self.state_counts[_get_counted_state(event)] += 1
        if previous_agent is None or _get_agent_position(previous_agent) != _get_agent_position(event):
            return RowChange.POSITION
        has_new_text = any(previous_agent.get(field) != event.get(field) for field in _TEXT_FIELDS)
        return RowChange.TEXT if has_new_text else RowChange.NONE

    def update_item(self, event: Json) -> RowChange:
        if previous_agent := self.items.pop(event["id"], None):
            del self.sorted_items[
                bisect_left(self.sorted_items, _get_sort_key(previous_agent), key=_get_sort_key)
            ]
            self.pending_count -= is_pending(previous_agent)
            if self.dialog_items.get(key := get_agent_key(previous_agent)) is previous_agent:
                del self.dialog_items[key]
        if event.get("gone"):
            return RowChange.POSITION if previous_agent else RowChange.NONE
        self.items[event["id"]] = event
        insort(self.sorted_items, event, key=_get_sort_key)
        self.pending_count += is_pending(event)
        if event["dialog"]:
            self.dialog_items[get_agent_key(event)] = event
        preserves_position = previous_agent and _get_item_position(previous_agent) == _get_item_position(
            event
        )
        return RowChange.TEXT if preserves_position else RowChange.POSITION

    def update_work(self, event: Json) -> RowChange:
        return RowChange.POSITION if self.work.update_row(event) else RowChange.TEXT

    def update_host(self, event: Json) -> None:
        self.hosts.pop(event["name"], None)
        if not event.get("gone"):
            self.hosts[event["name"]] = event

    def is_host_connected(self, host: str) -> bool:
        return bool(self.hosts.get(host, {}).get("connected"))

    def describe_outage(self, host: str) -> str:
        cause = self.hosts.get(host, {}).get("cause")
        return f"{host} is not connected" + (f": {cause}" if cause else "")

    def is_new_item(self, item: Json) -> bool:
        return not item.get("gone") and item["id"] not in self.items and not item["read"]

    def update_delivery(self, event: Json) -> None:
        if delivery := self.deliveries.get(event["target"] or event["terminal"]):
            if delivery.message_id == event["id"]:
                delivery.status = event["delivery"]
            elif delivery.message_id is None and event["stage"] == "done":
                self._early_statuses[event["id"]] = event["delivery"]

    def record_send_result(self, key: str, status: str, message_id: str) -> None:
        self.deliveries[key] = Delivery(self._early_statuses.pop(message_id, status), message_id)

    def clear_submitted_deliveries(self) -> None:
        self.deliveries = {
            key: value
            for key, value in self.deliveries.items()
            if value.status not in ("submitted", "unconfirmed")
        }

    def get_repository(self, agent: Json) -> Location:
        host = agent.get("host")
        root = None if host else self.repositories.get(agent["cwd"])
        return Location(host, root or (agent["cwd"] or "").partition(WORKTREES_INFIX)[0])


def _get_counted_state(agent: Json) -> str:
    return "quiet" if agent.get("quiet") else str(agent["state"])


def _get_sort_key(item: Json) -> tuple[int, str, str]:
    rank = KIND_ORDER.index(item["kind"]) if item["kind"] in KIND_ORDER else len(KIND_ORDER)
    return rank, item["at"], item["id"]


def _get_item_position(item: Json) -> tuple[object, ...]:
    return _get_sort_key(item), is_pending(item), item["name"], item["session"], item["terminal"]


def _get_agent_position(agent: Json) -> tuple[object, ...]:
    return agent["name"], agent["cwd"], agent["supervisor"], agent["terminal"], agent["state"] == "ended"

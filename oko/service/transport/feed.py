"""The feed's events: each change to the shared snapshots, numbered, and encoded once for all clients."""

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import trio
from attrs import evolve

from oko.actors.runtime import Actor, DirtyKeySet, Topic
from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import HostState
from oko.core.agents import Agent
from oko.core.inbox.items import sort_items
from oko.core.limits import MAX_FEED_BACKLOG
from oko.core.text import format_cost, format_percent
from oko.core.times import format_time
from oko.core.work.rows import sort_rows
from oko.io.storage.codec import unstructure

_COUNTER_INTERVAL_SECONDS = 5.0  # between a brief client's events that change only an agent's counters


class FeedEvent(NamedTuple):
    frame: str
    is_detail: bool  # a client that connected with `brief=1` does not receive it


class FeedBroadcaster:
    """Holds the sequence number and the listeners, which survive a crash of the feed's actor."""

    def __init__(self, hosts: HostState | None = None) -> None:
        self.hosts = hosts or HostState()
        self.events = Topic[FeedEvent]()
        self.sequence_number = 0

    def encode_frame(self, kind: str, body: dict[str, object]) -> str:
        header = {"type": kind, "seq": self.sequence_number, "at": format_time(time.time())}
        if kind == "inbox":  # an item's own `at` gives its age and its order
            return msgspec.json.encode(header | body).decode()
        return msgspec.json.encode(header | body | header).decode()

    def publish_event(self, kind: str, body: dict[str, object], *, is_detail: bool = False) -> None:
        self.sequence_number += 1
        self.events.publish_event(FeedEvent(self.encode_frame(kind, body), is_detail))

    def encode_snapshot(self, fleet: FleetState) -> str:
        hosts, now = self.hosts, time.time()
        remote_agents = (hosts.agents[key].build_agent(now) for key in sorted(hosts.agents))
        body = {
            "agents": [*map(fleet.build_agent, sorted(fleet.get_agent_keys())), *remote_agents],
            "roles": list(fleet.roles.values()),
            "attention": fleet.ranking.get(""),
            "inbox": sort_items([*fleet.inbox.values(), *hosts.inbox.values()]),
            "work": sort_rows([*fleet.work_rows.values(), *hosts.work_rows.values()]),
            "hosts": [_describe_host(hosts, name) for name in sorted(hosts.statuses)],
        }
        return self.encode_frame("snapshot", unstructure(body))


class FeedActor(Actor):
    """Relays changes only while a client listens, so that they cost nothing otherwise."""

    def __init__(self, fleet: FleetState, broadcaster: FeedBroadcaster) -> None:
        self._fleet = fleet
        self._hosts = broadcaster.hosts
        self._broadcaster = broadcaster
        self._relay_scope: trio.CancelScope | None = None
        self._published_agents: dict[str, tuple[Agent, float | None]] = {}
        self._brief_event_sent_at: dict[str, float] = {}  # by agent

    async def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        await self.update_relay()

    async def update_relay(self) -> None:
        """Returns once every later change will be published, if anyone listens."""
        has_listeners = self._broadcaster.events.subscriber_count > 0
        if has_listeners and self._relay_scope is None:
            self._relay_scope = await self._nursery.start(self._relay_changes)
        elif self._relay_scope and not has_listeners:
            self._relay_scope.cancel()
            self._relay_scope = None
        self._published_agents.clear()  # a new client's snapshot may fall between two equal states

    async def _relay_changes(self, task_status: trio.TaskStatus[trio.CancelScope]) -> None:
        fleet, agents, roles, rankings = self._fleet, DirtyKeySet(), DirtyKeySet(), DirtyKeySet()
        inbox_items, work_rows, host_names = DirtyKeySet(), DirtyKeySet(), DirtyKeySet()

        def on_usage_change(session: str) -> None:
            if fleet.has_agent(session):  # a listing also summarizes inactive sessions
                agents.add_key(session)

        with (
            fleet.subscribe(agents.add_key),
            fleet.usage.subscribe(on_usage_change),
            fleet.roles.subscribe(roles.add_key),
            fleet.ranking.subscribe(rankings.add_key),
            fleet.inbox.subscribe(inbox_items.add_key),
            fleet.work_rows.subscribe(work_rows.add_key),
            self._hosts.agents.subscribe(agents.add_key),
            self._hosts.inbox.subscribe(inbox_items.add_key),
            self._hosts.work_rows.subscribe(work_rows.add_key),
            self._hosts.statuses.subscribe(host_names.add_key),
            fleet.change_events.subscribe(backlog=16 * MAX_FEED_BACKLOG) as events,
        ):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._publish_changes, agents, self._publish_agent)
                nursery.start_soon(self._publish_changes, roles, self._publish_role)
                nursery.start_soon(self._publish_changes, rankings, self._publish_ranking)
                nursery.start_soon(self._publish_changes, inbox_items, self._publish_inbox_item)
                nursery.start_soon(self._publish_changes, work_rows, self._publish_work_row)
                nursery.start_soon(self._publish_changes, host_names, self._publish_host)
                task_status.started(nursery.cancel_scope)
                async for event in events:
                    self._broadcaster.publish_event(event.type, unstructure(event.record))
                raise OverflowError("the feed fell behind the registers")

    async def _publish_changes(self, changes: DirtyKeySet, publish_change: Callable[[str], None]) -> None:
        while True:
            await changes.wait()
            for key in changes.drain_keys():
                publish_change(key)

    def _publish_agent(self, key: str) -> None:
        if mirrored_agent := self._hosts.agents.get(key):  # its host limits the rate of its counters
            self._broadcaster.publish_event(
                "agent", {"key": key} | unstructure(mirrored_agent.build_agent(time.time()))
            )
            return
        if not self._fleet.has_agent(key):
            self._published_agents.pop(key, None)
            self._brief_event_sent_at.pop(key, None)
            self._broadcaster.publish_event("agent", {"key": key, "gone": True})
            return
        agent = self._fleet.build_agent(key)
        # Growth of `silent_seconds` is not a change. A new record, which resets it, is one.
        comparison_key = evolve(agent, silent_seconds=0), self._fleet.get_last_active_at(key)
        if (previous_value := self._published_agents.get(key)) != comparison_key:
            self._published_agents[key] = comparison_key
            is_detail = (
                previous_value is not None
                and _format_usage(previous_value[0]) == _format_usage(agent)
                and evolve(
                    previous_value[0],
                    tokens=agent.tokens,
                    cost=agent.cost,
                    context_percent=agent.context_percent,
                )
                == comparison_key[0]
                and trio.current_time() < self._brief_event_sent_at[key] + _COUNTER_INTERVAL_SECONDS
            )
            if not is_detail:
                self._brief_event_sent_at[key] = trio.current_time()
            self._broadcaster.publish_event("agent", {"key": key} | unstructure(agent), is_detail=is_detail)

    def _publish_role(self, session: str) -> None:
        role = self._fleet.roles.get(session)
        self._broadcaster.publish_event(
            "role", unstructure(role) if role else {"session": session, "role": None}
        )

    def _publish_inbox_item(self, item_id: str) -> None:
        item = self._fleet.inbox.get(item_id) or self._hosts.inbox.get(item_id)
        self._broadcaster.publish_event("inbox", unstructure(item) if item else {"id": item_id, "gone": True})

    def _publish_work_row(self, key: str) -> None:
        row = self._fleet.work_rows.get(key) or self._hosts.work_rows.get(key)
        self._broadcaster.publish_event("work", unstructure(row) if row else {"key": key, "gone": True})

    def _publish_host(self, name: str) -> None:
        self._broadcaster.publish_event("host", _describe_host(self._hosts, name))

    def _publish_ranking(self, key: str) -> None:
        self._broadcaster.publish_event("attention", unstructure(self._fleet.ranking[key]), is_detail=True)


def _describe_host(hosts: HostState, name: str) -> dict[str, object]:
    if status := hosts.statuses.get(name):
        return {"name": name, "connected": status.is_connected, "cause": status.cause}
    return {"name": name, "gone": True}


def _format_usage(agent: Agent) -> tuple[str | None, str | None]:
    return format_cost(agent.cost, has_unpriced=agent.has_unpriced), format_percent(agent.context_percent)

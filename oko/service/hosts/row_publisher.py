"""Pushes this machine's own rows through one link: a snapshot, and then each row that changes."""

from collections.abc import Awaitable, Callable
from itertools import batched
from typing import Any

import msgspec
import trio
from attrs import evolve

from oko.actors.runtime import DirtyKeySet, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.core.agents import Agent
from oko.core.change_events import ChangeEvent
from oko.core.delivery.records import DeliveryRecord
from oko.core.hosts.protocol import DELIVERIES_NOTIFICATION, ROWS_NOTIFICATION, AgentRow
from oko.core.limits import MAX_FEED_BACKLOG, MAX_HOST_ROW_BYTES, MAX_ROWS_PER_FRAME
from oko.core.token_totals import TokenTotals
from oko.io.storage.codec import encode
from oko.io.system.repository import read_branch

_BATCH_SECONDS = 0.02
_COUNTER_INTERVAL_SECONDS = 5.0  # between the rows of an agent that change only its counters


class RowPublisher:
    def __init__(self, fleet: FleetState, send_frame: Callable[[bytes], Awaitable[None]]) -> None:
        self._fleet = fleet
        self._send_frame = send_frame
        self._agent_keys, self._item_ids, self._work_keys = DirtyKeySet(), DirtyKeySet(), DirtyKeySet()
        self._deferred_keys: set[str] = set()
        self._sent_agents: dict[str, tuple[Agent, float]] = {}  # with the time of its last record
        self._flush_timer, self._counter_timer = WakeupTimer(), WakeupTimer()
        self._flush_lock = trio.Lock()

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Is started once the snapshot is sent."""
        fleet = self._fleet

        def track_keys(keys: DirtyKeySet) -> Callable[[str], None]:
            def add_key(key: str) -> None:
                keys.add_key(key)
                self._flush_timer.schedule_in(0)

            return add_key

        add_agent, add_item, add_work = map(track_keys, (self._agent_keys, self._item_ids, self._work_keys))
        with (
            fleet.subscribe(add_agent),
            fleet.usage.subscribe(add_agent),
            fleet.inbox.subscribe(add_item),
            fleet.work_rows.subscribe(add_work),
            fleet.change_events.subscribe(backlog=16 * MAX_FEED_BACKLOG) as events,
        ):
            for add_key, keys in (
                (add_agent, fleet.get_agent_keys()),
                (add_item, fleet.inbox),
                (add_work, fleet.work_rows),
            ):
                for key in keys:
                    add_key(key)
            await self.flush_changes()
            await self._send_notification(ROWS_NOTIFICATION, {"completesSnapshot": True})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._flush_on_timer)
                nursery.start_soon(self._flush_counters)
                task_status.started()
                await self._report_deliveries(events)

    async def flush_changes(self, *, include_counters: bool = False) -> None:
        async with self._flush_lock:
            fleet, agents = self._fleet, self._drain_agents(include_counters)
            inbox_items = {key: fleet.inbox.get(key) for key in self._item_ids.drain_keys()}
            work_rows = {key: fleet.work_rows.get(key) for key in self._work_keys.drain_keys()}
            directories = {agent.cwd for agent in agents.values() if agent and agent.cwd}
            branches = await trio.to_thread.run_sync(_read_branches, directories) if directories else {}
            agent_rows = {
                key: agent and AgentRow(agent, self._find_work_title(agent), branches.get(agent.cwd or ""))
                for key, agent in agents.items()
            }
            await self._send_rows("agents", agent_rows)
            # The item of a text that this machine sent to its own host is not this machine's.
            await self._send_rows(
                "inbox", {key: None if item and item.host else item for key, item in inbox_items.items()}
            )
            await self._send_rows("work", work_rows)
            if any(row is None or row.failure for row in work_rows.values()):  # a first text may be dropped
                await self._send_notification(DELIVERIES_NOTIFICATION, {"messages": []})

    def _drain_agents(self, include_counters: bool) -> dict[str, Agent | None]:
        """Returns the agents that have changed, with None for one that is gone."""
        fleet, keys = self._fleet, self._agent_keys.drain_keys()
        changes: dict[str, Agent | None] = {}
        if include_counters:
            keys, self._deferred_keys = keys | self._deferred_keys, set()
        for key in keys:
            sent_agent = self._sent_agents.get(key)
            if not fleet.has_agent(key):
                if self._sent_agents.pop(key, None):
                    changes[key] = None
                continue
            agent = fleet.build_agent(key)
            current_agent = evolve(agent, silent_seconds=0), fleet.get_last_active_at(key)
            if current_agent == sent_agent:
                continue
            if (
                sent_agent
                and not include_counters
                and _clear_counters(sent_agent[0]) == _clear_counters(agent)
            ):
                self._deferred_keys.add(key)
                self._counter_timer.schedule_in(_COUNTER_INTERVAL_SECONDS)
            else:
                self._sent_agents[key], changes[key] = current_agent, agent
        return changes

    def _find_work_title(self, agent: Agent) -> str | None:
        workspace = self._fleet.work.find_workspace(agent.agent_key) if agent.work else None
        if workspace and workspace.item and workspace.item.id == agent.work:
            return workspace.item.title
        return next((work.title for work in self._fleet.open_work.get(agent.agent_key, ())), None)

    async def _flush_on_timer(self) -> None:
        while True:
            await self._flush_timer.wait()
            await self._wait_for_batch()
            await self.flush_changes()

    async def _wait_for_batch(self) -> None:
        """The delay follows any fan-out, so that the other machine has first stored and shown its reply."""
        await self._fleet.fan_out_gate.wait_for_release()
        await trio.sleep(_BATCH_SECONDS)

    async def _flush_counters(self) -> None:
        while True:
            await self._counter_timer.wait()
            await self.flush_changes(include_counters=True)

    async def _report_deliveries(self, events: trio.MemoryReceiveChannel[ChangeEvent]) -> None:
        async for event in events:
            await self._wait_for_batch()
            batch = [
                event,
                *(events.receive_nowait() for _ in range(events.statistics().current_buffer_used)),
            ]
            ids = {event.record.id for event in batch if isinstance(event.record, DeliveryRecord)}
            if ids:
                await self._send_notification(DELIVERIES_NOTIFICATION, {"messages": sorted(ids)})
        raise OverflowError("a link fell behind the registers")

    async def _send_rows(self, table: str, rows: dict[str, Any]) -> None:
        """A batch that is over the limit of a table is sent row by row, so that no frame exceeds its own."""
        for batch in batched(rows.items(), MAX_ROWS_PER_FRAME, strict=False):
            data = encode(dict(batch))
            parts = [data] if len(data) <= MAX_HOST_ROW_BYTES else [encode(dict([row])) for row in batch]
            for part in parts:
                await self._send_notification(ROWS_NOTIFICATION, {table: msgspec.Raw(part)})

    async def _send_notification(self, method: str, params: dict[str, object]) -> None:
        await self._send_frame(msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params}))


def _clear_counters(agent: Agent) -> Agent:
    return evolve(agent, silent_seconds=0, tokens=TokenTotals(), cost=None, context_percent=None)


def _read_branches(directories: set[str]) -> dict[str, str | None]:
    return {directory: read_branch(directory) for directory in directories}

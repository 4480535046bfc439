"""Keeps the inbox current. A change re-derives the items of one agent only."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import trio
from attrs import evolve

from oko.actors.inbox.host_items import HostItemTracker
from oko.actors.inbox.inputs import InputBuilder
from oko.actors.inbox.notifier import DesktopNotifier
from oko.actors.inbox.push_notifier import PushNotifier
from oko.actors.inbox.requests import RequestCache
from oko.actors.runtime import Actor, DirtyKeySet, ObservableMap, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import HostState
from oko.core.attention.signs import OVERLAP_SIGN
from oko.core.errors import Refusal
from oko.core.inbox.agent_input import RETENTION_SECONDS
from oko.core.inbox.items import InboxItem, InboxKind, count_pending_items, sort_items
from oko.core.inbox.memory import AgentMemory, update_memory
from oko.core.inbox.operator_events import (
    ControlToggled,
    OperatorAttended,
    OperatorDetached,
    OperatorEvent,
    OperatorNamedAgent,
    OperatorPresent,
    OperatorReadAnswer,
    OperatorReplied,
)
from oko.core.inbox.rules import derive_items
from oko.core.roles import RoleName, get_supervisor, list_executors
from oko.core.times import format_time
from oko.io.push.sender import PushSender
from oko.io.storage.attention_files import get_control_enabled_at
from oko.io.storage.config import find_message_refusal
from oko.io.storage.inbox_file import INBOX_DOCUMENT, StoredInbox, StoredPushState
from oko.io.system.home import Home

FIRST_RUN_LOOKBACK_SECONDS = 3600.0
MAX_REMEMBERED_AGENTS = 5000
_OPERATOR_ACTIVE_SECONDS = 60.0  # after attaching, or after the last key
_SAVE_DELAY_SECONDS = 1.0
_EMPTY_MEMORY = AgentMemory()


class InboxActor(Actor):
    def __init__(
        self,
        home: Home,
        fleet: FleetState,
        item_map: ObservableMap[InboxItem],
        hosts: HostState,
        push_sender: PushSender | None = None,
    ) -> None:
        self._home = home
        self._fleet = fleet
        self._item_map = item_map  # the operator's items, by id
        self._delegated_items: dict[str, InboxItem] = {}  # those that go to a supervisor instead
        self._item_ids: dict[str, list[str]] = {}  # of both, by agent
        stored_inbox = INBOX_DOCUMENT.read_best_effort(home)
        now = time.time()
        # A stored time is in the future after the clock was set back.
        self._start_timestamp = (
            min(stored_inbox.since, now) if stored_inbox else now - FIRST_RUN_LOOKBACK_SECONDS
        )
        self._notify_since = "" if stored_inbox else format_time(now)
        self._agent_memories = dict(stored_inbox.agents) if stored_inbox else {}
        self._is_saved = stored_inbox is not None
        self._input_builder = InputBuilder(home, fleet)
        self._operator_active_until: dict[str, float] = {}  # by terminal, on trio's clock
        self._read_intervals: dict[str, tuple[str, str]] = {}  # of each agent's last answer to `oko ask`
        self._is_control_enabled = bool(get_control_enabled_at(home))
        self._notifier = DesktopNotifier(home, fleet, hosts, self.save_inbox)
        host_item_ids = stored_inbox.host_item_ids if stored_inbox else ()
        self._host_item_tracker = HostItemTracker(hosts.inbox, host_item_ids, self._schedule_save)
        self._push_notifier = PushNotifier(
            home,
            push_sender or PushSender(home),
            [item_map, hosts.inbox],
            stored_inbox.push if stored_inbox else StoredPushState(),
            self._schedule_save,
            self.save_inbox,
        )
        self._dirty_keys = DirtyKeySet()
        self._running_supervisors: set[str] = set()
        self._recheck_times: dict[str, float] = {}  # by agent
        self._recheck_timer, self._save_timer = WakeupTimer(), WakeupTimer()
        self._save_lock = trio.Lock()

    async def start(self, nursery: trio.Nursery) -> None:
        self._item_map.replace_values({})  # a crashed instance's
        self._request_cache = RequestCache(nursery, self._dirty_keys.add_key)
        await nursery.start(self._track_changes, nursery)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._run_rechecks)
        nursery.start_soon(self._save_on_timer)
        nursery.start_soon(self._notifier.run)
        nursery.start_soon(
            self._host_item_tracker.run, self._notifier.new_item_ids.add_key, self._notify_since
        )
        nursery.start_soon(self._push_notifier.run, self._notify_since)
        if not self._is_saved:
            self._save_timer.schedule_in(0)

    def close(self) -> None:
        if not self._is_saved:
            INBOX_DOCUMENT.write_best_effort(self._home, self._build_document())

    # Messages

    def wait_until_ready(self) -> None:
        """Returns once it receives the operator's events."""

    async def list_items(self, *, include_delegated: bool = False) -> list[InboxItem]:
        """In no order. Includes the read items."""
        self._apply_changes()
        await self._request_cache.wait_until_loaded()
        self._apply_changes()
        return [*self._item_map.values(), *(self._delegated_items.values() if include_delegated else ())]

    async def set_read(self, items: Sequence[InboxItem], is_read: bool) -> list[InboxItem]:
        """Returns those of `items` that still exist, once their flags are on disk."""
        for item in items:
            self._set_read(item.agent_key, [item.id], is_read)
        await self.save_inbox()
        return sort_items(filter(None, (self._item_map.get(item.id) for item in items)))

    async def save_inbox(self) -> None:
        """Raises Refusal if the file cannot be written."""
        async with self._save_lock:
            if self._is_saved:
                return
            self._evict_memories()
            self._is_saved = True
            try:
                await trio.to_thread.run_sync(INBOX_DOCUMENT.write, self._home, self._build_document())
            except BaseException:
                self._is_saved = False
                raise

    # Tasks

    async def _track_changes(self, nursery: trio.Nursery, task_status: trio.TaskStatus[None]) -> None:
        fleet, add_key = self._fleet, self._dirty_keys.add_key
        with (
            fleet.subscribe(add_key),
            fleet.reported_statuses.subscribe(add_key),  # also of a session with no transcript yet
            fleet.ranking.subscribe(lambda _: self._add_dirty_keys(self._input_builder.refresh_signs())),
            fleet.operator_events.subscribe(backlog=1 << 16) as events,
        ):
            self._add_dirty_keys(self._input_builder.refresh_signs())
            self._add_dirty_keys([*fleet.get_agent_keys(), *fleet.reported_statuses, *self._agent_memories])
            self._add_dirty_keys(fleet.undelivered)  # also of a host's agents
            nursery.start_soon(self._handle_operator_events, events)
            task_status.started()
            while True:
                await self._dirty_keys.wait()
                self._apply_changes()

    async def _handle_operator_events(self, events: trio.MemoryReceiveChannel[OperatorEvent]) -> None:
        async for event in events:
            match event:
                case OperatorReplied(agent_key, sent_at):
                    self._mark_agent_read(agent_key, 0.0, sent_at)
                case OperatorReadAnswer(agent_key, asked_at, answered_by):
                    self._read_intervals[agent_key] = format_time(asked_at), format_time(answered_by)
                    self._mark_agent_read(agent_key, asked_at, answered_by)
                case OperatorPresent():
                    self._push_notifier.record_presence()
                case OperatorNamedAgent(name):
                    self._push_notifier.record_operator_name(name)
                case OperatorAttended(terminal):
                    self._push_notifier.record_presence()
                    self._operator_active_until[terminal] = trio.current_time() + _OPERATOR_ACTIVE_SECONDS
                    if status := self._fleet.terminals.get(terminal):
                        self._mark_agent_read(status.launch.key, 0.0, time.time())
                case OperatorDetached(terminal):
                    self._operator_active_until.pop(terminal, None)
                case ControlToggled():
                    self._is_control_enabled = bool(get_control_enabled_at(self._home))
                    self._add_dirty_keys(self._fleet.roles)
                    self._schedule_save()  # for the stored counts
        raise OverflowError("the inbox fell behind the operator's events")

    async def _run_rechecks(self) -> None:
        while True:
            await self._recheck_timer.wait()
            now = time.time()
            for key, recheck_at in self._recheck_times.items():
                if recheck_at <= now:
                    self._dirty_keys.add_key(key)
                else:
                    self._recheck_timer.schedule_in(recheck_at - now)

    async def _save_on_timer(self) -> None:
        while True:
            await self._save_timer.wait()
            with suppress(Refusal):  # the next change tries again
                await self.save_inbox()

    # State

    def _add_dirty_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._dirty_keys.add_key(key)

    def _apply_changes(self) -> None:
        while keys := self._dirty_keys.drain_keys():
            for key in keys:
                self._track_supervisor(key)
                self._refresh_agent(key)

    def _track_supervisor(self, key: str) -> None:
        role = self._fleet.roles.get(key)
        is_running = bool(role and role.role is RoleName.SUPERVISOR and self._fleet.is_running(key))
        if is_running != (key in self._running_supervisors):
            self._running_supervisors ^= {key}
            self._add_dirty_keys(list_executors(self._fleet.roles, key))

    def _refresh_agent(self, key: str) -> None:
        memory = self._agent_memories.get(key, _EMPTY_MEMORY)
        source = self._input_builder.build_input(key, memory, self._start_timestamp)
        if request := self._request_cache.get_request(key, source.request_source):
            source = evolve(source, request=request)
        is_operator_active = trio.current_time() < self._operator_active_until.get(
            source.agent.terminal or "", -math.inf
        )
        new_memory, items = update_memory(
            memory,
            derive_items(source),
            is_operator_active=is_operator_active,
            is_closed=source.is_closed,
            transcript=source.activity.transcript if source.activity else None,
            read_interval=self._read_intervals.get(key, ("", "")),
        )
        if new_memory.marks:
            self._store_memory(key, new_memory)
        self._publish_items(key, items)
        for item in items:
            is_new = item.id not in memory.marks and item.at >= self._notify_since
            if is_new and not (is_operator_active and source.running_terminal):
                self._notifier.new_item_ids.add_key(item.id)
        self._recheck_times.pop(key, None)
        if (recheck_at := source.recheck_at) < math.inf:
            self._recheck_times[key] = recheck_at
            self._recheck_timer.schedule_in(recheck_at - source.now)

    def _publish_items(self, key: str, items: Sequence[InboxItem]) -> None:
        item_ids = [item.id for item in items]
        for item_id in set(self._item_ids.pop(key, ())).difference(item_ids):
            self._item_map.remove_key(item_id)
            self._delegated_items.pop(item_id, None)
            self._schedule_save()  # for the stored counts
        if items:
            self._item_ids[key] = item_ids
        for item in items:
            if (item.kind is InboxKind.FINISHED or item.sign == OVERLAP_SIGN) and self._is_supervised(key):
                self._delegated_items[item.id] = item
                self._item_map.remove_key(item.id)
            else:
                self._delegated_items.pop(item.id, None)
                self._item_map.set_value(item.id, item)

    def _is_supervised(self, key: str) -> bool:
        """The control pass cannot reach a supervisor outside Oko, or one that takes no message."""
        supervisor = get_supervisor(self._fleet.roles, key)
        terminal = self._fleet.get_terminal(supervisor)
        if not (self._is_control_enabled and terminal and terminal.is_running):
            return False
        return find_message_refusal(self._home, terminal.launch) is None

    def _mark_agent_read(self, key: str, since_time: float, until_time: float) -> None:
        """Leaves the items from `until_time` on, such as the answer to a reply."""
        if memory := self._agent_memories.get(key):
            start, end = format_time(since_time), format_time(until_time)
            item_ids = [item_id for item_id, mark in memory.marks.items() if start <= mark.at < end]
            self._set_read(key, item_ids, True)

    def _set_read(self, key: str, item_ids: list[str], is_read: bool) -> None:
        if (memory := self._agent_memories.get(key)) and self._store_memory(
            key, memory.set_read(item_ids, is_read)
        ):
            self._refresh_agent(key)

    def _store_memory(self, key: str, memory: AgentMemory) -> bool:
        """Returns whether it differs from the stored one."""
        if memory == self._agent_memories.get(key):
            return False
        self._agent_memories.pop(key, None)
        self._agent_memories[key] = memory
        self._schedule_save()
        return True

    def _schedule_save(self) -> None:
        self._is_saved = False
        self._save_timer.schedule_in(_SAVE_DELAY_SECONDS)

    def _evict_memories(self) -> None:
        """Evicts those whose items have expired, and then the oldest above MAX_REMEMBERED_AGENTS."""
        fleet, cutoff_time = self._fleet, format_time(time.time() - RETENTION_SECONDS)
        for key, memory in list(self._agent_memories.items()):
            is_expired = all(mark.at < cutoff_time for mark in memory.marks.values())
            if is_expired or len(self._agent_memories) > MAX_REMEMBERED_AGENTS:
                if not (fleet.has_agent(key) or key in fleet.reported_statuses):
                    del self._agent_memories[key]
                    self._read_intervals.pop(key, None)
                self._dirty_keys.add_key(key)

    def _build_document(self) -> StoredInbox:
        return StoredInbox(
            self._start_timestamp,
            dict(self._agent_memories),
            count_pending_items(self._item_map.values()),
            self._push_notifier.build_stored_state(),
            self._host_item_tracker.list_seen_ids(),
        )

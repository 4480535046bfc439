"""Pushes each item that stays unread while the operator is away, once."""

import logging
import math
import re
import time
from collections import ChainMap
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any, cast

import trio

from oko.actors.runtime import DirtyKeySet, ObservableMap, WakeupTimer
from oko.core.errors import Refusal
from oko.core.inbox.items import InboxItem
from oko.core.inbox.push import format_push
from oko.core.inbox.push_settings import format_url_label
from oko.core.program_summary import COMMAND_HARNESS
from oko.io.push.sender import PushSender, require_apprise
from oko.io.storage.config import Config, load_config
from oko.io.storage.inbox_file import StoredPushState
from oko.io.system.home import Home

UNREAD_SECONDS = 5.0  # an item that leaves or is read within this time is not pushed
PRESENCE_SECONDS = 60.0  # after the operator's last input
MIN_INTERVAL_SECONDS = 10.0
BURST_SIZE, REFILL_SECONDS = 10, 120.0  # of the token bucket that limits the rate
RETRY_DELAYS_SECONDS = (15.0, 60.0, 300.0)
MAX_REMOVED_IDS = 2000  # an item that leaves and returns, as across a restart, is not new
MAX_OPERATOR_NAMES = 1000
_CONFIG_RETRY_SECONDS = 60.0
_MIN_CHECK_INTERVAL_SECONDS = 1.0

log = logging.getLogger(__name__)


def evict_removed_ids(item_ids: dict[str, None], current_ids: Container[str]) -> None:
    """Of the `item_ids` that are not current, keeps the last MAX_REMOVED_IDS."""
    if len(item_ids) > MAX_REMOVED_IDS:
        removed_ids = [item_id for item_id in item_ids if item_id not in current_ids]
        for item_id in islice(removed_ids, max(len(removed_ids) - MAX_REMOVED_IDS, 0)):
            del item_ids[item_id]


class PushNotifier:
    """Its only input is `item_maps`: items by id, from any source. Times are on trio's clock."""

    def __init__(
        self,
        home: Home,
        sender: PushSender,
        item_maps: Sequence[ObservableMap[InboxItem]],
        stored_state: StoredPushState,
        schedule_save: Callable[[], None],
        save_inbox: Callable[[], Awaitable[None]],
    ) -> None:
        self._home = home
        self._sender = sender
        self._item_maps = item_maps
        self._items = ChainMap[str, InboxItem](*cast("Any", item_maps))  # it is only read
        self._schedule_save = schedule_save
        self._save_inbox = save_inbox
        self._handled_ids = dict.fromkeys(stored_state.handled_ids)
        self._operator_names = dict.fromkeys(stored_state.operator_names)
        presence_seconds = min(stored_state.present_until - time.time(), PRESENCE_SECONDS)
        self._present_until = trio.current_time() + presence_seconds
        self._due_times: dict[str, float] = {}  # of the unread items that are not handled, by id
        self._next_push_at = self._bucket_full_at = -math.inf
        self._check_timer = WakeupTimer()
        self._queues_by_url: dict[str, DirtyKeySet] = {}  # the ids that each URL's task has yet to take

    def record_presence(self) -> None:
        self._present_until = trio.current_time() + PRESENCE_SECONDS

    def record_operator_name(self, name: str) -> None:
        self._operator_names.pop(name, None)
        self._operator_names[name] = None
        if len(self._operator_names) > MAX_OPERATOR_NAMES:
            del self._operator_names[next(iter(self._operator_names))]
        self._schedule_save()

    def build_stored_state(self) -> StoredPushState:
        evict_removed_ids(self._handled_ids, self._items)
        presence_seconds = self._present_until - trio.current_time()
        present_until = time.time() + presence_seconds if presence_seconds > 0 else 0.0
        return StoredPushState(tuple(self._handled_ids), tuple(self._operator_names), present_until)

    async def run(self, notify_since: str = "") -> None:
        """An item from before `notify_since` is not pushed."""

        def track_item(item_id: str) -> None:
            if (item := self._items.get(item_id)) is None:
                self._due_times.pop(item_id, None)
            elif item.read or item.at < notify_since:
                self._mark_handled([item_id])
            elif item_id not in self._handled_ids and item_id not in self._due_times:
                self._due_times[item_id] = trio.current_time() + UNREAD_SECONDS
                self._check_timer.schedule_in(UNREAD_SECONDS)

        with ExitStack() as subscriptions:
            for item_map in self._item_maps:
                subscriptions.enter_context(item_map.subscribe(track_item))
            for item_id in self._items:
                track_item(item_id)
            async with trio.open_nursery() as nursery:
                while True:
                    await self._check_timer.wait()
                    delay_seconds = await self._push_due_items(nursery) - trio.current_time()
                    self._check_timer.schedule_in(max(delay_seconds, _MIN_CHECK_INTERVAL_SECONDS))

    async def _push_due_items(self, nursery: trio.Nursery) -> float:
        """Returns the time of the next check."""
        now = trio.current_time()
        if due_ids := [item_id for item_id, due_at in self._due_times.items() if due_at <= now]:
            try:
                if urls := load_config(self._home).notify_urls:  # reloaded, so that a change needs no restart
                    require_apprise()
            except Refusal:  # `oko status` reports it, and the items stay due
                return now + _CONFIG_RETRY_SECONDS
            if urls and now < self._present_until:
                self._schedule_save()  # so that a restart does not end the presence
                return self._present_until
            if urls and now < self._next_push_at:
                return self._next_push_at
            if urls:
                await self._start_push(nursery, urls, due_ids)
        return min((due_at for due_at in self._due_times.values() if due_at > now), default=math.inf)

    async def _start_push(self, nursery: trio.Nursery, urls: Sequence[str], item_ids: list[str]) -> None:
        now = trio.current_time()
        self._bucket_full_at = max(self._bucket_full_at, now) + REFILL_SECONDS
        next_token_at = self._bucket_full_at - (BURST_SIZE - 1) * REFILL_SECONDS
        self._next_push_at = max(now + MIN_INTERVAL_SECONDS, next_token_at)
        self._mark_handled(item_ids)
        try:
            await self._save_inbox()  # first, so that a restart does not repeat the push
        except Refusal as refusal:
            log.warning("a restart may repeat a push: %s", refusal)
        for url in urls:
            if url not in self._queues_by_url:
                self._queues_by_url[url] = DirtyKeySet()
                nursery.start_soon(self._serve_url, url)
            for item_id in item_ids:
                self._queues_by_url[url].add_key(item_id)

    async def _serve_url(self, url: str) -> None:
        """Makes one attempt at a time, until no item is left for `url`. A retry takes the new items along."""
        queue, failure_counts = self._queues_by_url[url], dict[str, int]()
        while True:
            while trio.current_time() < self._present_until:  # noqa: ASYNC110 (input moves the deadline)
                await trio.sleep_until(self._present_until)
            failure_counts = {
                item_id: count
                for item_id, count in (dict.fromkeys(queue.drain_keys(), 0) | failure_counts).items()
                if count <= len(RETRY_DELAYS_SECONDS) and self._is_unread(item_id)
            }
            if not failure_counts:
                del self._queues_by_url[url]
                return
            if await self._try_push(url, [self._items[item_id] for item_id in failure_counts]):
                failure_counts = {}
                continue
            failure_counts = {item_id: count + 1 for item_id, count in failure_counts.items()}
            if (min_count := min(failure_counts.values())) <= len(RETRY_DELAYS_SECONDS):
                with trio.move_on_after(RETRY_DELAYS_SECONDS[min_count - 1]):
                    await queue.wait()

    async def _try_push(self, url: str, items: Sequence[InboxItem]) -> bool:
        """Returns False if it needs a retry."""
        try:
            config = load_config(self._home)
        except Refusal:
            return False
        if url not in config.notify_urls:
            return True
        message = format_push(
            items,
            partial(self._is_name_allowed, config),
            include_summary=config.notify_summary,
            public_origin=config.public_origin,
        )
        if cause := await self._sender.send_push(url, message):
            log.warning("a push to %s failed: %s", format_url_label(config.notify_urls, url), cause)
        return cause is None

    def _is_unread(self, item_id: str) -> bool:
        return (item := self._items.get(item_id)) is not None and not item.read

    def _is_name_allowed(self, config: Config, item: InboxItem) -> bool:
        """Whether the operator gave it or Oko generated it. A session could put any text in a name."""
        name = (item.name or "").removesuffix(f"@{item.host}" if item.host else "")
        harness_names = {*config.resolve_harnesses(self._home), COMMAND_HARNESS}
        return item.name in self._operator_names or re.sub(r"-[0-9]{1,4}$", "", name) in harness_names

    def _mark_handled(self, item_ids: Iterable[str]) -> None:
        for item_id in item_ids:
            self._due_times.pop(item_id, None)
            if item_id not in self._handled_ids:
                self._handled_ids[item_id] = None
                self._schedule_save()

"""Detects the new items of hosts. Their rows are published again after each reconnect and restart."""

from collections.abc import Callable, Iterable

import trio

from oko.actors.inbox.push_notifier import evict_removed_ids
from oko.actors.runtime import ObservableMap
from oko.core.inbox.items import InboxItem


class HostItemTracker:
    def __init__(
        self, items: ObservableMap[InboxItem], seen_ids: Iterable[str], schedule_save: Callable[[], None]
    ) -> None:
        self._items = items
        self._seen_ids = dict.fromkeys(seen_ids)
        self._schedule_save = schedule_save

    def list_seen_ids(self) -> tuple[str, ...]:
        evict_removed_ids(self._seen_ids, self._items)
        return tuple(self._seen_ids)

    async def run(self, on_new_item: Callable[[str], None], notify_since: str) -> None:
        """An item from before `notify_since` is not new."""

        def track_item(item_id: str) -> None:
            if (item := self._items.get(item_id)) and item_id not in self._seen_ids:
                self._seen_ids[item_id] = None
                self._schedule_save()
                if item.at >= notify_since:
                    on_new_item(item_id)

        with self._items.subscribe(track_item):
            for item_id in self._items:
                track_item(item_id)
            await trio.sleep_forever()

"""Shows a desktop notification for the new items, and passes the signs of hosts to the `notify` command."""

import logging
import os
from collections.abc import Awaitable, Callable, Sequence

import trio

from oko.actors.runtime import DirtyKeySet
from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import HostState
from oko.core.errors import Refusal
from oko.core.inbox.host_notices import build_item_notification
from oko.core.inbox.items import InboxItem, sort_items
from oko.core.inbox.notifications import format_notification
from oko.io.storage.codec import encode
from oko.io.storage.config import load_config
from oko.io.system.desktop_notification import build_notification_command
from oko.io.system.home import Home
from oko.io.system.notify_command import run_command

_DEBOUNCE_SECONDS = 0.5  # an item that leaves or is read within this time is not notified
_MIN_INTERVAL_SECONDS = 3.0  # the items of a burst share the next notification
_MAX_COMMAND_RUNS = 20  # for one burst of the hosts' items; the others share its desktop notification
_COMMAND_BUDGET_SECONDS = 5.0  # after which a burst starts no further run

log = logging.getLogger(__name__)


class DesktopNotifier:
    def __init__(
        self, home: Home, fleet: FleetState, hosts: HostState, save_inbox: Callable[[], Awaitable[None]]
    ) -> None:
        self._home = home
        self._fleet = fleet
        self._hosts = hosts
        self._save_inbox = save_inbox
        self.new_item_ids = DirtyKeySet()

    async def run(self) -> None:
        while True:
            await self.new_item_ids.wait()
            await trio.sleep(_DEBOUNCE_SECONDS)
            try:
                await self._notify_items(self.new_item_ids.drain_keys())
            except Refusal as refusal:
                log.warning("a desktop notification was not shown: %s", refusal)

    async def _notify_items(self, item_ids: set[str]) -> None:
        config = load_config(self._home)  # reloaded, so that a change needs no restart
        candidates = (self._fleet.inbox.get(key) or self._hosts.inbox.get(key) for key in item_ids)
        items = [item for item in candidates if item and not item.read]
        host_items: list[InboxItem] = []
        if config.notify:  # that command reports every sign of the ranking
            ranking = self._fleet.ranking.get("")
            ranked_keys = (
                {agent.agent_key for agent in ranking.agents if not agent.snoozed} if ranking else ()
            )
            items = [item for item in items if item.agent_key not in ranked_keys]
            host_items = [item for item in items if item.host and not item.kind.is_removed_when_read]
            items = [item for item in items if item.kind.is_removed_when_read or not (ranking or item.host)]
        if host_items:
            await self._save_inbox()
            items += await self._run_notify_command(config.notify, sort_items(host_items))
        has_notification = items and config.desktop_notifications
        if has_notification and (argv := build_notification_command(*format_notification(items), os.environ)):
            await self._save_inbox()  # first, so that a restart does not repeat the notification
            await run_command(self._home, argv, b"")
        elif not host_items:
            return
        await trio.sleep(_MIN_INTERVAL_SECONDS)

    async def _run_notify_command(self, argv: Sequence[str], items: list[InboxItem]) -> list[InboxItem]:
        """Returns the items that the command has not taken."""
        deadline = trio.current_time() + _COMMAND_BUDGET_SECONDS
        for index, item in enumerate(items):
            if index >= _MAX_COMMAND_RUNS or trio.current_time() > deadline:
                return items[index:]
            mirrored_agent = self._hosts.agents.get(item.agent_key)
            notification = build_item_notification(item, mirrored_agent.row.agent if mirrored_agent else None)
            try:
                await run_command(self._home, argv, encode(notification))
            except Refusal as refusal:
                log.warning("%s", refusal)
                return items[index:]
        return []

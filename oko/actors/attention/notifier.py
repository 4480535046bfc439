"""Detects new signs, for the dashboard and the user's notify command, and runs that command."""

import logging
import time
from itertools import chain, repeat

import trio

from oko.actors.runtime import Actor, ConditionSignal, DirtyKeySet
from oko.actors.state.fleet import FleetState
from oko.core.attention.notices import Notification, build_notifications, hash_key
from oko.core.errors import Refusal
from oko.core.times import format_time
from oko.io.storage.attention_files import load_notification_state, save_notification_state
from oko.io.storage.codec import encode
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from oko.io.system.notify_command import run_command

_STARTUP_GRACE_SECONDS = 5.0  # after startup, a sign may be missing only because it is not yet read
_MAX_QUEUE_LENGTH = 10_000
_RETRY_DELAYS_SECONDS = (5.0, 30.0, 120.0, 600.0)  # the last repeats

log = logging.getLogger(__name__)


class Notifier(Actor):
    def __init__(self, home: Home, fleet: FleetState) -> None:
        self._home = home
        self._fleet = fleet
        self._first_seen_times, self._failed_ids = load_notification_state(self._home)
        self._inherited_times = dict(self._first_seen_times)  # from the previous run, and not yet seen again
        self._notification_ids: set[str] = set()
        self._dirty_keys = DirtyKeySet()
        self._send_channel, self._receive_channel = trio.open_memory_channel[Notification](_MAX_QUEUE_LENGTH)
        self._command_lock = trio.Lock()
        self._command_failed = ConditionSignal()
        self._last_failure: str | None = None

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._watch_ranking)
        nursery.start_soon(self._expire_inherited_times)
        nursery.start_soon(self._run_commands)
        nursery.start_soon(self._retry_failed_commands)

    def refresh_notifications(self) -> list[Notification]:
        """Returns the notifications of the active signs, and queues new ones for the notify command."""
        if (ranking := self._fleet.ranking.get("")) is None:
            return []
        now = format_time(time.time())
        key_hashes = {hash_key(key) for agent in ranking.agents for key in agent.get_active_signs()}
        self._inherited_times = {
            key: first_seen_at
            for key, first_seen_at in self._inherited_times.items()
            if key not in key_hashes
        }
        first_seen_times = self._inherited_times | {
            key: self._first_seen_times.get(key, now) for key in key_hashes
        }
        notifications = build_notifications(ranking, first_seen_times)
        previous_ids, self._notification_ids = (
            self._notification_ids,
            {notification.id for notification in notifications},
        )
        for notification in notifications:
            if notification.at == now and notification.id not in previous_ids:
                try:
                    self._send_channel.send_nowait(notification)
                except trio.WouldBlock:
                    self._record_failure(
                        f"the notify command has {_MAX_QUEUE_LENGTH:,} queued notices; one was dropped"
                    )
        if first_seen_times != self._first_seen_times:
            self._first_seen_times = first_seen_times
            self._save_state()
        return notifications

    def get_failure(self) -> str | None:
        """The error of the notify command's last run."""
        return self._last_failure

    async def _watch_ranking(self) -> None:
        with self._fleet.ranking.subscribe(self._dirty_keys.add_key):
            while True:
                self._dirty_keys.drain_keys()
                self.refresh_notifications()
                await self._dirty_keys.wait()

    async def _expire_inherited_times(self) -> None:
        await trio.sleep(_STARTUP_GRACE_SECONDS)
        self._inherited_times.clear()
        self._dirty_keys.add_key("")

    async def _run_commands(self) -> None:
        async for notification in self._receive_channel:
            await self._run_command(notification)

    async def _retry_failed_commands(self) -> None:
        """Retries with backoff, until the command succeeds or the notification's signs have cleared."""
        while await self._command_failed.wait_until(lambda: self._failed_ids):
            for delay_seconds in chain(_RETRY_DELAYS_SECONDS, repeat(_RETRY_DELAYS_SECONDS[-1])):
                await trio.sleep(delay_seconds)
                due_ids = set(self._failed_ids)
                for notification in self.refresh_notifications():
                    if (
                        notification.id in due_ids and notification.id in self._notification_ids
                    ):  # it may have cleared
                        await self._run_command(notification)
                if self._fleet.ranking and not self._inherited_times:  # otherwise a sign may not be read yet
                    self._failed_ids &= self._notification_ids
                if not self._failed_ids:
                    break

    async def _run_command(self, notification: Notification) -> None:
        async with self._command_lock:
            try:
                if argv := load_config(self._home).notify:  # reloaded, so that a change needs no restart
                    await run_command(self._home, argv, encode(notification))
            except Refusal as refusal:
                self._record_failure(str(refusal))
                self._failed_ids.add(notification.id)
                self._command_failed.notify_all()
                self._save_state()
            else:
                self._last_failure = None
                if notification.id in self._failed_ids:
                    self._failed_ids.remove(notification.id)
                    self._save_state()

    def _save_state(self) -> None:
        save_notification_state(self._home, self._first_seen_times, self._failed_ids)

    def _record_failure(self, reason: str) -> None:
        log.warning("%s", reason)
        self._last_failure = reason

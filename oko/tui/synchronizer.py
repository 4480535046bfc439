"""Applies the feed's events to the state, and decides when the rows may move."""

import asyncio
import time
from collections.abc import Iterable

from oko.tui.context import CoalescedJob, Context
from oko.tui.document_loader import DocumentLoader
from oko.tui.model.fleet import Json, RowChange
from oko.tui.model.state import Notice
from oko.tui.subscriptions import Subscriptions
lazy from oko.io.system.repository import find_repository_root

_OLD_SERVICE_TEXT = (
    "The service is too old to have an inbox. Run `oko down` and `oko up`; agents keep running."
)
_NAVIGATION_FREEZE_SECONDS = 0.3  # longer than the interval between the keys of one movement


class Synchronizer:
    def __init__(self, context: Context) -> None:
        self._state, self._terminal = context.state, context.terminal
        self._subscriptions = Subscriptions(context)
        self._document_loader = DocumentLoader(context)
        self._repositories_job = CoalescedJob(context, self._resolve_repositories)
        self._are_items_outdated = self._are_agents_outdated = False
        self._frozen_until = 0.0

    def handle_event(self, event: Json) -> None:
        state, fleet = self._state, self._state.fleet
        if event["type"] == "agent" and event.get("host") and event["key"] == state.agent_key:
            self._subscriptions.reload_messages()  # a host's messages are not streamed
        match event["type"]:
            case "snapshot" if "inbox" not in event:
                self.handle_event(event | {"inbox": []})
                state.notice = Notice(_OLD_SERVICE_TEXT, is_error=True)
            case "snapshot":
                state.is_connected = self._are_agents_outdated = True
                if fleet.load_snapshot(event):
                    self._terminal.emit_bell()
                state.guard.record_inbox_change(time.monotonic())
            case "inbox":
                if fleet.is_new_item(event):
                    self._terminal.emit_bell()
                self._are_items_outdated |= self._can_move_rows(fleet.update_item(event))
                state.guard.record_inbox_change(time.monotonic())
            case "agent" if (change := fleet.update_agent(event)) is not RowChange.NONE:
                self._are_agents_outdated |= self._can_move_rows(change)
            case "work":
                self._are_agents_outdated |= self._can_move_rows(fleet.update_work(event))
            case "host":
                fleet.update_host(event)
            case "delivery":
                fleet.update_delivery(event)
            case "styled":
                state.screens = {event["terminal"]: event["screen"]}
            case "messages":
                self._subscriptions.reload_messages()
            case "disconnected" if state.is_connected:
                state.is_connected = False
                self._subscriptions.sync_subscription()
            case _:
                return
        state.sync_selection(time.monotonic())  # before any key that is handled ahead of the next frame
        self._terminal.request_throttled_draw()

    def freeze_rows(self) -> None:
        """Keeps the rows in position while more navigation keys may follow."""
        self._frozen_until = time.monotonic() + _NAVIGATION_FREEZE_SECONDS

    def prepare_frame(self, now: float) -> float | None:
        """Returns the time at which deferred changes can be applied, if a timer is needed for them."""
        state, retry_at = self._state, None
        if (self._are_items_outdated or self._are_agents_outdated) and state.modal is None:
            if now < self._frozen_until:
                retry_at = self._frozen_until
            else:
                self._rebuild_rows(now)
        state.sync_selection(now)
        self._subscriptions.sync_subscription()
        self._document_loader.sync_document()
        return retry_at

    def _can_move_rows(self, change: RowChange) -> bool:
        return change is RowChange.POSITION or bool(self._state.listing.filter_text)

    def _rebuild_rows(self, now: float) -> None:
        listing = self._state.listing
        previous_keys = listing.item_keys
        listing.rebuild_rows(preserves_agent_rows=not self._are_agents_outdated)
        if previous_keys != listing.item_keys:
            self._state.guard.record_inbox_change(now)
        if self._are_agents_outdated and self._list_unresolved_directories():
            self._repositories_job.request_run()
        self._are_items_outdated = self._are_agents_outdated = False

    def _list_unresolved_directories(self) -> set[str]:
        fleet = self._state.fleet
        local_agents = (agent for agent in fleet.agents.values() if not agent.get("host"))
        return {agent["cwd"] for agent in local_agents if agent["cwd"]} - fleet.repositories.keys()

    async def _resolve_repositories(self) -> None:
        """Runs in a thread, because a directory may be on a slow or hung file system."""
        if directories := self._list_unresolved_directories():
            self._state.fleet.repositories |= await asyncio.to_thread(_find_repositories, directories)
            self._are_agents_outdated = True


def _find_repositories(directories: Iterable[str]) -> dict[str, str]:
    return {directory: find_repository_root(directory) or directory for directory in directories}

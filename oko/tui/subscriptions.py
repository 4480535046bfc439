"""Keeps one subscription: to the screen or the messages that the detail pane shows."""

from contextlib import suppress
from functools import partial

from oko.core.errors import Refusal
from oko.tui.context import CoalescedJob, Context
from oko.tui.model.fleet import Json

_MESSAGE_COUNT = 100


class Subscriptions:
    def __init__(self, context: Context) -> None:
        self._context, self._state, self._feed = context, context.state, context.feed
        self._requested_subscription: Json | None = None
        self._active_subscription: Json | None = None
        self._subscribe_job = CoalescedJob(context, self._switch_subscription)
        self._messages_job: CoalescedJob | None = None  # of the active subscription

    def sync_subscription(self) -> None:
        agent, view = None if self._state.quiet_host else self._state.agent, self._state.view
        requested_subscription = None
        if agent and view == "screen":
            requested_subscription = {"id": agent["terminal"], "to": "styled"}
        elif agent and view == "messages":
            requested_subscription = {"id": agent["session"], "to": "messages"}
        if not self._state.is_connected:
            self._requested_subscription = self._active_subscription = None
        elif requested_subscription != self._requested_subscription:
            self._requested_subscription = requested_subscription
            self._subscribe_job.request_run()

    def reload_messages(self) -> None:
        if self._messages_job:
            self._messages_job.request_run()

    async def _switch_subscription(self) -> None:
        if self._active_subscription == self._requested_subscription:
            return
        if previous_subscription := self._active_subscription:
            self._active_subscription = self._messages_job = None
            with suppress(Refusal):  # the agent has ended, or the connection has closed
                await self._feed.call("feed.unsubscribe", **previous_subscription)
        self._state.screens.clear()
        self._state.messages.clear()
        if subscription := self._requested_subscription:
            self._active_subscription = subscription
            with suppress(Refusal):  # the agent has ended, or these are a host's messages
                await self._feed.call("feed.subscribe", **subscription)
            if subscription["to"] == "messages":  # a new job, so that a hung host's call delays no other row
                self._messages_job = CoalescedJob(self._context, partial(self._load_messages, subscription))
                self._messages_job.request_run()

    async def _load_messages(self, subscription: Json) -> None:
        entries = []
        if subscription is self._active_subscription:
            with suppress(Refusal):  # a session has no transcript before its first message
                page = await self._feed.call(
                    "sessions.page", id=subscription["id"], count=_MESSAGE_COUNT, quick=True
                )
                entries = page["entries"]
        if subscription is self._active_subscription:
            self._state.messages = {subscription["id"]: entries}

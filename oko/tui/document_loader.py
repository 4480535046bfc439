"""Loads the diff or the log that the detail pane shows, and reloads it when its row changes."""

import asyncio
import time

from oko.core.errors import Refusal
from oko.tui.context import Context
from oko.tui.model.document import Document, parse_diff, parse_log

_MAX_DIFF_CHARACTERS = 500_000  # a response is decoded on the event loop, where a key waits for it
_DEBOUNCE_SECONDS = 0.06  # longer than a key's repeat interval, so a held key starts no git process
_MIN_RELOAD_INTERVAL_SECONDS = 0.25


class DocumentLoader:
    """Each subject has its own task, so a slow call for one row does not delay the next row's."""

    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._subject: tuple[str, str] | None = None
        self._version: object = None
        self._change_event = asyncio.Event()  # of the current subject's task

    def sync_document(self) -> None:
        state = self._state
        subject = state.document_subject if state.is_connected and not state.quiet_host else None
        agent = state.agent or {}
        version = subject and (state.work, state.fleet.work.reload_count, *map(agent.get, ("state", "cost")))
        if subject != self._subject or version != self._version:
            self._version = version
            self._change_event.set()
        if subject != self._subject:
            self._subject, self._change_event = subject, asyncio.Event()
            if subject:
                self._context.terminal.start_task(self._follow_subject(subject, self._change_event))

    async def _follow_subject(self, subject: tuple[str, str], change_event: asyncio.Event) -> None:
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        while change_event is self._change_event:
            change_event.clear()
            started_at = time.monotonic()
            lines, is_running = await self._load_lines(*subject)
            if change_event is not self._change_event:
                return
            self._state.document = Document(subject, lines)
            self._context.terminal.request_throttled_draw()
            await asyncio.sleep(max(_MIN_RELOAD_INTERVAL_SECONDS, time.monotonic() - started_at))
            if not is_running:
                await change_event.wait()

    async def _load_lines(self, view: str, target_id: str) -> tuple[list[tuple[str, str]], bool]:
        """Also returns whether the log's command still runs."""
        feed, env = self._context.feed, self._context.launch_settings["env"]
        try:
            if view == "diff":
                reply = await feed.call("work.diff", id=target_id, env=env, limit=_MAX_DIFF_CHARACTERS)
                return await asyncio.to_thread(parse_diff, reply), False
            reply = await feed.call("work.log", id=target_id)
            is_running = bool(reply["run"]) and reply["run"]["endedAt"] is None
            return await asyncio.to_thread(parse_log, reply), is_running
        except Refusal as refusal:
            return [(line, "red") for line in str(refusal).split("\n")], False

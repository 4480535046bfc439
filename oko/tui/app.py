"""The Textual application: passes input to the controller, and frames to the canvas."""

import asyncio
import math
import signal
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from typing import Any

from textual import events
from textual.app import App, ComposeResult

from oko.core.errors import Refusal
from oko.tui.canvas import Canvas
from oko.tui.context import Context
from oko.tui.controller import Controller
from oko.tui.feed import Feed
from oko.tui.model.fleet import Json
from oko.tui.model.keymap import Keymap
from oko.tui.model.state import Notice, UiState
from oko.tui.synchronizer import Synchronizer
from oko.tui.views.frame import render_frame
lazy from oko.tui.attach import AttachProcess

_FEED_FRAME_INTERVAL_SECONDS = 0.02
_PRESENCE_INTERVAL_SECONDS = 5.0
_PRESENCE_EVENTS = events.Key, events.Paste, events.MouseDown, events.MouseScrollDown, events.MouseScrollUp


class OkoApp(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self, feed: Feed, keymap: Keymap, launch_settings: Json, socket_path: str | None = None
    ) -> None:
        # The terminal's own colours, also on a light background.
        # Without `ansi_color`, NO_COLOR gives black text.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.state = UiState(keymap)
        self.canvas = Canvas(self.request_draw)
        context = Context(self.state, feed, self, launch_settings)
        self._synchronizer = Synchronizer(context)
        self.controller = Controller(context, self._synchronizer)
        self._feed, self._socket_path = feed, socket_path
        self.is_frame_outdated = self._is_draw_requested = self._is_quit_requested = False
        self._attach_process: AttachProcess | None = None
        self._draw_timer: asyncio.TimerHandle | None = None
        self._title_sequence = ""
        self._drawn_at = 0.0
        self._presence_reported_at = -math.inf
        self._last_click: tuple[object, float] = None, 0.0

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        if not self.is_headless:  # the default action would not restore the terminal
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.quit_app)
        self.start_task(self._feed.receive_events(self._synchronizer.handle_event))

    async def on_event(self, event: events.Event) -> None:
        """Takes input before Textual routes it through focus and bindings, which are asynchronous."""
        if not isinstance(event, events.InputEvent | events.Paste):
            await super().on_event(event)
        elif not self._attach_process:
            self._handle_input(event)
            if (
                isinstance(event, _PRESENCE_EVENTS)
                and event.time >= self._presence_reported_at + _PRESENCE_INTERVAL_SECONDS
            ):
                self._presence_reported_at = event.time
                self.start_task(self._report_presence())

    def request_draw(self) -> None:
        if not self._is_draw_requested:
            self._is_draw_requested = self.is_frame_outdated = True
            asyncio.get_running_loop().call_soon(self.call_next, self._draw_frame)

    def request_throttled_draw(self) -> None:
        """A burst of feed events gets one frame for each interval. A key's frame is never delayed."""
        if not self.is_frame_outdated:
            self.is_frame_outdated = True
            self._schedule_draw(self._drawn_at + _FEED_FRAME_INTERVAL_SECONDS)

    def emit_bell(self) -> None:
        self._write_output("\a")

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self.run_worker(coroutine)

    def attach_agent(self, target: str) -> None:
        self._attach_process = AttachProcess(target, self._socket_path)
        self.start_task(self._run_attach(self._attach_process))

    def quit_app(self) -> None:
        """Is deferred while `oko attach` has the terminal."""
        self._is_quit_requested = True
        if not self._attach_process:
            self.exit()

    def _handle_input(self, event: events.Event) -> None:
        match event:
            case events.Key():
                self.controller.handle_key(_get_key_name(event), event.time)
            case events.Paste():
                self.controller.handle_paste(event.text, event.time)
            case events.MouseDown(button=1) if click := self.canvas.find_click(event.x, event.y):
                is_double_click = (
                    self._last_click[0] == click
                    and event.time < self._last_click[1] + self.CLICK_CHAIN_TIME_THRESHOLD
                )
                self._last_click = click, event.time
                self.controller.handle_click(click, event.time, is_double_click=is_double_click)
            case events.MouseScrollDown() | events.MouseScrollUp():
                direction = 1 if isinstance(event, events.MouseScrollDown) else -1
                click = self.canvas.find_click(event.x, event.y)
                self.controller.handle_wheel(
                    direction, event.time, is_pointer_over_list=bool(click and click[0] == "select")
                )

    async def _report_presence(self) -> None:
        """The service then defers its push notifications."""
        with suppress(Refusal):
            await self._feed.call("notify.presence")

    def _draw_frame(self) -> None:
        self._is_draw_requested = self.is_frame_outdated = False
        now = self._drawn_at = time.monotonic()
        count = self.state.fleet.pending_count
        title = (f"({count}) Oko" if count else "Oko") + (
            "" if self.state.is_connected else " (disconnected)"
        )
        if (sequence := f"\x1b]2;{title}\x1b\\") != self._title_sequence:  # Textual has no call for it
            self._title_sequence = sequence
            self._write_output(sequence)
        if self._attach_process or not (size := self.canvas.size):
            return
        if retry_at := self._synchronizer.prepare_frame(now):
            self._schedule_draw(retry_at)
        self._write_output(self.canvas.replace_frame(render_frame(self.state, *size, now)))
        guard = self.state.guard
        guard.record_paint(time.monotonic())
        if guard.is_delayed(now):
            self._schedule_draw(guard.armed_at)

    def _write_output(self, text: str) -> None:
        if self._attach_process:
            self._attach_process.send_alert(text)
        elif text and self._driver:
            self._driver.write(text)

    def _schedule_draw(self, draw_at: float) -> None:
        """Keeps only the earliest timer. Its frame schedules any later one again."""
        if self._draw_timer is None or draw_at < self._draw_timer.when():
            if self._draw_timer:
                self._draw_timer.cancel()
            self._draw_timer = asyncio.get_running_loop().call_at(draw_at, self._handle_draw_timer)

    def _handle_draw_timer(self) -> None:
        self._draw_timer = None
        self.request_draw()

    async def _run_attach(self, process: AttachProcess) -> None:
        """The feed is still read meanwhile. `batch_update` keeps Textual from writing to the terminal."""
        with closing(process), self.batch_update(), self.suspend():
            error_text = await asyncio.to_thread(process.run)
        self._attach_process, self._title_sequence, self.canvas.lines = None, "", []
        if self._is_quit_requested:
            self.exit()
        self.state.notice = Notice(error_text, is_error=True) if error_text else None
        self.state.guard.set_target(None, time.monotonic())  # the request was off screen
        self.request_draw()


def _get_key_name(event: events.Key) -> str:
    """A printable key without Ctrl or Alt is its character: `?`, not Textual's `question_mark`."""
    has_modifier = "+" in event.key.removeprefix("shift+")
    is_character = event.is_printable and not has_modifier and event.character != " "
    return event.character if is_character and event.character else event.key.replace("shift+space", "space")

"""What the controller and its groups of actions share."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from oko.core.errors import Refusal
from oko.tui.feed import Feed
from oko.tui.model.fleet import Json
from oko.tui.model.state import Notice, UiState
from oko.tui.model.work import Location, get_work_repository


class Terminal(Protocol):
    def request_draw(self) -> None: ...
    def request_throttled_draw(self) -> None: ...
    def emit_bell(self) -> None: ...
    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> None: ...
    def attach_agent(self, target: str) -> None: ...
    def quit_app(self) -> None: ...


@dataclass
class Context:
    state: UiState
    feed: Feed
    terminal: Terminal
    launch_settings: Json  # the `cwd`, `env` and `umask` of an agent that the UI starts

    def require_agent(self) -> Json:
        if agent := self.state.agent:
            return agent
        raise Refusal("no agent is selected")

    def get_repository(self) -> Location:
        """Returns the selected row's repository, or else the UI's directory."""
        if (work := self.state.work) and work["worktree"]:
            return get_work_repository(work)
        if (agent := self.state.agent) and agent["cwd"]:
            return self.state.fleet.get_repository(agent)
        return Location(None, self.launch_settings["cwd"])

    def run_in_background(self, function: Callable[[], Awaitable[object]]) -> None:
        """Shows a refusal as a notice, and redraws when `function` returns."""

        async def run_and_report() -> None:
            try:
                await function()
            except Refusal as refusal:
                self.state.notice = Notice(str(refusal), is_error=True)
            self.terminal.request_draw()

        self.terminal.start_task(run_and_report())

    def call_in_background(self, success_text: str, method: str, **params: Any) -> None:
        async def call_method() -> None:
            await self.feed.call(method, **params)
            self.state.notice = Notice(success_text)

        self.run_in_background(call_method)


class CoalescedJob:
    """Runs `function` once at a time. Requests during a run cause one more run."""

    def __init__(self, context: Context, function: Callable[[], Awaitable[None]]) -> None:
        self._context, self._function = context, function
        self._is_running = self._is_requested = False

    def request_run(self) -> None:
        self._is_requested = True
        if not self._is_running:
            self._is_running = True
            self._context.run_in_background(self._run_requests)

    async def _run_requests(self) -> None:
        try:
            while self._is_requested:
                self._is_requested = False
                await self._function()
                self._context.terminal.request_draw()
        finally:
            self._is_running = False

"""Turns keys and clicks into actions. It is synchronous, so each key sees the previous one's effect."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oko.core.errors import Refusal
from oko.tui.actions.agents import AgentActions
from oko.tui.actions.answers import AnswerActions
from oko.tui.actions.work import WorkActions
from oko.tui.context import Context
from oko.tui.modal_keys import handle_modal_key, paste_text, select_choice
from oko.tui.model.editor import Editor
from oko.tui.model.fleet import get_agent_key, get_label, is_dismissible
from oko.tui.model.keymap import ACTIONS
from oko.tui.model.modals import Choice, Help, MatchViewer, Picker, Prompt, Scroll, TrustReview
from oko.tui.model.state import Notice
from oko.tui.synchronizer import Synchronizer
from oko.tui.views.spans import Click
lazy from oko.tui.actions.replies import prompt_for_reply
lazy from oko.tui.actions.search import open_search

_WHEEL_LINE_COUNT = 3


class Controller:
    def __init__(self, context: Context, synchronizer: Synchronizer) -> None:
        self._context, self._state, self._synchronizer = context, context.state, synchronizer
        self._pressed_at = 0.0
        self._pressed_key = ""
        state, listing = context.state, context.state.listing
        answers = self._answer_actions = AnswerActions(context)
        agents = self._agents = AgentActions(context)
        work = WorkActions(context)
        self.handlers: dict[str, Callable[[], object]] = {
            "allow": lambda: answers.allow_request(self._pressed_at),
            "deny": lambda: answers.deny_request(self._pressed_at),
            "denyWithReason": lambda: answers.prompt_for_reason(self._pressed_at),
            "choose": self._select_option_by_key,
            "previousQuestion": answers.reopen_previous_question,
            "next": self._select_next_item,
            "down": lambda: self._move_selection(1),
            "up": lambda: self._move_selection(-1),
            "first": lambda: self._move_selection(-len(listing.rows)),
            "last": lambda: self._move_selection(len(listing.rows)),
            "filter": self._prompt_for_filter,
            "search": lambda: open_search(context),
            "back": self._navigate_back,
            "open": self._toggle_zoom,
            "view": self._cycle_view,
            "pageDown": lambda: state.detail.scroll.scroll_pages(1),
            "pageUp": lambda: state.detail.scroll.scroll_pages(-1),
            "pan": self._pan_screen,
            "read": agents.mark_read,
            "unread": agents.mark_unread,
            "snooze": agents.prompt_for_snooze,
            "attach": self._attach_selected,
            "reply": self._prompt_for_reply,
            "mark": self._toggle_mark,
            "markAll": listing.toggle_all_marks,
            "start": agents.select_machine,
            "startHere": lambda: agents.select_machine(here=True),
            "interrupt": lambda: agents.interrupt_turn(self._pressed_at),
            "rename": agents.prompt_for_name,
            "restart": agents.confirm_restart,
            "end": agents.confirm_end,
            "showEnded": self._toggle_ended,
            "diff": lambda: work.show_view("diff"),
            "log": lambda: work.show_view("log"),
            "done": lambda: work.run_check(self._pressed_at),
            "merge": lambda: work.confirm_merge(self._pressed_at),
            "mergeResolve": lambda: work.confirm_merge(self._pressed_at, resolve=True),
            "mergeSquash": lambda: work.confirm_merge(self._pressed_at, squash=True),
            "pullRequest": lambda: work.confirm_pull_request(self._pressed_at),
            "remove": lambda: work.confirm_removal(self._pressed_at),
            "removeAttempts": work.confirm_attempts_removal,
            "trust": work.review_trust,
            "teamUp": work.confirm_team_start,
            "teamDown": work.confirm_team_end,
            "palette": self._open_palette,
            "help": self._open_help,
            "quit": context.terminal.quit_app,
        }

    def handle_key(self, key: str, pressed_at: float) -> None:
        self._state.guard.record_key(key, pressed_at)
        with self._handle_input(pressed_at, key):
            if self._state.modal:
                handle_modal_key(self._state, key, self._agents.attach_or_resume)
            elif action_name := self._state.keymap.find_action(key):
                self.handlers[action_name]()

    def handle_paste(self, text: str, pasted_at: float) -> None:
        with self._handle_input(pasted_at):
            paste_text(self._state, text)

    def handle_click(self, click: Click, pressed_at: float, *, is_double_click: bool) -> None:
        """`click` is from the painted frame, so it names the row that the user saw."""
        state, (name, argument) = self._state, click
        with self._handle_input(pressed_at):
            if name == "pick":
                select_choice(state, int(argument))
            elif state.modal:
                return
            elif name == "select":
                row = state.listing.selected_row
                if is_double_click and row and row.key == argument:
                    self._attach_selected()
                state.listing.select_key(argument)
                self._finish_navigation()
            elif name == "showView":
                state.detail.view = next((view for view in state.views if view == argument), None)
                state.detail.scroll = Scroll()
            elif name == "chooseOption":
                if not is_double_click:  # the second click would answer the next question
                    self._answer_actions.select_option(pressed_at, int(argument))
            elif handler := self.handlers.get(name):
                handler()

    def handle_wheel(self, direction: int, scrolled_at: float, *, is_pointer_over_list: bool) -> None:
        with self._handle_input(scrolled_at):
            if isinstance(self._state.modal, Picker | Help | MatchViewer | TrustReview):
                handle_modal_key(
                    self._state, "down" if direction > 0 else "up", self._agents.attach_or_resume
                )
            elif not is_pointer_over_list:
                self._state.detail.scroll.scroll_lines(direction * _WHEEL_LINE_COUNT)
            elif self._state.modal is None:
                self._move_selection(direction)

    @contextmanager
    def _handle_input(self, pressed_at: float, key: str = "") -> Iterator[None]:
        self._pressed_at, self._pressed_key = pressed_at, key
        if not isinstance(self._state.modal, Prompt) or key in ("enter", "escape"):
            self._state.notice = None
        try:
            yield
        except Refusal as refusal:
            self._state.notice = Notice(str(refusal), is_error=True)
        self._state.sync_selection(time.monotonic())
        self._context.terminal.request_draw()

    def _finish_navigation(self) -> None:
        self._synchronizer.freeze_rows()
        self._state.fleet.clear_submitted_deliveries()
        self._state.sync_selection(time.monotonic(), is_user_choice=True)

    def _move_selection(self, row_count: int) -> None:
        self._state.listing.move_selection(row_count)
        self._finish_navigation()

    def _select_next_item(self) -> None:
        if not self._state.listing.select_next_item():
            self._state.notice = Notice("No inbox item is listed.")
        self._finish_navigation()

    def _select_option_by_key(self) -> None:
        if self._pressed_key in (keys := self._state.keymap.get_keys("choose")):
            self._answer_actions.select_option(self._pressed_at, keys.index(self._pressed_key) + 1)

    def _prompt_for_reply(self) -> None:
        if self._state.question and not self._state.listing.marks:
            self._answer_actions.prompt_for_answer(self._pressed_at)
        else:
            prompt_for_reply(self._context, self._pressed_at)

    def _attach_selected(self) -> None:
        agent = self._state.agent
        if agent is None or (not agent["terminal"] and agent["state"] != "ended"):  # it runs outside Oko
            self._toggle_zoom()
        else:
            self._agents.attach_or_resume(get_agent_key(agent), get_label(agent))

    def _prompt_for_filter(self) -> None:
        editor = Editor(self._state.listing.filter_text)
        self._state.modal = Prompt(
            "Filter", self._set_filter, editor, lambda _: self._set_filter(""), self._set_filter
        )

    def _set_filter(self, text: str) -> None:
        listing = self._state.listing
        listing.filter_text, listing.follows_inbox = text.strip(), False
        listing.rebuild_rows()
        self._state.sync_selection(time.monotonic(), is_user_choice=True)

    def _navigate_back(self) -> None:
        if self._state.is_zoomed:
            self._state.is_zoomed = False
        elif self._state.listing.marks:
            self._state.listing.marks.clear()
        else:
            self._set_filter("")

    def _toggle_zoom(self) -> None:
        state = self._state
        state.is_zoomed = not state.is_zoomed
        if state.is_zoomed and (item := state.item) and is_dismissible(item):
            self._agents.mark_read()
            state.listing.opened_item_id = item["id"]

    def _cycle_view(self) -> None:
        state = self._state
        if view := state.view:
            state.detail.view = state.views[(state.views.index(view) + 1) % len(state.views)]
            state.detail.scroll = Scroll()

    def _pan_screen(self) -> None:
        self._state.detail.pan_count += 1

    def _toggle_mark(self) -> None:
        if not (self._state.agent_key and (self._state.agent or self._state.work)):
            raise Refusal("no agent is selected")
        self._state.listing.toggle_mark(self._state.agent_key)
        self._move_selection(1)

    def _toggle_ended(self) -> None:
        self._state.listing.includes_ended ^= True
        self._state.listing.rebuild_rows()

    def _open_help(self) -> None:
        self._state.modal = Help()

    def _open_palette(self) -> None:
        """Has no answers, because it covers the request."""
        format_key = self._state.keymap.format_key
        choices = [
            Choice(
                action.description, f"{format_key(action.name):7}{action.name}", self.handlers[action.name]
            )
            for action in ACTIONS
            if action.group != "Answer"
        ]
        self._state.modal = Picker("Action", choices)

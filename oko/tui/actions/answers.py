"""Answering the selected dialog. Each answer names the dialog that was displayed when its key was pressed."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from oko.core.errors import Refusal
from oko.tui.context import Context
from oko.tui.model.editor import Editor
from oko.tui.model.fleet import Json, get_agent_key, get_label
from oko.tui.model.modals import Prompt
from oko.tui.model.state import Detail, Notice


class AnswerActions:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state

    def allow_request(self, pressed_at: float) -> None:
        item, detail = self._require_displayed_item(pressed_at), self._state.detail
        if (question := self._state.question) is None:
            self._send_answer(
                item, detail, "Approved" if item["kind"] == "plan" else "Allowed", decision="allow"
            )
        elif question["multiple"] and detail.selected_options:
            self._answer_question(item, detail, {"options": sorted(detail.selected_options)})
        else:
            raise Refusal(f"choose an option with {self._state.keymap.format_key('choose')}")

    def deny_request(self, pressed_at: float) -> None:
        self._send_answer(
            self._require_displayed_item(pressed_at), self._state.detail, "Denied", decision="deny"
        )

    def prompt_for_reason(self, pressed_at: float) -> None:
        self._open_prompt(
            pressed_at,
            "Deny, and tell",
            lambda item, detail, text: self._send_answer(item, detail, "Denied", decision="deny", text=text),
        )

    def prompt_for_answer(self, pressed_at: float) -> None:
        self._open_prompt(
            pressed_at,
            "Answer",
            lambda item, detail, text: self._answer_question(item, detail, {"text": text}),
        )

    def select_option(self, pressed_at: float, number: int) -> None:
        item, question = self._require_displayed_item(pressed_at), self._state.question
        if question is None or number > len(question["options"]):
            raise Refusal(f"this request has no option {number}")
        if question["multiple"]:
            self._state.detail.selected_options ^= {number}
        else:
            self._answer_question(item, self._state.detail, {"options": [number]})

    def reopen_previous_question(self) -> None:
        if (detail := self._state.detail).answers:
            detail.selected_options = set(detail.answers.pop().get("options", ()))
            self._state.sync_selection(time.monotonic(), is_user_choice=True)

    def _require_displayed_item(self, pressed_at: float) -> Json:
        state = self._state
        if (item := state.item) is None or not item["dialog"]:
            raise Refusal("the selected row has no request to answer")
        if host := state.quiet_host:
            raise Refusal(f"nothing was answered: {state.fleet.describe_outage(host)}")
        if not item["dialog"]["answerable"]:
            raise Refusal(f"Oko cannot answer this request; answer it in the terminal of {get_label(item)}")
        if state.detail.is_answered:
            raise Refusal("this request was just answered")
        if state.view != "item":
            state.detail.view, state.detail.scroll.offset = "item", 0
            raise Refusal("nothing was answered: read the request first")
        if not state.guard.accepts_key(pressed_at):
            state.guard.record_refused_key(pressed_at)
            if state.guard.is_delayed(pressed_at) or state.guard.is_request_complete():
                raise Refusal("nothing was answered: the request on screen had just changed")
            raise Refusal(f"nothing was answered: read to the end with {state.keymap.format_key('pageDown')}")
        return item

    def _open_prompt(
        self, pressed_at: float, label: str, on_text: Callable[[Json, Detail, str], None]
    ) -> None:
        """If the key is refused, a prompt still opens: the next keys are text, and must not run actions."""
        state, detail = self._state, self._state.detail
        keys = (state.agent_key or "",)
        store_draft = partial(state.store_draft, keys)
        editor = Editor(state.drafts.pop(keys, ""), state.history)
        state.modal = Prompt("Draft only", store_draft, editor, store_draft)
        item = self._require_displayed_item(pressed_at)

        def submit_text(text: str) -> None:
            if text.strip():
                state.history.append(text)
                on_text(item, detail, text)

        state.modal = Prompt(f"{label} {get_label(item)}", submit_text, editor, store_draft)

    def _answer_question(self, item: Json, detail: Detail, answer: Json) -> None:
        if len(detail.answers) + 1 < len(item["dialog"]["questions"]):
            detail.answers.append(answer)
            self._state.guard.record_answer()
            detail.selected_options, detail.scroll.offset = set(), 0
            self._state.sync_selection(time.monotonic(), is_user_choice=True)
        else:
            self._send_answer(item, detail, "Answered", answers=[*detail.answers, answer])

    def _send_answer(self, item: Json, detail: Detail, verb: str, **params: Any) -> None:
        key, state, feed = get_agent_key(item), self._state, self._context.feed

        async def call_service() -> None:
            try:
                reply = await feed.call("sessions.answer", id=key, dialog=item["dialog"]["id"], **params)
            except Refusal:
                detail.is_answered = False
                for answer in params.get("answers", [params]):
                    state.store_draft((key,), answer.get("text", ""))
                raise
            if reply.get("message"):  # the reason follows as a message
                state.fleet.record_send_result(key, reply["delivery"], reply["message"])
            state.notice = Notice(f"{verb} {get_label(item)}.")

        detail.is_answered = state.listing.follows_inbox = True
        state.guard.record_answer()
        self._context.run_in_background(call_service)

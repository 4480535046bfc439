"""Keys and clicks in the headless app, and the calls that they cause."""

import asyncio
import threading
import time

from textual import events

from oko.core.dialog_requests import MULTIPLE_SUFFIX
from oko.core.errors import Refusal
from oko.tui import synchronizer
from oko.tui.model.keymap import ACTIONS
from tests.support.tui import scenes
from tests.support.tui.fake_feed import LAUNCH_SETTINGS, build_agent, build_item, open_ui, run_on_asyncio

SAMPLE_AGENTS = [build_agent(name) for name in "abc"]
PERMISSION_ITEMS = [build_item(name, "permission", request=f"rm {name}.txt") for name in "ab"]
ANSWER_METHOD, SEND_METHOD = "sessions.answer", "sessions.send_each"


def refuse_call(**_):
    raise Refusal("it was refused")


async def assert_nothing_answered(ui):
    await ui.wait_until_displayed("nothing was answered")
    assert ui.feed.list_calls(ANSWER_METHOD) == []


@run_on_asyncio
async def test_allow_answers_the_highlighted_dialog_once():
    """agent-deck#1369."""
    async with open_ui(SAMPLE_AGENTS, PERMISSION_ITEMS) as ui:
        await ui.press_keys("j")
        await ui.wait_until(lambda: "│ rm b.txt" in ui.get_text() and "a allow" in ui.get_text())
        await ui.wait_until_displayed("a allow")
        await ui.press_keys("a", "a")
        await ui.wait_until_displayed("Allowed b.")

        assert ui.feed.list_calls(ANSWER_METHOD) == [{"id": "s-b", "dialog": "d-b", "decision": "allow"}]


@run_on_asyncio
async def test_a_key_for_a_dialog_that_was_replaced_or_left_answers_nothing():
    async with open_ui(SAMPLE_AGENTS, PERMISSION_ITEMS) as ui:
        await ui.wait_until_displayed("a allow")
        ui.feed.emit_item(build_item("a", "permission", request="rm -r other", dialog_id="second"))
        await ui.press_keys("a")
        await assert_nothing_answered(ui)

        await ui.wait_until_displayed("a allow")
        premature_key = ui.build_key("d")  # handled only after the next item is displayed and armed
        ui.feed.emit_item(PERMISSION_ITEMS[0], gone=True)
        await ui.wait_until_displayed("│ rm b.txt")
        await ui.wait_until_displayed("a allow")
        await ui.press_keys(premature_key)
        await assert_nothing_answered(ui)


@run_on_asyncio
async def test_the_text_after_a_refused_deny_key_runs_no_action():
    async with open_ui(SAMPLE_AGENTS, PERMISSION_ITEMS) as ui:
        await ui.press_keys("j", "D")
        await ui.wait_until(lambda: not ui.state.guard.is_delayed(ui.build_key("a").time))
        await ui.press_keys(*"add a test", "enter")
        await ui.wait_until_displayed("unsent")

        assert (ui.state.drafts, ui.feed.list_calls(ANSWER_METHOD)) == ({("s-b",): "add a test"}, [])


@run_on_asyncio
async def test_a_long_request_must_be_scrolled_to_its_end():
    async with open_ui(SAMPLE_AGENTS, [build_item("a", "plan", request=scenes.PLAN_TEXT)]) as ui:
        await ui.press_keys("a")
        await assert_nothing_answered(ui)
        await ui.press_keys(" ")
        await ui.wait_until_displayed("a approve")
        await ui.press_keys("a")

        assert (await ui.wait_for_call(ANSWER_METHOD))["decision"] == "allow"


@run_on_asyncio
async def test_a_reason_names_the_dialog_of_its_key_and_survives_a_refusal():
    async with open_ui(SAMPLE_AGENTS, PERMISSION_ITEMS, responses={ANSWER_METHOD: refuse_call}) as ui:
        await ui.wait_until_displayed("a allow")
        await ui.press_keys(*"DKeep")
        ui.feed.emit_item(build_item("a", "permission", request="other", dialog_id="second"))
        await ui.press_keys(*" it", "enter")
        await ui.wait_until_displayed("it was refused")

        assert ui.feed.list_calls(ANSWER_METHOD) == [
            {"id": "s-a", "dialog": "d-a", "decision": "deny", "text": "Keep it"}
        ]
        assert ui.state.drafts == {("s-a",): "Keep it"}


@run_on_asyncio
async def test_questions_accept_a_text_a_click_and_toggles():
    async with open_ui(scenes.SAMPLE_AGENTS, scenes.INBOX_ITEMS[1:2]) as ui:
        await ui.wait_until_displayed("1-9 choose")
        assert "2 Redis: lower latency" in ui.get_text()
        for keys, expected_text in (
            ("1", "2 of 2"),
            (["backspace"], "1 of 2"),
            ([*"rSQS", "enter"], "2 of 2"),
        ):
            await ui.press_keys(*keys)
            await ui.wait_until_displayed(expected_text)
            await ui.wait_until_displayed("1-9 choose")
        await ui.click_text("Refunded")
        await ui.press_keys(*"122a")

        assert (await ui.wait_for_call(ANSWER_METHOD))["answers"] == [{"text": "SQS"}, {"options": [1, 3]}]


@run_on_asyncio
async def test_a_prompt_preserves_its_target_and_the_rows_while_agents_are_added_and_removed():
    """workmux#272."""
    async with open_ui(SAMPLE_AGENTS) as ui:
        await ui.press_keys("j", "X")
        rows = ui.state.listing.rows
        ui.feed.emit_agent(build_agent("b", repository="other", session="s-other", terminal="t-other"))
        ui.feed.emit_item(PERMISSION_ITEMS[0])
        await ui.wait_until_displayed("1 needs you")
        assert ui.state.listing.rows is rows
        await ui.press_keys("y")

        assert await ui.wait_for_call("sessions.end") == {"id": "s-b"}


@run_on_asyncio
async def test_typing_continues_while_a_repository_lookup_and_a_call_hang(monkeypatch):
    """herdr#4492."""
    lookup_started, lookup_released = threading.Event(), threading.Event()
    monkeypatch.setattr(
        synchronizer,
        "_find_repositories",
        lambda paths: lookup_started.set() or (lookup_released.wait() and {path: path for path in paths}),
    )
    async with open_ui(SAMPLE_AGENTS, responses={SEND_METHOD: lambda **_: asyncio.Future()}) as ui:
        try:
            await ui.wait_until(lookup_started.is_set)
            await ui.press_keys(*"rone", "enter", *"jrtwo")
            await ui.wait_until_displayed("Reply to b › two")
            assert "sending" in ui.get_text()
        finally:
            lookup_released.set()


@run_on_asyncio
async def test_a_send_to_all_shows_each_status_and_preserves_the_text_that_failed():
    def send_text(ids, text):
        result = {"delivery": "queued", "message": f"M-{ids[0]}"}
        return refuse_call() if ids == ["s-c"] else {"sent": [result], "failed": []}

    async with open_ui(SAMPLE_AGENTS, responses={SEND_METHOD: send_text}) as ui:
        await ui.press_keys(*"Mr", events.Paste("quit\r\nall"), "enter")
        await ui.wait_until_displayed("c: it was refused")
        ui.feed.emit_event({"type": "delivery", "id": "M-s-a", "target": "s-a", "delivery": "submitted"})
        await ui.wait_until_displayed("submitted")

        assert [line.split("│")[0].split()[-1] for line in ui.get_text().split("\n")[6:9]] == [
            "submitted",
            "queued",
            "unsent",
        ]
        await ui.press_keys(*"Gr")
        assert ui.state.modal.editor.text == "quit\nall"


@run_on_asyncio
async def test_markup_is_literal_and_a_paste_runs_no_action():
    async with open_ui(
        SAMPLE_AGENTS, [build_item("a", "permission", request="[b]x[/] [@click=app.quit]\x1b[2J")]
    ) as ui:
        await ui.wait_until_displayed("a allow")
        await ui.press_keys(events.Paste("a"), "?")
        await ui.wait_until_displayed("List the keys")
        await ui.press_keys("escape")
        await ui.wait_until_displayed("│ [b]x[/] [@click=app.quit]␛[2J")

        assert ui.feed.list_calls(ANSWER_METHOD) == []


@run_on_asyncio
async def test_only_opening_marks_an_item_read():
    items = [build_item(name, "finished", f"Done by {name}.") for name in "ab"]
    async with open_ui(SAMPLE_AGENTS, items) as ui:
        await ui.press_keys("j", "o")
        assert await ui.wait_for_call("inbox.read") == {"ids": ["finished-b"]}
        ui.feed.emit_item(items[1], read=True)
        await ui.wait_until_displayed("1 needs you")
        assert "Done by b." in ui.get_text()
        await ui.press_keys("u")

        assert await ui.wait_for_call("inbox.unread") == {"ids": ["finished-b"]}
        assert len(ui.feed.list_calls("inbox.read")) == 1


@run_on_asyncio
async def test_only_the_selected_screen_is_subscribed_also_after_a_reconnect():
    async with open_ui(SAMPLE_AGENTS) as ui:
        await ui.wait_for_call("feed.subscribe")
        await ui.click_text("○ c")
        await ui.wait_for_call("feed.subscribe", 2)
        ui.feed.emit_event({"type": "disconnected"})
        ui.feed.emit_event(ui.feed.snapshot)
        await ui.wait_for_call("feed.subscribe", 3)

        calls = [f"{method} {params['id']}" for method, params in ui.feed.calls]
        assert calls == ["feed.subscribe t-a", "feed.unsubscribe t-a", *["feed.subscribe t-c"] * 2]


@run_on_asyncio
async def test_each_action_on_an_agent_calls_its_operation():
    responses = scenes.RESPONSES_BY_METHOD | {
        "sessions.harnesses": {"harnesses": ["claude", "codex"], "default": "codex"},
        "work.project": {"trusted": True},
        "work.start": {"agents": [{"name": "fix", "branch": "oko/fix"}], "failed": []},
        "sessions.interrupt": {"interrupted": True},
    }
    settings = {"env": LAUNCH_SETTINGS["env"], "umask": LAUNCH_SETTINGS["umask"]}
    async with open_ui(SAMPLE_AGENTS, keys={"rename": ["f2"]}, responses=responses) as ui:
        assert ui.app.controller.handlers.keys() == {action.name for action in ACTIONS}
        await ui.wait_until(lambda: not ui.state.guard.is_delayed(ui.build_key("i").time))
        await ui.press_keys(
            "i", "f2", *"new", "enter", "z", "enter", "X", "n", *":restart", "enter", "y", "n"
        )
        await ui.wait_until_displayed("codex")
        await ui.press_keys("enter", *"Fix it", "enter", *"fbuckets")
        await ui.wait_until_displayed("14:01")
        await ui.press_keys("enter", "enter", "y")
        await ui.wait_for_call("sessions.resume")

        calls = dict(ui.feed.calls)
        assert "sessions.end" not in calls
        assert calls["sessions.interrupt"] == {"id": "s-a"}
        assert calls["sessions.rename"] == {"id": "s-a", "name": "new"}
        assert calls["sessions.snooze"] == {"id": "s-a", "seconds": 1800}
        assert calls["sessions.restart"] == {"id": "s-a", **settings}
        assert calls["sessions.resume"] == {"id": "s-old", **settings}
        assert calls["work.start"] == {
            "harnesses": ["codex"],
            "here": False,
            "cwd": "/nonexistent/shop",
            "text": "Fix it",
            **settings,
        }


@run_on_asyncio
async def test_a_service_without_an_inbox_is_reported():
    async with open_ui(SAMPLE_AGENTS) as ui:
        ui.feed.emit_event({"type": "snapshot", "agents": SAMPLE_AGENTS[:1]})
        await ui.wait_until_displayed("too old to have an inbox")
        assert "1 idle" in ui.get_text()


@run_on_asyncio
async def test_a_reply_key_immediately_after_the_selection_moved_to_another_agent_sends_nothing():
    async with open_ui(SAMPLE_AGENTS) as ui:
        premature_key = ui.build_key("r")
        ui.feed.emit_item(build_item("b", "finished", "Done by b."))
        await ui.wait_until_displayed("Finished")
        await ui.press_keys(premature_key, *"For a", "enter")
        await ui.wait_until_displayed("unsent")

        assert (ui.feed.list_calls(SEND_METHOD), ui.state.drafts) == ([], {("s-b",): "For a"})


@run_on_asyncio
async def test_a_later_question_with_several_choices_is_not_shown_above_the_first():
    request = scenes.QUESTION_REQUEST.replace("send mail?", f"send mail?{MULTIPLE_SUFFIX}")
    item = build_item("a", "question", request=request, questions=scenes.SAMPLE_QUESTIONS)
    async with open_ui(SAMPLE_AGENTS, [item]) as ui:
        await ui.wait_until_displayed("1 of 2")

        assert "Refunded" not in ui.get_text()


@run_on_asyncio
async def test_the_second_click_of_a_double_click_does_not_answer_the_next_question():
    async with open_ui(scenes.SAMPLE_AGENTS, scenes.INBOX_ITEMS[1:2]) as ui:
        await ui.wait_until_displayed("1-9 choose")
        await ui.press_keys("1")
        await ui.wait_until_displayed("2 of 2")
        await ui.wait_until_displayed("1-9 choose")
        for number, is_double_click in (("1", True), ("2", False)):
            ui.app.controller.handle_click(
                ("chooseOption", number), time.monotonic(), is_double_click=is_double_click
            )

        assert ui.state.detail.selected_options == {2}


@run_on_asyncio
async def test_a_repeat_of_a_digit_does_not_reach_the_next_question():
    async with open_ui(scenes.SAMPLE_AGENTS, scenes.INBOX_ITEMS[1:2]) as ui:
        await ui.wait_until_displayed("1-9 choose")
        await ui.press_keys(first_key := ui.build_key("1"))
        await ui.wait_until_displayed("2 of 2")
        repeated_key = ui.build_key("1")
        repeated_key.time = min(repeated_key.time, first_key.time + 0.66)
        await ui.press_keys(repeated_key)
        await assert_nothing_answered(ui)

        assert ui.state.detail.selected_options == set()


@run_on_asyncio
async def test_with_marks_the_reply_key_is_not_offered_as_an_answer():
    async with open_ui(scenes.SAMPLE_AGENTS, scenes.INBOX_ITEMS[1:2]) as ui:
        await ui.wait_until_displayed("r type an answer")
        await ui.press_keys("M")
        await ui.wait_until_displayed("r send to marked")

        assert "type an answer" not in ui.get_text()


@run_on_asyncio
async def test_the_palette_prefers_the_action_whose_name_was_typed():
    async with open_ui(SAMPLE_AGENTS) as ui:
        await ui.press_keys(*":end", "enter", "y")

        assert await ui.wait_for_call("sessions.end") == {"id": "s-a"}


@run_on_asyncio
async def test_only_input_is_reported_as_presence_and_a_burst_only_once():
    async with open_ui(SAMPLE_AGENTS) as ui:
        ui.feed.emit_item(PERMISSION_ITEMS[0])
        await ui.wait_until_displayed("rm a.txt")
        assert ui.feed.presence_count == 0

        keys = [ui.build_key(key) for key in "jkj"]
        for key in keys:
            key.time = keys[0].time
        await ui.press_keys(*keys)
        await ui.wait_until(lambda: ui.feed.presence_count)
        assert ui.feed.presence_count == 1


@run_on_asyncio
async def test_enter_restarts_an_ended_plain_program():
    identity = {"session": None, "terminal": "t-box"}
    agents, items = (
        [build_agent("box", "ended", tokens=None, **identity)],
        [build_item("box", "died", **identity)],
    )
    async with open_ui(agents, items, responses={"sessions.restart": lambda **_: {}}) as ui:
        await ui.press_keys("enter")
        await ui.wait_until_displayed("Restart box")
        await ui.press_keys("y")
        await ui.wait_for_call("sessions.restart")

        assert ui.feed.list_calls("sessions.restart")[0]["id"] == "t-box"

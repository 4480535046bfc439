"""The inbox items of dialogs."""

import time

import pytest
import trio
from attrs import evolve

from oko.core.entries import ToolCall
from oko.core.screen_state import Dialog, DialogKind, Question
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import AgentState
from oko.core.transcripts.activity import OpenCall, RunningCall
from oko.core.transcripts.call_categories import CallCategory
from tests.support.inbox import PERMISSION, build_sign


@pytest.mark.parametrize(
    ("dialog", "expected_kind", "expected_command"),
    [
        (PERMISSION, "permission", "oko answer a allow --dialog {}"),
        (evolve(PERMISSION, kind=DialogKind.PLAN), "plan", "oko answer a allow --dialog {}"),
        (Dialog(DialogKind.STARTUP, "Trust?"), "startup", "oko attach a"),
        (
            Dialog(
                DialogKind.QUESTION, "Which?", questions=(Question("Which?", ("x",)),), accepts_answers=True
            ),
            "question",
            "oko answer a --dialog {} --option N",
        ),
        (
            Dialog(DialogKind.QUESTION, "Name?", questions=(Question("Name?"),), accepts_answers=True),
            "question",
            "oko answer a --dialog {} --text TEXT",
        ),
    ],
)
async def test_a_dialog_is_one_item_until_it_is_answered(fleet, dialog, expected_kind, expected_command):
    fleet.set_terminal(state=AgentState.DIALOG, dialog=dialog)
    fleet.set_signs(build_sign("waiting on a dialog"))
    await fleet.set_read()

    (item,) = await fleet.list_items()
    assert (item.kind, item.is_pending) == (expected_kind, True)
    assert (item.dialog.request, item.dialog.questions) == (dialog.text, dialog.questions)
    assert item.command == expected_command.format(item.dialog.id)

    fleet.set_terminal(state=AgentState.WORKING)  # the ranking still has the sign
    assert await fleet.list_items() == []


async def test_a_dialog_is_an_item_before_its_request_is_completed(fleet, monkeypatch):
    release_event = trio.Event()

    async def load_request(source):
        await release_event.wait()
        return source.format_request(None)

    monkeypatch.setattr("oko.actors.inbox.requests.load_request", load_request)
    calls = (
        OpenCall(ToolCall("1", "Bash", {"command": "of an earlier process"}), 1),
        OpenCall(ToolCall("2", "Bash", {"command": "cd /; rm -rf build"}), 3),
    )
    fleet.set_activity(turn_open=True, open_calls=calls)
    fleet.set_terminal(state=AgentState.DIALOG, dialog=PERMISSION, started_at=2)
    await trio.testing.wait_all_tasks_blocked()
    (first_item,) = fleet.items.values()
    assert first_item.dialog.request == PERMISSION.text

    release_event.set()
    (item,) = await fleet.list_items()
    assert (item.id, item.dialog.id) == (first_item.id, first_item.dialog.id)
    expected_request = f"{PERMISSION.text}\n\nAn open call in its transcript:\nBash: cd /; rm -rf build"
    assert item.detail == item.dialog.request == expected_request


async def test_an_unrecognised_screen_is_a_sign(fleet):
    fleet.set_terminal(state=AgentState.DIALOG, dialog=Dialog(DialogKind.UNKNOWN, "?"))
    fleet.set_signs(build_sign("waiting on a dialog"))

    assert await fleet.list_kinds() == ["sign"]


async def test_an_external_question_is_one_item_from_its_call_and_its_report(fleet):
    call = RunningCall("c", "AskUserQuestion", "", "Which parser?", time.time(), CallCategory.ASK)
    fleet.set_activity(turn_open=True, running=(call,))
    (item,) = await fleet.list_items()
    assert (item.kind, item.dialog.answerable, item.terminal) == ("question", False, None)
    assert "Which parser?" in item.summary

    fleet.statuses.set_value("a", ReportedStatus(dialog=Dialog(DialogKind.QUESTION, "input needed")))

    assert [reported_item.id for reported_item in await fleet.list_items()] == [item.id]

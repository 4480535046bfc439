"""Which inbox items are notified."""

import json

import pytest
import trio
from attrs import evolve

from oko.actors.inbox import notifier
from oko.actors.inbox.actor import InboxActor
from oko.core.errors import Refusal
from oko.core.inbox.items import InboxItem, InboxKind
from oko.core.inbox.operator_events import OperatorAttended, OperatorNamedAgent, OperatorPresent
from oko.core.terminals import AgentState
from oko.io.push import sender
from tests.support.inbox import PERMISSION, advance_clock, build_sign

HOST_ITEM = InboxItem(
    id="1@dev",
    kind=InboxKind.PERMISSION,
    session="s@dev",
    name="a@dev",
    at="2027-01-05T14:00:00.000Z",
    summary="Bash: ls",
    command="oko answer a@dev allow",
    host="dev",
)


@pytest.fixture
def notifications(monkeypatch, tmp_path):
    """The titles. Nothing runs in a thread, so that all tasks block only once the work is done."""
    titles = []

    async def run_command(_home, argv, event):
        if argv[0] == "failing":
            raise Refusal("it exited with status 1")
        titles.append(json.loads(event)["command"] if event else argv[0])

    async def run_sync(function, *args):
        return function(*args)

    monkeypatch.setattr(notifier, "run_command", run_command)
    monkeypatch.setattr(notifier, "build_notification_command", lambda title, body, _: [title, body])
    monkeypatch.setattr(trio.to_thread, "run_sync", run_sync)
    (tmp_path / ".oko").mkdir(exist_ok=True)
    (tmp_path / ".oko/inbox.json").write_text('{"version": 1, "since": 0}')
    return titles


async def test_an_item_is_notified_once_across_restarts(stopped_fleet, notifications, mock_clock):
    fleet = stopped_fleet
    fleet.finish_turn("outside")
    for _ in range(2):
        async with fleet.run_inbox():
            fleet.set_terminal(state=AgentState.WORKING)  # as a restart first publishes it
            await advance_clock(mock_clock, 5)
            fleet.set_terminal(state=AgentState.DIALOG, dialog=PERMISSION)
            await advance_clock(mock_clock, 5)

    assert notifications == ["Session outside finished", "a asks for permission"]


@pytest.mark.parametrize(
    ("config", "expected_text"),
    [
        ("", "a on dev asks for permission"),
        ('notify = ["mine"]', HOST_ITEM.command),
        ('notify = ["failing"]', "a on dev asks for permission"),
    ],
)
async def test_a_hosts_item_is_notified_once_across_reconnects_and_restarts(
    stopped_fleet, notifications, mock_clock, tmp_path, config, expected_text
):
    (tmp_path / ".oko/config.toml").write_text(config)
    items = stopped_fleet.hosts.inbox
    for _ in range(2):
        async with stopped_fleet.run_inbox():
            for item in (HOST_ITEM, evolve(HOST_ITEM, quiet=True), None, HOST_ITEM):
                items.replace_values({item.id: item} if item else {})
                await advance_clock(mock_clock, 5)

    assert notifications == [expected_text]


async def test_a_burst_is_one_notification_without_the_removed_items(
    stopped_fleet, notifications, mock_clock
):
    async with stopped_fleet.run_inbox():
        for index in range(50):
            stopped_fleet.finish_turn(f"agent{index}")
        await stopped_fleet.list_items()
        stopped_fleet.set_activity("agent0", turn_open=True)
        await advance_clock(mock_clock, 10)

    assert notifications == ["49 agents need you"]


@pytest.mark.parametrize(
    ("config", "expected_titles"),
    [("desktopNotifications = false", []), ('notify = ["mine"]', ["Session outside finished"])],
)
async def test_the_config_limits_notifications(
    stopped_fleet, notifications, mock_clock, tmp_path, config, expected_titles
):
    (tmp_path / ".oko/config.toml").write_text(config)
    async with stopped_fleet.run_inbox():
        stopped_fleet.finish_turn("outside")
        stopped_fleet.finish_turn()
        stopped_fleet.set_signs(build_sign())
        await advance_clock(mock_clock, 10)

    assert notifications == expected_titles


@pytest.mark.parametrize("event", [OperatorPresent(), OperatorAttended("t-other")])
async def test_input_in_a_client_or_at_another_agent_defers_the_push(fleet, mock_clock, monkeypatch, event):
    bodies, push_event = [], trio.Event()

    async def record_push(url, message):
        bodies.append(message.body)
        push_event.set()

    monkeypatch.setattr(sender, "run_worker", record_push)
    (fleet.transcript.parent / ".oko" / "config.toml").write_text('notifyUrls = ["json://unused"]')
    await fleet.publish_event(OperatorNamedAgent("a"))
    await fleet.publish_event(event)
    fleet.set_terminal()
    fleet.finish_turn(age_seconds=0)
    await advance_clock(mock_clock, 59)
    await fleet.inbox.ask(InboxActor.save_inbox)
    assert (
        json.loads((fleet.transcript.parent / ".oko" / "inbox.json").read_text())["push"]["handledIds"] == []
    )

    await advance_clock(mock_clock, 2)
    await push_event.wait()
    assert bodies == ["a finished"]

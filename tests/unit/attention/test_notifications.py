"""When a sign is notified: not during a delivery, and again after the notify command has failed."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import trio

from oko.actors.attention import notifier
from oko.actors.runtime import ObservableMap
from oko.actors.terminals.status_publisher import StatusPublisher
from oko.core.attention.ranking import RankedAgent, Sign
from oko.core.errors import Refusal
from oko.core.terminals import AgentState
from oko.io.system.home import Home
from tests.support.attention.signs import build_terminal_status, get_sign_evidence


def test_a_turn_that_fails_before_its_delivery_is_recorded_shows_no_sign_yet(create_session):
    writer = create_session().add_provider_error("API Error: 529")
    statuses = [build_terminal_status(AgentState.IDLE)]
    fleet = SimpleNamespace(terminals={"t": statuses[0]}, publish_terminal=statuses.append)
    queue = MagicMock(is_delivering=True, __len__=lambda _: 1)
    publisher = StatusPublisher(
        MagicMock(launch=statuses[0].launch), MagicMock(), queue, MagicMock(), [], fleet
    )
    assert list(get_sign_evidence(writer, terminal=statuses[-1])) == ["provider failure"]

    publisher.handle_transcript_change()

    assert get_sign_evidence(writer, terminal=statuses[-1]) == {}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """A notify command that records each notification's id, and fails while `is_failing` is set."""
    command = SimpleNamespace(is_failing=True, ids=[])

    async def run_command(_home, _argv, event):
        command.ids.append(json.loads(event)["id"])
        if command.is_failing:
            raise Refusal("no network")

    (tmp_path / ".oko").mkdir(exist_ok=True)
    (tmp_path / ".oko/config.toml").write_text('notify = ["notify-send"]')
    monkeypatch.setattr(notifier, "run_command", run_command)
    return command


@asynccontextmanager
async def run_notifier(home):
    """Yields the map with the ranking, in which one agent shows one sign."""
    agent = RankedAgent(
        **dict.fromkeys(("name", "terminal", "title", "role", "supervisor", "model")),
        session="s",
        state=AgentState.DIALOG,
        silent_seconds=0,
        signs=[Sign("waiting on a dialog", "", "", "", None, "0")],
        snoozed=False,
    )
    ranking = ObservableMap()
    ranking.set_value("", SimpleNamespace(agents=[agent]))
    async with trio.open_nursery() as nursery:
        await notifier.Notifier(Home(str(home)), SimpleNamespace(ranking=ranking)).start(nursery)
        yield ranking
        nursery.cancel_scope.cancel()


async def test_a_failed_command_is_retried_across_a_restart_until_it_succeeds(
    tmp_path, command, autojump_clock
):
    async with run_notifier(tmp_path):
        await trio.sleep(60)
    assert len(command.ids) == 3

    command.is_failing = False
    for _ in range(2):
        async with run_notifier(tmp_path):
            await trio.sleep(3600)

    assert command.ids == command.ids[:1] * 4


async def test_a_failed_command_is_not_retried_after_its_sign_has_cleared(tmp_path, command, autojump_clock):
    async with run_notifier(tmp_path) as ranking:
        await trio.sleep(10)
        ranking.set_value("", SimpleNamespace(agents=[]))
        await trio.sleep(3600)

    assert len(command.ids) == 2

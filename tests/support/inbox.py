"""Runs the inbox's actor over real shared snapshots."""

import math
import time
from contextlib import asynccontextmanager

import trio
from attrs import evolve

from oko.actors.inbox.actor import InboxActor
from oko.actors.runtime import ObservableMap, open_supervisor
from oko.actors.state.fleet import FleetState, WorkMaps
from oko.actors.state.hosts import HostState
from oko.core.attention.ranking import RankedAgent, Ranking, Sign, get_identity_fields
from oko.core.inbox.items import sort_items
from oko.core.screen_state import Dialog, DialogKind
from oko.core.terminals import AgentState, LaunchRecord, TerminalStatus
from oko.core.transcripts.activity import Activity, AnsweredTurn, ReceivedMessage
from oko.core.transcripts.events import TurnEnd
from oko.core.transcripts.turn_evidence import TurnEvidence
from oko.io.system.home import Home

PERMISSION = Dialog(DialogKind.PERMISSION, "Bash: rm -rf build\nand more", allow=(b"1",))


class FakeFleet:
    """Publishes what the other actors would. An agent's session is its name, and its terminal `t-NAME`."""

    def __init__(self, directory):
        self.home = Home(str(directory))
        self.home.ensure_directory()
        self.transcript = directory / "transcript"
        self.transcript.touch()
        self.reset_state()

    def reset_state(self):
        self.activity, self.roles, self.statuses, self.ranking, self.items = (
            ObservableMap() for _ in range(5)
        )
        self.work, self.hosts = WorkMaps(), HostState()
        self.state = FleetState(
            self.activity,
            self.roles,
            self.work,
            ObservableMap(),
            self.statuses,
            self.ranking,
            self.items,
            ObservableMap(),
        )

    @asynccontextmanager
    async def run_inbox(self):
        async with open_supervisor(runs_background_tasks=True) as supervisor:
            self.inbox = supervisor.spawn("inbox", InboxActor, self.home, self.state, self.items, self.hosts)
            await self.inbox.ask(InboxActor.wait_until_ready)
            yield
            assert supervisor.list_statistics()[0].last_crash is None

    def set_terminal(self, name="a", state=AgentState.IDLE, dialog=None, held_count=0, **launch_fields):
        launch = LaunchRecord(id=f"t-{name}", name=name, harness="demo", cwd="/", session=name, started_at=0)
        self.state.publish_terminal(
            TerminalStatus(evolve(launch, **launch_fields), state, dialog, held=held_count)
        )

    def end_terminal(self, exit_reason, exit_status=None, name="a"):
        self.set_terminal(
            name, AgentState.ENDED, ending=exit_reason, exit_status=exit_status, ended_at=time.time()
        )

    def set_activity(self, name="a", **fields):
        fields = {"last_at": time.time()} | fields
        self.activity.set_value(
            name, Activity(session=name, harness="demo", transcript=str(self.transcript), **fields)
        )

    def finish_turn(self, name="a", age_seconds=1, **fields):
        ended_at = time.time() - age_seconds
        defaults = {"turn_end": TurnEnd.ANSWERED, "final_text": "Done.", "last_at": ended_at}
        self.set_activity(name, turn_ended_at=ended_at, **defaults | fields)

    def follow_turn(self, number, answer, *, is_released=True):
        """Message `number` has its `answer`, and the next message is in the transcript."""
        ended_at = time.time() - 100 + number
        turn = AnsweredTurn(ended_at, answer, TurnEvidence(ended_at - 0.5), followed_at=ended_at + 0.5)
        message = ReceivedMessage(number + 1, turn.followed_at, "")
        self.set_activity(turn_open=True, previous_turn=turn, received=(message,))
        if is_released:
            self.state.publish_terminal(evolve(self.state.terminals["t-a"], released_after=("a", number)))
        return turn

    def set_signs(self, *signs, name="a"):
        identity = get_identity_fields(self.state.build_agent(name))
        agents = [RankedAgent(**identity, silent_seconds=0, signs=signs, snoozed=False)]
        ranking = Ranking(at="", examined=1, agents=agents, unread=(), activity_since="", activity_unread=())
        self.ranking.set_value("", ranking)

    async def publish_event(self, event):
        self.state.operator_events.publish_event(event)
        await trio.testing.wait_all_tasks_blocked()

    async def list_items(self, **options):
        return sort_items(await self.inbox.ask(InboxActor.list_items, **options))

    async def list_kinds(self):
        return [item.kind for item in await self.list_items() if item.is_pending]

    async def set_read(self, is_read=True):
        await self.inbox.ask(InboxActor.set_read, await self.list_items(), is_read)


def build_sign(name="looping", evidence="for 1 min", snoozed_until=None):
    return Sign(name, evidence, "Run: oko x", "oko x", None, "0", snoozed_until)


async def advance_clock(clock, seconds):
    """In steps, since a timer's task may set the next timer."""
    for _ in range(math.ceil(seconds * 2)):
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(0.5)
    await trio.testing.wait_all_tasks_blocked()

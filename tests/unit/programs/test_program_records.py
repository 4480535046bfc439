"""A plain program, which has no session and no token counts, in the stores and snapshots."""

import json
import time
from types import SimpleNamespace

import trio
from attrs import evolve

from oko.core.agents import describe_agent
from oko.core.program_summary import ProgramSummary, StateBasis
from oko.core.terminals import AgentState, LaunchRecord, TerminalStatus
from oko.io.ledger.fleet import list_fleet_agents
from oko.io.registers.database import get_database
from oko.io.registers.launches import list_recent_launches, save_launches
from oko.io.storage.codec import encode
from oko.io.system.home import Home
from oko.service.hosts.row_publisher import RowPublisher
from tests.support.inbox import FakeFleet

PROGRAM_LAUNCH = LaunchRecord(id="t1", name="box", harness="command", cwd="/", started_at=1)


def test_a_machine_with_a_plain_program_is_listed_in_the_fleet(tmp_path):
    agent = describe_agent(None, None, TerminalStatus(PROGRAM_LAUNCH, AgentState.IDLE), None, 2)
    rows = [("machine-id", "laptop", 2, 0, 0, encode([agent]))]
    ledger = SimpleNamespace(address="shared", home=Home(str(tmp_path)), read=lambda *_: rows)

    reply = list_fleet_agents(ledger)

    assert reply["unread"] == []
    assert [(row["name"], row["tokens"]) for row in reply["sessions"]] == [("box", None)]


def test_a_plain_program_with_a_role_is_loaded_after_the_retention_period(tmp_path):
    database, launch = get_database(str(tmp_path)), evolve(PROGRAM_LAUNCH, ended_at=2)
    database.write(save_launches, [launch, evolve(launch, id="t2")])

    assert database.read(list_recent_launches, 3, ["t1"]) == [launch]


async def test_a_host_publishes_that_a_plain_program_has_printed_again(tmp_path, nursery):
    fleet, (frame_sender, frames) = FakeFleet(tmp_path).state, trio.open_memory_channel(10)

    def publish_output(silent_seconds):
        summary = ProgramSummary(basis=StateBasis.OUTPUT, last_active_at=time.time() - silent_seconds)
        fleet.publish_terminal(TerminalStatus(PROGRAM_LAUNCH, AgentState.WORKING, program=summary))

    publish_output(3600)
    publisher = RowPublisher(fleet, frame_sender.send)
    await nursery.start(publisher.run)
    publish_output(0)
    await publisher.flush_changes(include_counters=True)
    frame_sender.close()

    changes = [json.loads(frame)["params"] async for frame in frames]
    rows = [change["agents"]["t1"]["agent"] for change in changes if "agents" in change]
    assert [row["silentSeconds"] >= 3600 for row in rows] == [True, False]

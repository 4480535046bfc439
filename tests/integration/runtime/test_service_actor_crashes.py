"""Each of the service's real actors is crashed in turn, while real agents run."""

import os

import pytest

from oko.actors.runtime import ActorDied
from oko.api import OPERATIONS
from oko.core.callers import Caller
from oko.io.system.home import Home
from oko.service.wiring import Wiring


def raise_error(actor):
    raise RuntimeError("on purpose")


async def test_a_crash_restarts_one_actor_and_sends_still_succeed(oko, monkeypatch):
    monkeypatch.setenv("HOME", str(oko.home))
    async with Wiring.open(Home.from_environment()) as wiring:

        async def call_method(method, **params):
            return await wiring.router.route_request(OPERATIONS[method], params, Caller())

        async def send_to_both_agents(text):
            for name in "ab":
                report = await call_method("sessions.send", id=name, text=text, submit=True)
                assert [row.delivery for row in report.sent] == ["submitted"], report

        agents = [await call_method("sessions.start", harness="demo", name=name, cwd=os.sep) for name in "ab"]
        for agent in agents:
            oko.register_for_cleanup({"pid": agent.pid})
        await send_to_both_agents("first")
        names = [actor.name for actor in wiring.supervisor.list_statistics()]
        assert {f"terminal {agents[0].id}", f"tailer {agents[0].session}", "roles", "policy"} <= set(names)

        for crash_count, name in enumerate(names, 1):
            ref = wiring.supervisor._children_by_name[name].ref
            with pytest.raises(ActorDied):
                await ref.ask(raise_error)
            await ref.ask(lambda actor: None)

            await send_to_both_agents(name)
            restarted_actors = [actor.name for actor in wiring.supervisor.list_statistics() if actor.restarts]
            assert restarted_actors == names[:crash_count]

        assert [oko.read_demo_texts(agent.session) for agent in agents] == [["first", *names]] * 2
        await call_method("service.end_agents")
    wiring.terminal_table.keeper.close()

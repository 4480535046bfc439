"""Which `agent` events a brief feed client skips."""

from types import SimpleNamespace

import trio
from attrs import evolve

from oko.core.agents import describe_agent
from oko.core.terminals import AgentState
from oko.core.token_totals import TokenTotals
from oko.service.transport.feed import FeedActor, FeedBroadcaster


async def test_only_a_frequent_change_of_tokens_is_a_detail(autojump_clock):
    agent = describe_agent("s", None, None, None, 0)
    fleet = SimpleNamespace(
        has_agent=lambda _: True, build_agent=lambda _: agent, get_last_active_at=lambda _: None
    )
    actor = FeedActor(fleet, broadcaster := FeedBroadcaster())
    steps = [(0, AgentState.WORKING), (3, AgentState.WORKING), (3, AgentState.WORKING), (0, AgentState.IDLE)]

    with broadcaster.events.subscribe(backlog=len(steps)) as events:
        for token_count, (delay_seconds, state) in enumerate(steps):
            await trio.sleep(delay_seconds)
            agent = evolve(agent, state=state, tokens=TokenTotals(input=token_count))
            actor._publish_agent("s")

        assert [events.receive_nowait().is_detail for _ in steps] == [False, True, False, False]

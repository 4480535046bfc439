"""Prints the feed's events as they arrive, under trio."""

from contextlib import suppress

import trio

from oko.client import AsyncClient, events


def describe_event(event):
    match event:
        case events.Snapshot(agents=agents):
            return f"watching {len(agents)} agents"
        case events.AgentChanged(agent=agent) if agent:
            return f"{agent.name or agent.session} is {agent.state}"
        case events.DeliveryChanged(delivery=record):
            return f"{record.id} to {record.target} is {record.delivery}"
        case events.RankingChanged(ranking=ranking) if ranking.agents:
            first_agent = ranking.agents[0]
            return f"{first_agent.name or first_agent.session} needs you: {first_agent.signs[0].action}"
    return None


async def main():
    async with AsyncClient().feed() as feed:
        async for event in feed:
            if line := describe_event(event):
                print(line, flush=True)


with suppress(KeyboardInterrupt):
    trio.run(main)

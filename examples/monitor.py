"""Prints each sign once, when it first appears, with its action's command."""

from contextlib import suppress

from oko.client import Client, events

with suppress(KeyboardInterrupt), Client().feed() as feed:
    previous_signs = set()
    for event in feed:
        match event:
            case events.Snapshot(attention=ranking) | events.RankingChanged(ranking=ranking) if ranking:
                signs = {
                    (agent.name or agent.session, sign.sign, sign.command)
                    for agent in ranking.agents
                    for sign in agent.signs
                }
                for name, sign, command in sorted(signs - previous_signs):
                    print(f"{name}: {sign}; run: {command}", flush=True)
                previous_signs = signs

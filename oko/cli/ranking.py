"""Formats the ranking."""

import time
lazy from collections.abc import Iterator
lazy from datetime import datetime
lazy from typing import Any

from oko.cli.output import format_read_errors
from oko.core.text import format_duration


def format_ranking(ranking: Any, include_agents: bool = True) -> Iterator[str]:
    agents = ranking["agents"]
    snoozed_count = sum(bool(agent.get("snoozed")) for agent in agents)
    yield (
        f"Needing attention: {len(agents) - snoozed_count} of {ranking.get('examined')} agents"
        f"{f', and {snoozed_count} snoozed' if snoozed_count else ''}, "
        f"ranked at {ranking.get('at')}{_format_age(ranking.get('at'))}"
    )
    yield from format_ranked_agents(agents if include_agents else ())
    yield from format_read_errors([*(ranking.get("unread") or ()), *(ranking.get("activityUnread") or ())])


def _format_age(timestamp: object) -> str:
    try:
        age_seconds = time.time() - datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError, OverflowError:
        return ""
    if age_seconds <= -1:
        return ", before the clock was set back"
    return f", {format_duration(max(age_seconds, 0))} ago"


def format_ranked_agents(agents: Any, first_rank: int = 1) -> Iterator[str]:
    for rank, agent in enumerate(agents, first_rank):
        details = [agent.get(key) for key in ("name", "session", "role", "model", "state")]
        yield f"\n{rank}. {'  '.join(map(str, filter(None, details)))}  silent {agent.get('silentSeconds')} s"
        for sign in agent["signs"]:
            if snoozed_until := sign.get("snoozedUntil"):
                yield f"   {sign.get('sign')}: snoozed until {snoozed_until}"
                continue
            yield f"   {sign.get('sign')}: {sign.get('evidence')}"
            yield f"     action: {sign.get('action')}"

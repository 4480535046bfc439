"""Pairs each sub-agent with the call that started it. Most transcripts record no explicit link."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from attrs import frozen

from oko.core.entries import Entry, Kind
from oko.core.text import truncate_to_line

MAX_DELEGATIONS = 1000  # of one transcript; earlier ones are dropped
MAX_OPENING_ENTRIES = 4
_PROMPT_PREFIX_LENGTH = 2000
_MAX_OPENING_LENGTH = 8000
_RESULT_EDGE_LENGTH = 400
_START_TOLERANCE_SECONDS = 2.0
_IDENTIFIER = re.compile(r"[\w-]+")


class SubAgentTask(NamedTuple):
    label: str
    prompt: str

    @classmethod
    def from_arguments(cls, arguments: object) -> SubAgentTask:
        """The prompt's key differs by tool, but the prompt is the longest string except the description."""
        fields = arguments if isinstance(arguments, dict) else {"prompt": arguments}
        texts = {key: value for key, value in fields.items() if isinstance(value, str)}
        description = texts.pop("description", "")
        prompt = (texts.get("prompt") or max(texts.values(), key=len, default="")).strip()
        return cls(truncate_to_line(description or prompt), prompt[:_PROMPT_PREFIX_LENGTH])


class Delegation(NamedTuple):
    """One task of a call that starts sub-agents."""

    call: str
    caller: str | None  # the sub-agent that made the call
    task: SubAgentTask
    started_at: float
    ended_at: float = math.inf
    result_words: frozenset[str] = frozenset()  # one of them may be the sub-agent's id

    def with_result(self, result: Entry) -> Delegation:
        edges = f"{result.text[:_RESULT_EDGE_LENGTH]} {result.text[-_RESULT_EDGE_LENGTH:]}"
        words = frozenset(_IDENTIFIER.findall(edges))
        return self._replace(ended_at=result.timestamp or self.started_at, result_words=words)


type _Delegations = list[Delegation]


class SubAgentOpening(NamedTuple):
    """The start of a sub-agent's own entries, which usually holds its prompt."""

    started_at: float = 0.0
    label: str = ""
    texts: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        return len(self.texts) >= MAX_OPENING_ENTRIES

    def with_entry(self, entry: Entry) -> SubAgentOpening:
        if entry.copied or self.is_complete:
            return self
        text = entry.text[:_MAX_OPENING_LENGTH]
        is_prompt = entry.kind is Kind.USER or not (self.label or text.startswith("<"))
        return SubAgentOpening(
            self.started_at or entry.timestamp or 0.0,
            truncate_to_line(text) if is_prompt else self.label,
            (*self.texts, text),
        )


@frozen
class SubAgent:
    id: str
    task: str  # one line; empty if it is unknown
    call: str | None  # the call that started it, if that is in the requested thread


def link_sub_agents(
    openings: Mapping[str, SubAgentOpening], delegations: Iterable[Delegation]
) -> list[SubAgent]:
    """Returns the earliest first. The evidence is an id, then the prompt, then the time."""
    agents = sorted(openings, key=lambda agent: (openings[agent].started_at, agent))
    unlinked_delegations = list(delegations)
    links: dict[str, Delegation] = {}
    for select_candidates in (_select_by_id, _select_by_prompt, _select_by_time):
        for agent in agents:
            if agent not in links and (
                candidates := select_candidates(agent, openings[agent], unlinked_delegations)
            ):
                links[agent] = candidates[0]
                unlinked_delegations.remove(candidates[0])
    return [
        SubAgent(agent, links[agent].task.label or openings[agent].label, links[agent].call)
        if agent in links
        else SubAgent(agent, openings[agent].label, None)
        for agent in agents
    ]


def _select_by_id(agent: str, opening: SubAgentOpening, delegations: _Delegations) -> _Delegations:
    """A call with several tasks names all of their sub-agents, so the prompt orders its tasks."""
    candidates = [item for item in delegations if agent == item.call or agent in item.result_words]
    return sorted(candidates, key=lambda item: not _has_prompt(opening, item))


def _select_by_prompt(agent: str, opening: SubAgentOpening, delegations: _Delegations) -> _Delegations:
    """Prefers the longest prompt, since one may contain another."""
    candidates = [item for item in _select_by_time(agent, opening, delegations) if _has_prompt(opening, item)]
    return sorted(candidates, key=lambda item: -len(item.task.prompt))


def _select_by_time(_: str, opening: SubAgentOpening, delegations: _Delegations) -> _Delegations:
    """The calls that were running when the sub-agent started."""
    return [
        item
        for item in delegations
        if item.started_at - _START_TOLERANCE_SECONDS
        <= opening.started_at
        <= item.ended_at + _START_TOLERANCE_SECONDS
    ]


def _has_prompt(opening: SubAgentOpening, delegation: Delegation) -> bool:
    return bool(delegation.task.prompt) and any(delegation.task.prompt in text for text in opening.texts)

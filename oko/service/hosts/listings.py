"""Adds the mirrored rows of every host to a local listing. No request goes to a host."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve, fields_dict

from oko.actors.state.hosts import HostState
from oko.actors.transcripts.state import LIVE_SECONDS
from oko.api.agents import AgentsOperations, ListedAgent, ListLiveAgentsRequest, ListLiveAgentsResponse
from oko.api.inbox import Inbox, InboxCounts, InboxItems, ListInboxRequest
from oko.api.operation import AnyOperation
from oko.api.transcripts import ListAgentsRequest, ListAgentsResponse, TranscriptsOperations
from oko.api.work_list import ListWorkResponse, WorkListOperations
from oko.core.agents import Agent, AgentFilter
from oko.core.inbox.items import InboxItem, InboxKind, count_pending_items, sort_items
from oko.core.terminals import AgentState
from oko.core.work.rows import sort_rows
from oko.service.context import RequestContext

_AGENT_FIELDS = tuple(fields_dict(Agent))
_RANKS_BY_KIND = {kind: rank for rank, kind in enumerate([*InboxKind, None])}


def _list_visible_items(state: HostState, context: RequestContext) -> list[InboxItem]:
    """A session sees the items of the agents that it drives, which on a host are its executors."""
    if context.caller.is_operator:
        return list(state.inbox.values())
    return [
        item for item in state.inbox.values() if context.can_control(context.fleet.get_target(item.agent_key))
    ]


def _merge_live_agents(
    state: HostState,
    context: RequestContext,
    request: ListLiveAgentsRequest,
    response: ListLiveAgentsResponse,
) -> ListLiveAgentsResponse:
    now, rows = time.time(), list(response.sessions)
    items = sort_items(item for item in _list_visible_items(state, context) if item.is_pending)
    inbox_kinds = {item.agent_key: item.kind for item in reversed(items)}
    for key, mirrored_agent in state.agents.items():
        row = mirrored_agent.row
        if request.all or row.agent.state is not AgentState.ENDED:
            agent = mirrored_agent.build_agent(now)
            fields = {name: getattr(agent, name) for name in _AGENT_FIELDS}
            rows.append(
                ListedAgent(
                    **fields, inbox=inbox_kinds.get(key), work_title=row.work_title, branch=row.branch
                )
            )
    # Stable, so the local agents that need the operator keep the inbox's order.
    rows.sort(key=lambda row: (row.quiet, _RANKS_BY_KIND[row.inbox], 0 if row.inbox else row.silent_seconds))
    return evolve(response, sessions=rows, unread=[*response.unread, *state.list_read_errors()])


def _merge_agents(
    state: HostState, context: RequestContext, request: ListAgentsRequest, response: ListAgentsResponse
) -> ListAgentsResponse:
    if request.cwd is not None:  # a directory of this machine
        return response
    now, max_silent_seconds = time.time(), 3600 * request.hours if request.hours else LIVE_SECONDS
    agent_filter = AgentFilter(request.harness, request.role, request.state)
    agents = [
        agent
        for agent in (mirrored_agent.build_agent(now) for mirrored_agent in state.agents.values())
        if agent_filter.matches_agent(agent.harness, agent.role, agent.state, agent.cwd)
        and (
            agent.silent_seconds <= max_silent_seconds
            or (agent.terminal and agent.state is not AgentState.ENDED)
        )
    ]
    agents = sorted([*response.sessions, *agents], key=lambda agent: (agent.quiet, agent.silent_seconds))
    return evolve(response, sessions=agents, unread=[*response.unread, *state.list_read_errors()])


def _merge_items(
    state: HostState, context: RequestContext, request: ListInboxRequest, response: InboxItems
) -> InboxItems:
    items = (item for item in _list_visible_items(state, context) if request.all or item.is_pending)
    return InboxItems(sort_items([*response.items, *items]), [*response.errors, *state.list_read_errors()])


def _merge_counts(state: HostState, context: RequestContext, _: object, response: InboxCounts) -> InboxCounts:
    counts = Counter(response.counts) + Counter(count_pending_items(_list_visible_items(state, context)))
    return InboxCounts({kind.value: counts[kind] for kind in InboxKind if kind in counts})


def _merge_work(
    state: HostState, context: RequestContext, _: object, response: ListWorkResponse
) -> ListWorkResponse:
    rows = [*response.items, *sort_rows(state.work_rows.values())]
    return ListWorkResponse(rows, [*response.unread, *state.list_read_errors()])


LISTING_MERGERS: Mapping[AnyOperation, Callable[[HostState, RequestContext, Any, Any], object]] = {
    AgentsOperations.live: _merge_live_agents,
    TranscriptsOperations.agents: _merge_agents,
    Inbox.list: _merge_items,
    Inbox.count: _merge_counts,
    WorkListOperations.list: _merge_work,
}

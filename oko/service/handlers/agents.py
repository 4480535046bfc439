"""Handlers that list the live agents, and find the one that a command acts on by default."""

import os
from collections.abc import Collection

import trio
from attrs import asdict, evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.api.agents import (
    AgentsOperations,
    CurrentAgentRequest,
    CurrentAgentResponse,
    ListedAgent,
    ListLiveAgentsRequest,
    ListLiveAgentsResponse,
)
from oko.api.inbox import ListInboxRequest
from oko.api.transcripts import ListAgentsRequest
from oko.core.agents import Agent
from oko.core.entries import ReadError
from oko.core.errors import Refusal, UsageError
from oko.core.inbox.items import InboxKind
from oko.core.terminals import AgentState, select_current_terminal
from oko.io.registers import defects
from oko.io.system.paths import resolve_path
from oko.io.system.repository import read_branch
from oko.service.context import RequestContext
from oko.service.handlers.enclosing_worktree import select_enclosing
from oko.service.handlers.inbox import InboxHandlers
from oko.service.handlers.transcripts import TranscriptsHandlers
from oko.service.registry import handles


@frozen
class AgentsHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _transcripts_handlers: TranscriptsHandlers
    _inbox_handlers: InboxHandlers

    @handles(AgentsOperations.live)
    async def list_live_agents(
        self, context: RequestContext, request: ListLiveAgentsRequest
    ) -> ListLiveAgentsResponse:
        """The rows of `sessions.agents` with work and branch, in the inbox's order and then by recency."""
        listing = await self._transcripts_handlers.list_agents(context, ListAgentsRequest(env=request.env))
        agents = [agent for agent in listing.sessions if request.all or agent.state is not AgentState.ENDED]
        inbox_kinds: dict[str, InboxKind] = {}
        inbox = await self._inbox_handlers.list_items(context, ListInboxRequest())
        for item in inbox.items:
            inbox_kinds.setdefault(item.agent_key, item.kind)
        ranks_by_key = {key: rank for rank, key in enumerate(inbox_kinds)}
        agents.sort(key=lambda agent: ranks_by_key.get(agent.agent_key, len(ranks_by_key)))

        read_errors, open_defects = list(dict.fromkeys([*listing.unread, *inbox.errors])), {}
        try:
            if self._store.exists():
                sessions = [agent.agent_key for agent in agents]
                open_defects = await self._store.read(defects.list_open_defects_by_session, sessions)
        except Refusal as refusal:
            read_errors.append(ReadError(self._store.path, str(refusal)))
        branches = await trio.to_thread.run_sync(_read_branches, {agent.cwd for agent in agents})

        def build_row(agent: Agent) -> ListedAgent:
            titles = open_defects.get(agent.agent_key, {})
            if (workspace := self._fleet.work.find_workspace(agent.agent_key)) and workspace.item:
                titles = {workspace.item.id: workspace.item.title} | titles
            work_id = agent.work or next(iter(open_defects.get(agent.agent_key, ())), None)
            return ListedAgent(
                **asdict(evolve(agent, work=work_id), recurse=False),
                inbox=inbox_kinds.get(agent.agent_key),
                work_title=titles.get(work_id or ""),
                branch=branches.get(agent.cwd),
            )

        return ListLiveAgentsResponse(list(map(build_row, agents)), listing.indexing, read_errors)

    @handles(AgentsOperations.current)
    async def get_current_agent(
        self, context: RequestContext, request: CurrentAgentRequest
    ) -> CurrentAgentResponse:
        """The calling session, or else the agent whose worktree contains `cwd`."""
        fleet, caller = self._fleet, context.caller
        if not caller.is_operator:
            status = fleet.terminals.get(caller.terminal or "")
            return CurrentAgentResponse(
                caller.terminal or caller.name, status.launch.name if status else None
            )
        if not os.path.isabs(request.cwd):
            raise UsageError(f"sessions.current takes an absolute cwd; got {request.cwd}")
        candidates = (
            (resolve_path(status.launch.worktree), status)
            for status in fleet.terminals.values()
            if status.launch.worktree
        )
        status = select_current_terminal(
            select_enclosing(request.cwd, candidates, "`oko ls` lists the names")
        )
        assert status
        return CurrentAgentResponse(status.launch.id, status.launch.name)


def _read_branches(directories: Collection[str | None]) -> dict[str | None, str | None]:
    return {directory: read_branch(directory) for directory in directories if directory}

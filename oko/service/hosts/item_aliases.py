"""Lets a request and a response name a work item by this machine's id, when a host has a copy of it."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve, fields_dict

from oko.actors.state.fleet import FleetState
from oko.api.operation import AnyOperation
from oko.api.work_start import StartedAgent, StartWorkResponse
from oko.core.work.results import CheckResult


def alias_request(fleet: FleetState, operation: AnyOperation, request: Any) -> Any:
    """A command on a worktree goes to the copy. A message to an executor is about the item itself."""
    if not (aliases := fleet.hosts.item_aliases):
        return request
    if not operation.name.startswith("work."):
        item = fleet.work_items.get(aliases.get(getattr(request, "defect", None) or "", ""))
        return evolve(request, defect=item.id) if item and item.owner in fleet.roles else request
    copy_ids = {item_id: copy_id for copy_id, item_id in aliases.items()}

    def find_copy(identifier: str) -> str:
        is_local_name = fleet.find_terminal_by_name(identifier) is not None
        return identifier if is_local_name else copy_ids.get(identifier.upper(), identifier)

    changes = {
        name: tuple(map(find_copy, value)) if isinstance(value, tuple) else find_copy(value)
        for name in fields_dict(type(request)).keys() & {"id", "ids", "defect"}
        if (value := getattr(request, name))
    }
    return evolve(request, **changes)


def alias_response(response: Any, aliases: Mapping[str, str]) -> Any:
    """`response` is a host's, qualified."""

    def alias_agent(agent: StartedAgent) -> StartedAgent:
        if not (item_id := aliases.get(agent.work or "")):
            return agent
        return evolve(agent, work=item_id, sent=tuple(evolve(row, defect=item_id) for row in agent.sent))

    if isinstance(response, StartWorkResponse):
        return evolve(response, agents=list(map(alias_agent, response.agents)))
    if isinstance(response, CheckResult):
        return evolve(response, work=aliases.get(response.work, response.work))
    return response

"""The rows that are mirrored from hosts. Each key ends in `@HOST`, and only that host's actor writes it."""

from __future__ import annotations  # attrs would evaluate them, and so run the lazy imports

import re
from collections.abc import Mapping

from attrs import Factory, evolve, frozen

from oko.actors.runtime import ObservableMap
from oko.actors.state.map_view import MapView, create_map_view
from oko.core.agents import Agent
from oko.core.entries import ReadError
from oko.core.hosts.addresses import split_address
from oko.core.inbox.items import InboxItem
from oko.core.limits import MAX_NAME_CHARACTERS, MIN_ID_PREFIX_LENGTH
from oko.core.roles import Role
from oko.core.terminals import AgentState
from oko.core.work.rows import WorkRow
lazy from oko.core.attention.ranking import Sign
lazy from oko.core.hosts.protocol import AgentRow

_HOST_ITEM_PATTERN = r"D[0-9]+@.+"


@frozen
class MirroredAgent:
    row: AgentRow
    received_at: float

    def build_agent(self, now: float) -> Agent:
        elapsed_seconds = max(int(now - self.received_at), 0)
        return evolve(self.row.agent, silent_seconds=self.row.agent.silent_seconds + elapsed_seconds)


@frozen(kw_only=True)
class HostStatus:
    is_connected: bool = False
    is_first_attempt: bool = False  # since the service or the host's actor started
    cause: str | None = None  # why it is not connected, or why some of its rows are missing
    version: str | None = None


@frozen
class TeamSigns:
    """The signs of the executors that this machine's supervisors have on one host."""

    signs_by_key: Mapping[str, tuple[Sign, ...]] = Factory(dict)
    literal_keys: frozenset[str] = frozenset()  # the plain programs that take only the operator's own text
    error: str | None = None  # why they are not current


@frozen
class HostState:
    statuses: ObservableMap[HostStatus] = Factory(ObservableMap)  # by name; empty if there is no host
    agents: ObservableMap[MirroredAgent] = Factory(ObservableMap)  # by agent key
    inbox: ObservableMap[InboxItem] = Factory(ObservableMap)  # by item id
    work_rows: ObservableMap[WorkRow] = Factory(ObservableMap)  # by `WorkRow.key`
    team_signs: ObservableMap[TeamSigns] = Factory(ObservableMap)  # by host; its team actor writes it
    # This machine's item for each copy on a host, by `ID@HOST`. That host's team actor writes it.
    item_aliases: ObservableMap[str] = Factory(ObservableMap)
    roles: MapView[Role] = Factory(lambda: create_map_view(ObservableMap[Role]()))  # of this machine

    def get_host(self, address: str) -> str | None:
        """Returns the stored host that `address` names."""
        host = split_address(address)[1]
        return host if host in self.statuses else None

    def find_agent_key(self, identifier: str, host: str) -> str | None:
        """`identifier` is a name, which a running agent owns, or an id or its unique prefix."""
        prefix, address = identifier.casefold(), f"{identifier}@{host}".casefold()
        agents = [agent.row.agent for agent in select_host_values(self.agents, host).values()]
        if named_agents := [agent for agent in agents if (agent.name or "").casefold() == address]:
            return min(
                named_agents, key=lambda agent: (agent.state is AgentState.ENDED, agent.silent_seconds)
            ).agent_key
        keys = [
            agent.agent_key
            for agent in agents
            if any((raw_id or "").casefold().startswith(prefix) for raw_id in (agent.session, agent.terminal))
        ]
        return keys[0] if len(keys) == 1 and len(prefix) >= MIN_ID_PREFIX_LENGTH else None

    def get_label(self, key: str) -> str:
        """Returns `NAME@HOST`, or `key` if no mirrored agent has it, or its name does not resolve to it."""
        if not ((mirrored_agent := self.agents.get(key)) and (name := mirrored_agent.row.agent.name)):
            return key
        identifier, host = split_address(name)
        is_running = mirrored_agent.row.agent.state is not AgentState.ENDED
        is_resolvable = is_running or self.find_agent_key(identifier, host or "") == key
        return name if is_resolvable and len(identifier) <= MAX_NAME_CHARACTERS else key

    def find_host_item(self, key: str) -> str | None:
        """Returns the agent's unfinished work item if its host has that record, as for a worktree."""
        item = mirrored_agent.row.agent.work if (mirrored_agent := self.agents.get(key)) else None
        return item if item and re.fullmatch(_HOST_ITEM_PATTERN, item) else None

    def takes_only_operator_text(self, key: str) -> bool:
        """As its host last reported. The host checks again at each delivery."""
        team_signs = self.team_signs.get(self.get_host(key) or "")
        return team_signs is not None and key in team_signs.literal_keys

    def list_read_errors(self) -> list[ReadError]:
        statuses = sorted(self.statuses.items())
        return [ReadError(f"host {name}", status.cause) for name, status in statuses if status.cause]


def select_host_values[V](values: Mapping[str, V], host: str) -> dict[str, V]:
    return {key: value for key, value in values.items() if key.endswith(f"@{host}")}

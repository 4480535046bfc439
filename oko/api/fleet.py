"""The machines that share a ledger. The service forwards their rows as published."""

from attrs import frozen

from oko.api.ledger_scope import LedgerRequest
from oko.api.operation import Access, Namespace, Operation
from oko.core.agents import Agent
from oko.core.attention.ranking import RankedAgent
from oko.core.durations import Hours
from oko.core.entries import ReadError
from oko.core.roles import RoleName
from oko.core.terminals import AgentState


@frozen(kw_only=True)
class Machine:
    machine: str
    id: str
    here: bool
    heard_at: str
    silent_seconds: int
    quiet: bool
    agents: int


@frozen(kw_only=True)
class FleetAgent(Agent):
    machine: str
    quiet: bool


@frozen(kw_only=True)
class RankedFleetAgent(RankedAgent):
    machine: str
    quiet: bool


@frozen(kw_only=True)
class FleetAgents:
    machines: list[Machine]
    sessions: list[FleetAgent]
    unread: list[ReadError]


@frozen(kw_only=True)
class FleetRanking:
    examined: int
    machines: list[Machine]
    agents: list[RankedFleetAgent]
    unread: list[ReadError]


@frozen(kw_only=True)
class ListFleetAgentsRequest(LedgerRequest):
    hours: Hours | None = None
    harness: str | None = None
    role: RoleName | None = None
    state: AgentState | None = None
    cwd: str | None = None


class Fleet[T](Namespace[T]):
    agents = Operation(
        "fleet.agents", ListFleetAgentsRequest, FleetAgents, Access.ANY_SESSION, is_read_only=True
    )
    attention = Operation(
        "fleet.attention", LedgerRequest, FleetRanking, Access.ANY_SESSION, is_read_only=True
    )

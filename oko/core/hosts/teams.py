"""The values that keep a team consistent across a link.

The supervisor's machine has the authoritative roles. The host has a copy of each executor's role, under a
*peer key* that stands for the supervisor there, so its ordinary rules apply to that supervisor's requests.
"""

from collections.abc import Collection, Mapping, Sequence

from attrs import frozen

from oko.core.attention.ranking import RankedAgent
from oko.core.attention.reports import WorkReport
from oko.core.delivery.state import DeliveryStatus, Intervention
from oko.core.governance.defects import DefectState, OpenWork
from oko.core.roles import ClosedRole, Roles

TEAM_NOTIFICATION = "link.team"  # has no content; the supervisor's machine then pulls a `TeamReport`
PEER_PARAMETER = "peer"  # of a forwarded call. An older host refuses a call that has it.


@frozen(kw_only=True)
class PeerCall:
    supervisor: str  # a peer key
    is_caller: bool = False  # the call has that session's rights, instead of the operator's
    may_answer: bool = False
    items: tuple[str, ...] = ()  # the supervisor's item for each attempt of a task


@frozen
class PeerItem:
    """A work item of the supervisor's machine. Its worktree is on the host, and is linked to a copy."""

    id: str
    supervisor: str  # a peer key
    is_finished: bool
    reopen_count: int  # it omits the reopenings that came from the host


@frozen(kw_only=True)
class PeerItemReport:
    id: str  # on the supervisor's machine
    copy_id: str
    state: DefectState
    note: str  # the revision of a repair, or else the reason for the state
    reopen_count: int  # the item's, as last applied
    executor: str | None = None


@frozen
class PeerRecipient:
    address: str
    opening: str
    follows_successor: bool


@frozen(kw_only=True)
class PeerSend:
    """A message whose defect and instructions are recorded on the supervisor's machine."""

    sender: str  # a peer key, the operator, or Oko
    text: str
    submit: bool
    now: bool
    intervention: Intervention
    recipients: tuple[PeerRecipient, ...]
    items: tuple[PeerItem, ...] = ()  # its item, whose reopening must precede the message


@frozen
class MessageOutcome:
    id: str  # on the host
    delivery: DeliveryStatus
    cause: str | None = None


@frozen
class StoredReport:
    at: float  # identifies a `WorkReport`
    defect: str | None = None  # the supervisor's defect that it has repaired


@frozen
class PeerSupervisor:
    key: str
    name: str


@frozen
class ExecutorWork:
    key: str
    open_work: tuple[OpenWork, ...]


@frozen(kw_only=True)
class TeamState:
    """From the supervisor's machine. It is complete, so applying it again changes nothing."""

    machine_name: str
    supervisors: tuple[PeerSupervisor, ...]
    executors: tuple[ExecutorWork, ...] = ()
    released_keys: tuple[str, ...] = ()  # the host lists these as executors, and they are not recorded
    withdrawn_messages: tuple[MessageOutcome, ...] = ()  # are held for an executor, and must not be typed
    outcomes: tuple[MessageOutcome, ...] = ()  # of the executors' messages
    stored_reports: tuple[StoredReport, ...] = ()
    items: tuple[PeerItem, ...] = ()


@frozen
class PeerExecutor:
    key: str
    supervisor: str  # a peer key
    previous_key: str | None = None  # its key in the `TeamState`, if that has changed, as at `/clear`


@frozen
class PeerMessage:
    id: str
    sender: str
    text: str | None  # None if only its outcome is requested


@frozen(kw_only=True)
class PeerReport:
    report: WorkReport
    # These are for an item that `done` has recorded only because the defect is on the supervisor's machine.
    request_keys: tuple[str, ...] = ()  # of the last sends that reached the executor before the report
    revision: str | None = None
    is_transferred: bool = False  # the supervisor's machine has recorded the repair, or it is obsolete


@frozen(kw_only=True)
class TeamReport:
    """From the host. Nothing in it is trusted."""

    executors: tuple[PeerExecutor, ...]
    messages: tuple[PeerMessage, ...] = ()
    reports: tuple[PeerReport, ...] = ()
    items: tuple[PeerItemReport, ...] = ()
    flagged_agents: tuple[RankedAgent, ...] = ()
    literal_keys: tuple[str, ...] = ()  # the plain programs that take only the operator's own text


def plan_transfers(recorded_keys: Collection[str], executors: Sequence[PeerExecutor]) -> dict[str, str]:
    """Maps each recorded key that has been replaced to its successor. One role never becomes two."""
    current_keys = {executor.key for executor in executors}
    previous_keys = {
        executor.key: executor.previous_key
        for executor in executors
        if executor.previous_key and executor.key not in recorded_keys
    }
    return {
        previous_key: key
        for key, previous_key in previous_keys.items()
        if previous_key in recorded_keys and previous_key not in current_keys
    }


def find_successor(session: str, roles: Roles, history: Sequence[ClosedRole]) -> str | None:
    """Returns the session that now has the role of `session`.

    A transfer closes one interval and opens the next with the same timestamp, in one change of the files.
    """
    closed_roles: Mapping[str, ClosedRole] = {role.session: role for role in history}  # the last of each
    successors = {(role.supervisor, role.recorded_at): role.session for role in (*history, *roles.values())}
    visited_sessions = set()
    while session not in roles:
        if session in visited_sessions or not (closed_role := closed_roles.get(session)):
            return None
        visited_sessions.add(session)
        session = successors.get((closed_role.supervisor, closed_role.closed_at), session)
    return session

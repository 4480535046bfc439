"""The user-facing view of an agent: a join of its transcript, terminal and role."""

import os

from attrs import frozen

from oko.core.agent_key import AgentKeyMixin
from oko.core.program_summary import StateBasis
from oko.core.roles import Role, RoleName
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import AgentState, LaunchRecord, TerminalStatus
from oko.core.times import CLOCK_TOLERANCE_SECONDS
from oko.core.token_totals import TokenTotals
from oko.core.transcripts.activity import Activity

_EXIT_GRACE_SECONDS = 5.0  # a record written this soon after an exit still belongs to the exited process
_MAX_TURN_SILENCE_SECONDS = 86400.0
_MAX_IDLE_SILENCE_SECONDS = 30 * 86400.0  # a CLI can stay open at its prompt for days


@frozen
class UsageSummary:
    """None means not known."""

    cost: float | None = None  # US dollars, with the session's sub-agents and without its unpriced models
    context_percent: float | None = None
    has_unpriced: bool = False  # whether `cost` omits the requests of a model with no price


@frozen(kw_only=True)
class Agent(AgentKeyMixin):
    session: str | None  # None for a plain program, and while a start-up dialog prevents a session
    name: str | None
    harness: str | None
    model: str | None
    title: str | None
    cwd: str | None
    role: RoleName | None
    supervisor: str | None
    terminal: str | None
    state: AgentState
    silent_seconds: int
    tokens: TokenTotals | None  # None for a plain program
    cost: float | None = None  # US dollars, estimated at list prices
    context_percent: float | None = None
    has_unpriced: bool = False  # whether `cost` omits the requests of a model with no price
    work: str | None = None  # the id of its unfinished work item; the first, if it has several
    host: str | None = None  # None for this machine
    quiet: bool = False  # its host is not connected, so this is its last known row
    state_basis: StateBasis | None = None  # of a running plain program, whose state Oko only infers


@frozen
class AgentFilter:
    """A field that is None matches every agent. `cwd` also matches its subdirectories."""

    harness: str | None = None
    role: str | None = None
    state: str | None = None
    cwd: str | None = None

    def matches_agent(self, harness: str | None, role: str | None, state: str, cwd: str | None) -> bool:
        pairs = (self.harness, harness), (self.role, role), (self.state, state)
        return all(expected.lower() == actual for expected, actual in pairs if expected) and (
            self.cwd is None or f"{cwd}/".startswith(os.path.join(self.cwd, ""))
        )


def describe_agent(
    session: str | None,
    activity: Activity | None,
    terminal: TerminalStatus | None,
    role: Role | None,
    now: float,
    reported_status: ReportedStatus | None = None,
    usage: UsageSummary | None = None,
) -> Agent:
    launch_record = terminal.launch if terminal else None
    program = terminal.program if terminal and terminal.is_running else None
    timestamps = (
        activity.last_at if activity else 0.0,
        launch_record.started_at if launch_record else 0.0,
        program.last_active_at if program else 0.0,
    )
    # A timestamp can be in the future after the clock was set back.
    last_active_at = max(
        (timestamp for timestamp in timestamps if 0.0 < timestamp <= now + CLOCK_TOLERANCE_SECONDS),
        default=max(timestamps),
    )
    state = derive_agent_state(activity, terminal, reported_status)
    is_abandoned = state is not AgentState.DIALOG and _exceeds_silence_timeout(activity, terminal, now)
    is_plain_program = launch_record and launch_record.is_plain_program
    return Agent(
        session=session,
        name=launch_record.name if launch_record else None,
        harness=_get_harness_name(activity, launch_record),
        model=(activity.model if activity else None) or (launch_record.model if launch_record else None),
        title=activity.title if activity else None,
        cwd=(activity.cwd if activity else None) or (launch_record.cwd if launch_record else None),
        role=role.role if role else None,
        supervisor=role.supervisor if role else None,
        terminal=launch_record.id if launch_record else None,
        state=AgentState.ENDED if is_abandoned else state,
        silent_seconds=max(0, int(now - last_active_at)) if last_active_at else 0,
        tokens=activity.tokens if activity else None if is_plain_program else TokenTotals(),
        cost=usage.cost if usage else None,
        context_percent=usage.context_percent if usage else None,
        has_unpriced=bool(usage and usage.has_unpriced),
        state_basis=program.basis if program else None,
    )


def _get_harness_name(activity: Activity | None, launch: LaunchRecord | None) -> str | None:
    if launch and (launch.declaration or activity is None):
        return launch.harness_name
    return activity.harness if activity else None


def derive_agent_state(
    activity: Activity | None, terminal: TerminalStatus | None, reported_status: ReportedStatus | None = None
) -> AgentState:
    if terminal and terminal.state and not _has_resumed_externally(activity, terminal):
        return terminal.state
    if reported_status and reported_status.dialog:
        return AgentState.DIALOG
    if activity is None:
        return AgentState.IDLE if terminal else AgentState.ENDED
    if activity.exited or (reported_status and _has_process_exited(activity, reported_status)):
        return AgentState.ENDED
    return AgentState.WORKING if activity.turn_open else AgentState.IDLE


def _exceeds_silence_timeout(activity: Activity | None, terminal: TerminalStatus | None, now: float) -> bool:
    """Uses the records' timestamps, because copying a file changes its modification time."""
    if activity is None or (terminal and terminal.is_running):
        return False
    max_silence_seconds = _MAX_TURN_SILENCE_SECONDS if activity.turn_open else _MAX_IDLE_SILENCE_SECONDS
    return now - activity.last_at > max_silence_seconds


def _has_process_exited(activity: Activity, reported_status: ReportedStatus) -> bool:
    """A record after the exit is from a process that does not report.

    An idle process is polled rarely, so its last records can be much later than `reported.ended_at`.
    """
    exited_at = reported_status.ended_at if activity.turn_open else reported_status.exit_detected_at
    return exited_at is not None and activity.last_at <= exited_at + _EXIT_GRACE_SECONDS


def _has_resumed_externally(activity: Activity | None, terminal: TerminalStatus) -> bool:
    ended_at = terminal.launch.ended_at
    return bool(activity and ended_at and activity.last_at > ended_at + _EXIT_GRACE_SECONDS)

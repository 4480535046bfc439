"""Per-supervisor statistics. An event counts for its session's supervisor at the event's time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from attrs import Factory, define

from oko.core.delivery.records import InstructionState
from oko.core.roles import ClosedRole, Role
from oko.core.times import parse_time


class SessionEvent(NamedTuple):
    session: str
    at: float
    label: str = ""  # a sign's name, or an instruction's state


@define(kw_only=True)
class SupervisorRecord:
    supervisor: str | None  # None for events of sessions without a role
    name: str | None = None
    executors: list[str] = Factory(list)
    commits: int = 0
    own_commits: int = 0  # a supervisor is not expected to commit
    instructions: int = 0
    acted: int = 0
    ignored: int = 0
    pending: int = 0
    retracted: int = 0
    acted_rate: float | None = None  # among judged instructions
    signs: dict[str, int] = Factory(dict)
    own_signs: dict[str, int] = Factory(dict)


class RoleHistory:
    """Each session's roles over time."""

    def __init__(self, roles: Iterable[Role]) -> None:
        self.intervals_by_session: defaultdict[str, list[tuple[float, float, Role]]] = defaultdict(list)
        for role in roles:
            closed_at = parse_time(role.closed_at) if isinstance(role, ClosedRole) else math.inf
            self.intervals_by_session[role.session].append((parse_time(role.recorded_at), closed_at, role))

    def find_supervisor(self, event: SessionEvent) -> str | None:
        """A supervisor's own events count for that supervisor."""
        for opened_at, closed_at, role in self.intervals_by_session.get(event.session, ()):
            if opened_at <= event.at < closed_at:
                return role.supervisor or role.session
        return None


def build_supervisor_records(
    role_history: RoleHistory,
    since_time: float,
    commits: Iterable[SessionEvent],
    instructions: Iterable[SessionEvent],
    signs: Iterable[SessionEvent],
) -> dict[str | None, SupervisorRecord]:
    records: dict[str | None, SupervisorRecord] = {None: SupervisorRecord(supervisor=None)}

    def get_record(supervisor: str | None) -> SupervisorRecord:
        if supervisor not in records:
            records[supervisor] = SupervisorRecord(supervisor=supervisor)
        return records[supervisor]

    intervals = chain.from_iterable(role_history.intervals_by_session.values())
    for role in (role for _, closed_at, role in intervals if closed_at >= since_time):
        record = get_record(role.supervisor or role.session)
        if role.supervisor and role.session not in record.executors:
            record.executors.append(role.session)
    for commit in commits:
        record = get_record(role_history.find_supervisor(commit))
        record.own_commits += record.supervisor == commit.session
        record.commits += record.supervisor != commit.session
    state_counts = Counter((role_history.find_supervisor(event), event.label) for event in instructions)
    sign_counts = Counter(
        (owner := role_history.find_supervisor(event), owner == event.session, event.label) for event in signs
    )
    for supervisor, record in records.items():
        counts = [state_counts[supervisor, state] for state in InstructionState]
        record.pending, record.acted, record.ignored, record.retracted = counts
        record.instructions = sum(counts)
        if judged_count := record.acted + record.ignored:
            record.acted_rate = round(record.acted / judged_count, 3)
        for (owner, is_own, sign), count in sign_counts.most_common():
            if owner == supervisor:
                (record.own_signs if is_own else record.signs)[sign] = count
    return records

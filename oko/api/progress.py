"""Reports on the sessions' work."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, Requires
from oko.core.attention.progress import RepairStatistics
from oko.core.durations import Hours
from oko.core.entries import ReadError
from oko.core.governance.reflection import SupervisorRecord
from oko.core.roles import RoleName


@frozen(kw_only=True)
class TimeRangeRequest:
    since: str | None = None
    hours: Hours | None = None


@frozen(kw_only=True)
class GetProgressRequest(TimeRangeRequest):
    session: str | None = None
    model: str | None = None


@frozen(kw_only=True)
class SessionProgress(RepairStatistics):
    session: str
    name: str | None
    model: str | None
    role: RoleName | None
    open_work: int
    last_commit_at: str | None
    active_seconds_since: int  # active time since its last commit or claim


@frozen(kw_only=True)
class ModelProgress(RepairStatistics):
    model: str | None
    sessions: int


@frozen(kw_only=True)
class GetProgressResponse:
    since: str
    percentile: float
    fewest_samples: int
    machine: RepairStatistics
    models: Sequence[ModelProgress]
    sessions: Sequence[SessionProgress]
    unread: Sequence[ReadError]


@frozen(kw_only=True)
class GetReflectionRequest(TimeRangeRequest):
    supervisor: str | None = None


@frozen
class GetReflectionResponse:
    since: str
    supervisors: Sequence[SupervisorRecord]
    unattributed: SupervisorRecord
    unread: Sequence[ReadError]


_TIME_RANGE_ARGUMENTS = (
    Argument("--hours", "the length of the time range: hours, or a duration such as 90m", metavar="N"),
    Argument("--since", "its start, such as 2027-01-05 or yesterday", type="date", metavar="TIME"),
)


class ProgressOperations[T](Namespace[T]):
    progress = Operation(
        "work.progress", GetProgressRequest, GetProgressResponse, Access.ANY_SESSION, is_read_only=True
    )
    progress.add_command(
        "Show the commits, claims and repair norm of each session and model, by default over 24 hours.",
        *_TIME_RANGE_ARGUMENTS,
        Argument("--session", "only this session", metavar="ID"),
        Argument("--model", "only the sessions of this model"),
        example="--hours 48",
    )


class Reflection[T](Namespace[T]):
    report = Operation(
        "reflection.report",
        GetReflectionRequest,
        GetReflectionResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
    )
    report.add_command(
        "Show each supervisor's commits, instructions, acted rate and signs, by default over a week.\n\n"
        "An event is attributed to its session's supervisor at that time.",
        *_TIME_RANGE_ARGUMENTS,
        Argument("--supervisor", "only this supervisor", metavar="ID"),
        example="--hours 24",
    )

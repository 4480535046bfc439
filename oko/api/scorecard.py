"""Standings, charges and their attribution."""

from collections.abc import Sequence

from attrs import Factory, frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation
from oko.core.entries import ReadError
from oko.core.governance.standing import ScorecardEntry, Standing, StandingTone


@frozen
class GetStandingRequest:
    session: str | None = None
    model: str | None = None


@frozen(kw_only=True)
class SessionStanding(StandingTone):
    name: str | None
    model: str | None
    opening: str
    blocked: str | None  # why its standing is unknown, which blocks a send to it


@frozen(kw_only=True)
class ModelStanding(Standing):
    model: str


@frozen
class GetStandingResponse:
    sessions: list[SessionStanding]
    models: list[ModelStanding]
    unresolved: list[ScorecardEntry]
    marks: list[ScorecardEntry]  # the entries that count, if one session was requested


@frozen
class ReportedError:
    """An error as the compiler reported it."""

    file: str | None
    line: int | None
    message: str


@frozen
class ChargeRequest:
    repo: str
    output: str = ""  # the compiler's output
    errors: tuple[ReportedError, ...] = ()  # or its parsed errors, since a build log may not fit a request


@frozen
class UnchargedError(ReportedError):
    cause: str | None


@frozen
class ChargeResponse:
    errors: int
    unread: Sequence[ReadError]
    charged: list[ScorecardEntry] = Factory(list)
    unresolved: list[ScorecardEntry] = Factory(list)
    uncharged: list[UnchargedError] = Factory(list)


@frozen
class ResolveChargeRequest:
    id: str
    session: str | None = None
    nobody: bool = False


@frozen
class ResolveChargeResponse:
    resolved: list[ScorecardEntry]


class Scorecard[T](Namespace[T]):
    standing = Operation(
        "scorecard.standing", GetStandingRequest, GetStandingResponse, Access.ANY_SESSION, is_read_only=True
    )
    standing.add_command(
        "Show the standings: credited points, minus charged commits and compiler errors.",
        Argument("--session", "only this session, with each of its marks", metavar="ID"),
        Argument("--model", "only this model, and the executors that run it", metavar="NAME"),
        example="--session parser",
    )

    charge = Operation("scorecard.charge", ChargeRequest, ChargeResponse, Access.ANY_SESSION)
    charge.add_command(
        "Charge each compiler error, once, to the session whose commit last changed its line.",
        Argument("--repo", "the directory in which the compiler ran", metavar="DIR"),
        Argument(
            "--errors",
            "the output of gcc, clang, rustc, tsc or mypy; - is stdin",
            is_local=True,
            required=True,
            metavar="FILE",
        ),
        example="--repo . --errors build.log",
    )

    resolve = Operation("scorecard.resolve", ResolveChargeRequest, ResolveChargeResponse, Access.ANY_SESSION)
    resolve.add_command(
        "Attribute a charge, and the other unresolved charges of its commit, to a session.",
        Argument("id", "the charge, such as C4"),
        Argument("--session", "the candidate that made its commit", metavar="ID"),
        Argument("--nobody", "attribute it to no session; this cancels any mark"),
        example="C4 --session parser",
    )

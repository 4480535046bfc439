"""Tokens, their estimated cost, and the usage limits."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from attrs import Factory, frozen

from oko.api.command_line import LOCAL_FLAG, Argument
from oko.api.operation import Access, Namespace, Operation, RouteEffect
from oko.core.entries import ReadError
from oko.core.os_text import OsText
from oko.core.token_totals import TokenTotals
from oko.core.usage.groupings import GroupBy


@frozen(kw_only=True)
class UsageRequest:
    by: GroupBy = GroupBy.DAY
    since: str | None = None
    time_zone: str | None = None  # a value of TZ, for the days; by default the service's zone
    local: bool = False  # leave out the hosts
    env: Mapping[OsText, OsText] = Factory(dict)  # variables that override a harness's root


@frozen
class UsageRow:
    LABEL_FIELDS: ClassVar = ("key", "name")  # whether they are identifiers depends on the grouping

    key: str | None  # None for the sessions that have no work item
    name: str | None  # a session's agent name, or a work item's title
    tokens: TokenTotals
    cost: float | None  # US dollars, without the `unpriced` models; None if no request has a price
    unpriced: Sequence[str]
    host: str | None = None  # None for this machine


@frozen
class UsageSum:
    tokens: TokenTotals
    cost: float | None


@frozen
class UsageLimit:
    harness: str
    window: str  # such as `5h` or `7d`
    window_minutes: int | None
    used_percent: float
    resets_at: str | None
    reported_at: str
    host: str | None = None  # None for this machine


@frozen
class UsageResponse:
    rows: Sequence[UsageRow]
    total: UsageSum
    unpriced: Sequence[str]
    limits: Sequence[UsageLimit]
    unread: Sequence[ReadError]


class Usage[T](Namespace[T]):
    report = Operation("usage.report", UsageRequest, UsageResponse, Access.ANY_SESSION, is_read_only=True)
    report.add_route(RouteEffect.READ)
    report.add_command(
        "Show tokens, their estimated cost, and the usage limits.",
        Argument("--by", "what each row sums; by default a day"),
        Argument(
            "--since",
            "only from this time on, such as 2027-01-05, yesterday or 2h",
            type="date",
            metavar="WHEN",
        ),
        LOCAL_FLAG,
        words="usage",
        example="--by model --since 7d",
    )
    report.add_tool("usage", read_only=True)

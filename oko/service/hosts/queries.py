"""Merges the responses to a query that every host answers: a search, or the usage."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from attrs import astuple, evolve

from oko.api.operation import AnyOperation
from oko.api.transcripts import SearchRequest, TranscriptsOperations
from oko.api.usage import Usage, UsageRequest, UsageResponse, UsageRow, UsageSum
from oko.core.entries import ReadError, parse_timestamp_or_none
from oko.core.hosts.addresses import qualify_identifier
from oko.core.token_totals import TokenTotals
from oko.core.transcripts.search import IndexProgress, SearchResults
from oko.core.usage.groupings import GroupBy

type Responses[R] = Mapping[str | None, R]  # by host; None is this machine


def _list_read_errors(responses: Responses[SearchResults] | Responses[UsageResponse]) -> list[ReadError]:
    return [
        ReadError(f"host {host}: {error.source}", error.cause) if host else error
        for host, response in responses.items()
        for error in response.unread
    ]


def _merge_search(request: SearchRequest, responses: Responses[SearchResults]) -> SearchResults:
    """The newest matches of all machines. Each of them has returned its own newest."""
    matches = [*response.matches[: request.limit] for response in responses.values()]
    matches.sort(key=lambda match: -(parse_timestamp_or_none(match.at) or 0.0))
    progress = [response.indexing for response in responses.values() if response.indexing]
    return SearchResults(
        matches[: request.limit],
        len(matches) > request.limit or any(response.more for response in responses.values()),
        IndexProgress(*map(sum, zip(*map(astuple, progress), strict=True))) if progress else None,
        _list_read_errors(responses),
        responses[None].terms,
    )


def _merge_usage(request: UsageRequest, responses: Responses[UsageResponse]) -> UsageResponse:
    """Each machine keeps its own rows. The total is that of all."""
    rows = [_qualify_labels(request.by, row) for response in responses.values() for row in response.rows]
    if request.by is GroupBy.DAY:
        rows.sort(key=lambda row: row.key or "")
    else:
        rows.sort(key=lambda row: (row.key is None, -(row.cost or 0.0)))
    totals = [response.total for response in responses.values() if response.rows] or [responses[None].total]
    costs = [total.cost for total in totals if total.cost is not None]
    tokens = TokenTotals(*map(sum, zip(*(astuple(total.tokens) for total in totals), strict=True)))
    limits = [
        limit
        for response in responses.values()
        for limit in response.limits
        if all(map(parse_timestamp_or_none, (limit.reported_at, limit.resets_at or limit.reported_at)))
    ]
    return UsageResponse(
        rows,
        UsageSum(tokens, _sum_finite(costs) if costs else None),
        sorted({*response.unpriced for response in responses.values()}),
        limits,
        _list_read_errors(responses),
    )


def _sum_finite(values: list[float]) -> float | None:
    return total if math.isfinite(total := sum(values)) else None


def _qualify_labels(group_by: GroupBy, row: UsageRow) -> UsageRow:
    """A day, a model and a work item's title are no identifiers."""
    if row.host and row.key and group_by in (GroupBy.SESSION, GroupBy.WORK):
        row = evolve(row, key=qualify_identifier(row.key, row.host))
    if row.host and row.name and group_by is GroupBy.SESSION:
        row = evolve(row, name=qualify_identifier(row.name, row.host))
    return row


QUERY_MERGERS: Mapping[AnyOperation, Callable[[Any, Responses[Any]], Any]] = {
    TranscriptsOperations.search: _merge_search,
    Usage.report: _merge_usage,
}

"""Prices each request, and sums the requests by group."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set

from attrs import Factory, define
from msgspec import Struct

from oko.core.token_totals import TokenTotals
from oko.core.usage.duplicates import find_duplicates, rank_file
from oko.core.usage.prices import ModelPrices, PriceKey, PriceTier
from oko.core.usage.request_log import (
    COLUMN_COUNT,
    NANODOLLARS_PER_DOLLAR,
    Column,
    RequestLog,
    Rows,
    SourceLog,
    select_rows,
)

_COST_DECIMAL_PLACES = 9
_TOKENS_PER_RATE = 1e6

# From a request's session, model and Unix time: its group's key, and the time until which that key holds.
type Grouping = Callable[[str, str, float], tuple[str | None, float]]


@define
class UsageTotal:
    tokens: TokenTotals = Factory(TokenTotals)
    priced_cost: float | None = None
    unpriced_models: set[str] = Factory(set)

    @property
    def cost(self) -> float | None:
        """US dollars, without the `unpriced_models`. None if no request has a price."""
        return None if self.priced_cost is None else round(self.priced_cost, _COST_DECIMAL_PLACES)

    def add_total(self, other: UsageTotal) -> None:
        own_tokens, other_tokens = self.tokens, other.tokens
        self.tokens = TokenTotals(
            own_tokens.input + other_tokens.input,
            own_tokens.output + other_tokens.output,
            own_tokens.cache_read + other_tokens.cache_read,
            own_tokens.cache_write + other_tokens.cache_write,
        )
        if other.priced_cost is not None:
            self.priced_cost = (self.priced_cost or 0.0) + other.priced_cost
        self.unpriced_models |= other.unpriced_models


class RequestSpan(Struct, frozen=True, array_like=True):
    """Consecutive requests of one series that share a group and a price period."""

    model: str
    first_milliseconds: int
    last_milliseconds: int
    group_ends_at: float
    tier_totals: list[UsageTotal]


type GroupedSpan = tuple[str | None, RequestSpan]  # with its group's key


def sum_requests(
    logs: Sequence[SourceLog],
    prices: Mapping[PriceKey, ModelPrices],
    grouping: Grouping,
    since_time: float = 0.0,
) -> dict[str | None, UsageTotal]:
    """Returns the total of each group, over the requests from the Unix time `since_time` on."""
    ranked_logs = [log for _, log in sorted(logs, key=lambda source_log: rank_file(*source_log))]
    duplicates_by_log = find_duplicates(log.list_digests() for log in ranked_logs)
    return sum_spans(
        *price_spans(log, duplicates, prices, grouping, since_time)
        for log, duplicates in zip(ranked_logs, duplicates_by_log, strict=True)
    )


def sum_spans(grouped_spans: Iterable[GroupedSpan]) -> dict[str | None, UsageTotal]:
    totals = defaultdict[str | None, UsageTotal](UsageTotal)
    for group_key, span in grouped_spans:
        for tier_total in span.tier_totals:
            totals[group_key].add_total(tier_total)
    return totals


def price_spans(
    log: RequestLog,
    duplicates: Set[int],
    prices: Mapping[PriceKey, ModelPrices],
    grouping: Grouping,
    since_time: float = 0.0,
) -> Iterator[GroupedSpan]:
    """Omits the requests before the Unix time `since_time`, and those whose digest is in `duplicates`."""
    for series in log.series:
        rows, model = array("q", series.packed_rows), series.key.model
        if duplicates:
            digests = rows[Column.DIGEST :: COLUMN_COUNT]
            rows = select_rows(rows, (digest not in duplicates for digest in digests))
        request_times = rows[Column.MILLISECONDS :: COLUMN_COUNT]
        start = bisect_left(request_times, round(since_time * 1000))
        while start < len(request_times):
            timestamp = request_times[start] / 1000
            group_key, group_ends_at = grouping(log.session, model, timestamp)
            tiers, period_ends_at = prices[series.key].find_tiers(timestamp)
            ends_at = min(group_ends_at, period_ends_at)
            end = (
                len(request_times)
                if ends_at == math.inf
                else bisect_left(request_times, round(ends_at * 1000), start + 1)
            )
            tier_totals = list(_price_tiers(rows[start * COLUMN_COUNT : end * COLUMN_COUNT], model, tiers))
            span = RequestSpan(
                model, request_times[start], request_times[end - 1], group_ends_at, tier_totals
            )
            yield group_key, span
            start = end


def regroup_spans(
    session: str, spans: Iterable[RequestSpan], grouping: Grouping, since_time: float
) -> list[GroupedSpan] | None:
    """Selects from `spans`, which cover all time. None if `price_spans` would split them otherwise."""
    grouped_spans, since_milliseconds = [], round(since_time * 1000)
    for span in spans:
        if span.last_milliseconds >= since_milliseconds:
            group_key, group_ends_at = grouping(session, span.model, span.first_milliseconds / 1000)
            if span.first_milliseconds < since_milliseconds or group_ends_at != span.group_ends_at:
                return None
            grouped_spans.append((group_key, span))
    return grouped_spans


def _price_tiers(rows: Rows, model: str, tiers: Sequence[PriceTier]) -> Iterator[UsageTotal]:
    """Each request's own prompt size selects its tier."""
    for tier in reversed(tiers[1:]):
        prompt_sizes = rows[Column.PROMPT_TOKENS :: COLUMN_COUNT]
        if max(prompt_sizes, default=0) > tier.threshold_tokens:
            tier_rows = select_rows(rows, (size > tier.threshold_tokens for size in prompt_sizes))
            yield _price_rows(tier_rows, model, tier)
            rows = select_rows(rows, (size <= tier.threshold_tokens for size in prompt_sizes))
    yield _price_rows(rows, model, tiers[0] if tiers else None)


def _price_rows(rows: Rows, model: str, tier: PriceTier | None) -> UsageTotal:
    """With no `tier`, uses the cost that the CLI recorded, if any."""

    def sum_column(column: Column) -> int:
        return sum(rows[column::COLUMN_COUNT])

    tokens = TokenTotals(
        *map(sum_column, (Column.INPUT, Column.OUTPUT, Column.CACHE_READ, Column.CACHE_WRITE))
    )
    if tier is None:
        recorded_costs = rows[Column.RECORDED_NANODOLLARS :: COLUMN_COUNT]
        recorded_cost = sum(recorded_costs) / NANODOLLARS_PER_DOLLAR or None
        return UsageTotal(tokens, recorded_cost, set() if all(recorded_costs) else {model})
    one_hour_tokens = sum_column(Column.CACHE_WRITE_1H)
    microdollars = (
        tokens.input * tier.input
        + tokens.output * tier.output
        + tokens.cache_read * tier.cache_read
        + (tokens.cache_write - one_hour_tokens) * tier.cache_write
        + one_hour_tokens * tier.cache_write_1h
    )
    return UsageTotal(tokens, microdollars / _TOKENS_PER_RATE)

"""One session's cost and context use, as its row of `sessions agents` shows them."""

from collections.abc import Mapping, Sequence

from attrs import evolve

from oko.core.agents import UsageSummary
from oko.core.usage.groupings import group_by_session
from oko.core.usage.prices import ModelOverride, ModelPrices, PriceKey, find_override
from oko.core.usage.request_log import SourceLog
from oko.core.usage.totals import UsageTotal, sum_requests

_CLAUDE_EXTENDED_WINDOW = 1_000_000
_MIN_PERCENT = 0.1


def summarize_session(
    logs: Sequence[SourceLog],
    prices: Mapping[PriceKey, ModelPrices],
    overrides: Mapping[str, ModelOverride],
    reported_window: int | None,
) -> UsageSummary:
    """`logs` are those of one session. `reported_window` is the context window that its channel reports."""
    usage_total = next(iter(sum_requests(logs, prices, group_by_session).values()), UsageTotal())
    summary = UsageSummary(usage_total.cost, has_unpriced=bool(usage_total.unpriced_models))
    main_logs = (log for source, log in logs if not source.agent)
    main_log = max(main_logs, key=lambda log: log.last_milliseconds, default=None)
    if not (main_log and (context := main_log.context) and context.tokens):
        return summary
    window = (
        find_override(overrides, context.model).context_window or reported_window or main_log.context_window
    )
    if not window:
        window = next(prices[key].context_window for key in prices if key.model == context.model)
        if window and context.peak_tokens > window:  # the session opted into a larger one
            window = _CLAUDE_EXTENDED_WINDOW if "claude" in context.model else None
    if not window:
        return summary
    return evolve(
        summary, context_percent=min(max(round(100 * context.tokens / window, 1), _MIN_PERCENT), 100.0)
    )

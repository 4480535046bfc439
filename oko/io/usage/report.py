"""The reply of `oko usage`. With no service, the command builds it here, without trio or cattrs."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from typing import Any
lazy from zoneinfo import ZoneInfo

from attrs import asdict

from oko.core.entries import TranscriptSource
from oko.core.limit_windows import LimitWindow, select_current_windows
from oko.core.times import format_time, parse_time
from oko.core.token_totals import TokenTotals
from oko.core.usage import groupings
from oko.core.usage.groupings import GroupBy
from oko.core.usage.totals import Grouping, UsageTotal
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from oko.io.transcripts.inventory import TranscriptInventory
from oko.io.transcripts.roots import list_known_roots
from oko.io.usage.cache import UsageCache
from oko.io.usage.file_sums import UsageQuery, UsageReport, sum_transcripts
from oko.io.usage.limits_file import load_limit_windows
from oko.io.usage.price_table import load_prices
from oko.io.usage.request_logs import LoadedLogs, load_current_logs, update_logs

_MAX_BACKLOG_BYTES = 32 * 2**20  # beyond it, the workers save more time than the actors' start costs


class _LargeBacklogError(Exception):
    pass


def read_usage(
    home: Home, env: Mapping[str, str], by: str, since: str | None, time_zone: str | None
) -> dict[str, Any] | None:
    """Returns the reply of `usage.report`, or None if it needs the registers or the workers.

    `since` is in ISO 8601.
    """
    if not (grouping := build_transcript_grouping(group_by := GroupBy(by), time_zone)):
        return None
    config, cache = load_config(home), UsageCache(home)
    inventory = TranscriptInventory(list_known_roots(home, config, env))
    for root_path in dict.fromkeys(root.path for root in inventory.roots):
        for path in inventory.walk_paths(root_path):
            inventory.refresh_path(path)

    def load_logs(sources: Sequence[TranscriptSource]) -> LoadedLogs:
        loaded_logs, backlog = load_current_logs(cache, sources)
        if sum(backlog.values()) > _MAX_BACKLOG_BYTES:
            raise _LargeBacklogError
        if backlog:
            cache.ensure_home()
        loaded_logs.add_logs(update_logs(cache, backlog))
        return loaded_logs

    query = UsageQuery(group_by, grouping, parse_time(since) if since else 0.0)
    try:
        report = sum_transcripts(
            cache,
            list(inventory.sources.values()),
            query,
            load_logs,
            partial(load_prices, cache, config.models),
        )
    except _LargeBacklogError:
        return None
    stored_windows = select_current_windows(load_limit_windows(home), time.time())
    report = report.merge_external(stored_windows, inventory.read_errors.values())
    return build_reply(group_by, report, {})


def build_transcript_grouping(by: GroupBy, time_zone: str | None) -> Grouping | None:
    """Returns None if the groups of `by`, or their names, come from the registers."""
    if by is GroupBy.DAY:
        return partial(groupings.group_by_day, _find_time_zone(time_zone))
    return groupings.group_by_model if by is GroupBy.MODEL else None


def build_reply(by: GroupBy, report: UsageReport, names: Mapping[str, str]) -> dict[str, Any]:
    """Returns a `UsageResponse` as JSON. `names` are those of the groups, by key."""
    groups, usage_total = sorted(report.totals.items(), key=lambda item: item[0] or ""), UsageTotal()
    for _, group in groups:
        usage_total.add_total(group)
    if by is not GroupBy.DAY:
        groups.sort(key=lambda item: (item[0] is None, -(item[1].cost or 0.0)))
    return {
        "rows": [_describe_group(key, names.get(key or ""), group) for key, group in groups],
        "total": {
            "tokens": _describe_tokens(usage_total.tokens),
            "cost": usage_total.cost if groups else 0.0,
        },
        "unpriced": sorted(usage_total.unpriced_models),
        "limits": list(map(_describe_limit, select_current_windows(report.limits, time.time()))),
        "unread": list(map(asdict, report.read_errors)),
    }


def _find_time_zone(name: str | None) -> tzinfo | None:
    """`name` is the caller's TZ, which may also be a POSIX rule. None stands for this process's zone."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name.removeprefix(":")) if name else None
    return None


def _describe_group(key: str | None, name: str | None, group: UsageTotal) -> dict[str, Any]:
    return {
        "key": key,
        "name": name,
        "host": None,
        "tokens": _describe_tokens(group.tokens),
        "cost": group.cost,
        "unpriced": sorted(group.unpriced_models),
    }


def _describe_tokens(tokens: TokenTotals) -> dict[str, int]:
    return {
        "input": tokens.input,
        "output": tokens.output,
        "cacheRead": tokens.cache_read,
        "cacheWrite": tokens.cache_write,
    }


def _describe_limit(window: LimitWindow) -> dict[str, Any]:
    return {
        "harness": window.harness,
        "window": window.name,
        "windowMinutes": window.minutes,
        "usedPercent": window.used_percent,
        "resetsAt": format_time(window.resets_at) if window.resets_at else None,
        "reportedAt": format_time(window.reported_at),
        "host": None,
    }

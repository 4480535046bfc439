"""Sums every transcript's requests. Each file's sums are cached, so an unchanged file costs one `stat`."""

from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec
from attrs import frozen
from msgspec import Struct

from oko.core.entries import ReadError, TranscriptSource, escape_surrogates
from oko.core.limit_windows import LimitWindow
from oko.core.usage.duplicates import find_duplicates, rank_file
from oko.core.usage.groupings import GroupBy
from oko.core.usage.prices import ModelPrices, PriceKey
from oko.core.usage.request_log import RequestLog
from oko.core.usage.totals import (
    GroupedSpan,
    Grouping,
    RequestSpan,
    UsageTotal,
    price_spans,
    regroup_spans,
    sum_spans,
)
from oko.io.transcripts.stores import read_signature
from oko.io.transcripts.stores.base import FileSignature
from oko.io.usage.cache import UsageCache
from oko.io.usage.price_table import PriceMap
from oko.io.usage.request_logs import LoadedLogs, get_entry_name, remove_obsolete_logs


@frozen
class UsageQuery:
    by: GroupBy
    grouping: Grouping
    since_time: float  # the Unix time of the earliest request that counts


@frozen
class UsageReport:
    totals: Mapping[str | None, UsageTotal]  # by group
    limits: Sequence[LimitWindow]  # as reported, so some may be superseded or expired
    read_errors: Sequence[ReadError]

    def merge_external(self, limits: Iterable[LimitWindow], scan_errors: Iterable[ReadError]) -> UsageReport:
        """Adds the limits and the errors that no transcript records."""
        return UsageReport(self.totals, [*limits, *self.limits], [*scan_errors, *self.read_errors])


class _LogSummary(Struct, frozen=True, array_like=True):
    """What a report needs of a `RequestLog`, besides the sums."""

    signature: FileSignature | None  # from before the read; None if the read failed, so the next one retries
    first_milliseconds: int
    last_milliseconds: int
    packed_digests: bytes
    price_keys: list[PriceKey]
    limits: list[LimitWindow]
    read_error: str | None


class _FileSums(Struct, array_like=True):
    summary: _LogSummary
    duplicates: frozenset[int] = frozenset()  # the digests that `spans` omits
    spans: list[RequestSpan] | None = None  # None until it is summed with the current duplicates and prices


class _CacheEntry(Struct, array_like=True):
    prices: list[tuple[PriceKey, ModelPrices]] = []  # of all the spans
    files: dict[str, _FileSums] = {}  # by the name of the log's entry


def sum_transcripts(
    cache: UsageCache,
    sources: Sequence[TranscriptSource],
    query: UsageQuery,
    load_logs: Callable[[Sequence[TranscriptSource]], LoadedLogs],
    load_prices: Callable[[Collection[PriceKey]], PriceMap],
    find_declared_harness: Callable[[str, str], str | None] = lambda harness, transcript: None,
) -> UsageReport:
    """Calls `load_logs` only for the files whose cached sums do not answer `query`."""
    table = _SumTable(cache, sources, query)
    pending_sources = table.list_changed_sources()
    # A log may have grown since its `stat`, so each load can invalidate the sums of further files.
    while True:
        if pending_sources:
            table.add_logs(load_logs(pending_sources))
        table.set_prices(load_prices(table.list_price_keys()))
        spans_by_source = table.group_spans()
        if not (pending_sources := [source for source in sources if source not in spans_by_source]):
            break
    table.save_changes()
    remove_obsolete_logs(cache, sources)
    summaries = {source.path: table.get_summary(source) for source in sources}
    return UsageReport(
        sum_spans(*spans for spans in spans_by_source.values()),
        [  # a declared harness may be another account, with its own limits
            msgspec.structs.replace(
                window, harness=find_declared_harness(source.harness, source.path) or window.harness
            )
            for source in sources
            for window in summaries[source.path].limits
        ],
        [ReadError(path, summary.read_error) for path, summary in summaries.items() if summary.read_error],
    )


class _SumTable:
    """The cached sums of one kind of grouping, brought up to date for one query."""

    def __init__(self, cache: UsageCache, sources: Sequence[TranscriptSource], query: UsageQuery) -> None:
        self._cache, self._query, self._entry_name = cache, query, f"{query.by}.sums"
        entry = cache.load_entry(self._entry_name, _CacheEntry) or _CacheEntry()
        self._prices = dict(entry.prices)
        self._signatures = {source: _try_read_signature(source) for source in sources}
        self._logs: dict[TranscriptSource, RequestLog] = {}
        self._files = {
            source: file
            for source, signature in self._signatures.items()
            if (file := entry.files.get(get_entry_name(source)))
            and signature
            and signature == file.summary.signature
        }
        self._has_stale_duplicates = self._is_modified = len(self._files) != len(entry.files)

    def list_changed_sources(self) -> list[TranscriptSource]:
        return [source for source in self._signatures if source not in self._files]

    def list_price_keys(self) -> set[PriceKey]:
        return {*file.summary.price_keys for file in self._files.values()}

    def get_summary(self, source: TranscriptSource) -> _LogSummary:
        return self._files[source].summary

    def add_logs(self, loaded_logs: LoadedLogs) -> None:
        causes_by_path = {error.source: error.cause for error in loaded_logs.read_errors}
        for source, log in loaded_logs.logs:
            read_error = causes_by_path.get(escape_surrogates(source.path))
            summary = _LogSummary(
                self._signatures[source] if read_error == log.last_decode_error else None,
                log.first_milliseconds,
                log.last_milliseconds,
                log.list_digests().tobytes(),
                [series.key for series in log.series],
                list(log.limits.values()),
                read_error,
            )
            self._logs[source] = log
            if source not in self._files or self._files[source].summary != summary:
                self._files[source], self._has_stale_duplicates = _FileSums(summary), True

    def set_prices(self, prices: PriceMap) -> None:
        if changed_keys := {key for key in prices if prices[key] != self._prices.get(key)}:
            for file in self._files.values():
                if not changed_keys.isdisjoint(file.summary.price_keys):
                    file.spans = None
        self._prices = prices

    def group_spans(self) -> dict[TranscriptSource, list[GroupedSpan]]:
        """In the order of `rank_file`. Omits each file whose log must be loaded first."""
        files = sorted(self._files.items(), key=lambda item: rank_file(item[0], item[1].summary))
        if self._has_stale_duplicates:
            self._update_duplicates([file for _, file in files])
        return {
            source: spans
            for source, file in files
            if (spans := self._group_file_spans(source, file)) is not None
        }

    def _update_duplicates(self, ranked_files: Sequence[_FileSums]) -> None:
        digests_by_file = (array("q", file.summary.packed_digests).tolist() for file in ranked_files)
        for file, duplicates in zip(ranked_files, find_duplicates(digests_by_file), strict=True):
            if duplicates != file.duplicates:
                file.duplicates, file.spans = duplicates, None
        self._has_stale_duplicates = False

    def _group_file_spans(self, source: TranscriptSource, file: _FileSums) -> list[GroupedSpan] | None:
        grouping, since_time = self._query.grouping, self._query.since_time
        if file.spans is not None:
            grouped_spans = regroup_spans(source.session, file.spans, grouping, since_time)
            if grouped_spans is not None:
                return grouped_spans
        if (log := self._logs.get(source)) is None:
            return None
        grouped_spans = list(price_spans(log, file.duplicates, self._prices, grouping))
        if (spans := [span for _, span in grouped_spans]) != file.spans:
            file.spans, self._is_modified = spans, True
        if since_time:
            return list(price_spans(log, file.duplicates, self._prices, grouping, since_time))
        return grouped_spans

    def save_changes(self) -> None:
        if self._is_modified:
            files = {get_entry_name(source): file for source, file in self._files.items()}
            self._cache.save_entry(self._entry_name, _CacheEntry(list(self._prices.items()), files))


def _try_read_signature(source: TranscriptSource) -> FileSignature | None:
    with suppress(OSError):  # the read of its log reports the error
        return read_signature(source)
    return None

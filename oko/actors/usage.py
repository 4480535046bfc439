"""The usage tracker prices the transcripts' requests, and publishes each live session's cost and context."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import trio
from msgspec.structs import replace

from oko.actors.runtime import Actor, DirtyKeySet, ObservableMap, detached
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.core.agents import UsageSummary
from oko.core.entries import TranscriptSource
from oko.core.errors import Refusal
from oko.core.limit_windows import LimitWindow, select_current_windows
from oko.core.usage.prices import ModelOverride, PriceKey
from oko.core.usage.request_log import SourceLog
from oko.core.usage.summary import summarize_session
from oko.io.index.workers import CORE_COUNT, WorkerPool
from oko.io.storage.config import Config, load_config, reload_config
from oko.io.system.home import Home
from oko.io.usage import price_table, request_logs
from oko.io.usage.cache import UsageCache
from oko.io.usage.limits_file import load_limit_windows, save_limit_windows
from oko.io.usage.price_table import PriceMap
from oko.io.usage.request_logs import LoadedLogs
lazy from oko.io.usage.file_sums import UsageQuery, UsageReport, sum_transcripts

_DEBOUNCE_SECONDS = 1.0
_MAX_DUTY_CYCLE = 0.05  # of the time, for the background refresh
_MAX_DEBOUNCE_SECONDS = 10.0
_BATCH_BYTES = 8 * 2**20

log = logging.getLogger(__name__)


class UsageTracker(Actor):
    ask_timeout_seconds = 3600.0  # a cold report reads every transcript

    def __init__(
        self,
        home: Home,
        config: Config,
        fleet: FleetState,
        summaries: ObservableMap[UsageSummary],
        transcripts: Transcripts,
    ) -> None:
        self._home = home
        self._config = config
        self._fleet = fleet
        self._usage_summaries = summaries
        self._transcripts = transcripts
        self._cache = UsageCache(home)
        self._workers = WorkerPool()  # a separate pool, so that no tailer waits for a cold report
        self._refresh_lock = trio.Lock()
        self._report_lock = trio.Lock()  # a report's thread waits for other threads, which are limited
        self._summary_inputs: dict[str, object] = {}  # by session: what its summary was computed from
        self._is_service = False

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._workers.stop_idle_workers)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        self._is_service = True
        nursery.start_soon(self._refresh_on_changes)

    @detached
    async def build_report(self, query: UsageQuery) -> UsageReport:
        """Sums the requests of every transcript."""
        load_prices = partial(self._load_prices_in_thread, load_config(self._home).models)
        async with self._report_lock:
            await self._transcripts.catalog.ask(Catalog.scan_roots)
            sources = list(self._transcripts.inventory.sources.values())
            report = await trio.to_thread.run_sync(
                sum_transcripts,
                self._cache,
                sources,
                query,
                self._load_logs_in_thread,
                load_prices,
                self._fleet.find_declared_harness,
            )
        scan_errors = await self._transcripts.catalog.ask(Catalog.list_scan_errors)
        return report.merge_external(self._store_channel_limits(), scan_errors)

    @detached
    async def refresh_summaries(self, sessions: Collection[str]) -> None:
        """Returns once `FleetState.usage` covers all that the inventory has of `sessions`."""
        async with self._refresh_lock:
            self._config = reload_config(self._home, self._config)
            inventory, overrides = self._transcripts.inventory, self._config.models
            windows = {session: self._get_reported_window(session) for session in sessions}
            changed_inputs: dict[str, object] = {
                session: summary_inputs
                for session, window in windows.items()
                if (summary_inputs := (inventory.get_signatures(session), overrides, window))
                != self._summary_inputs.get(session)
            }
            if not changed_inputs:
                return
            paths = [*inventory.sessions.get(session, ()) for session in changed_inputs]
            loaded_logs = await self._load_logs([inventory.sources[path] for path in paths])
            logs, failed_paths = loaded_logs.logs, {error.source for error in loaded_logs.read_errors}
            logs_by_session: dict[str, list[SourceLog]] = {session: [] for session in changed_inputs}
            for source, request_log in logs:
                logs_by_session[source.session].append((source, request_log))
                if source.path in failed_paths:  # the error may be transient
                    changed_inputs[source.session] = ()

            def summarize_sessions() -> dict[str, UsageSummary]:
                keys = {series.key for _, request_log in logs for series in request_log.series}
                prices = self._load_prices_in_thread(overrides, keys)
                return {
                    session: summarize_session(session_logs, prices, overrides, windows[session])
                    for session, session_logs in logs_by_session.items()
                }

            for session, summary in (await trio.to_thread.run_sync(summarize_sessions)).items():
                if summary != self._usage_summaries.get(session, UsageSummary()):
                    self._usage_summaries.set_value(session, summary)
            self._summary_inputs |= changed_inputs

    async def _refresh_on_changes(self) -> None:
        fleet, changed_keys = self._fleet, DirtyKeySet()
        delay_seconds = _DEBOUNCE_SECONDS
        with fleet.activity.subscribe(changed_keys.add_key), fleet.terminals.subscribe(changed_keys.add_key):
            changed_keys.add_key("")
            while True:
                await changed_keys.wait()
                await trio.sleep(delay_seconds)
                changed_keys.drain_keys()
                started_at = trio.current_time()
                self._store_channel_limits()
                try:
                    await self.refresh_summaries({*fleet.activity, *fleet.work.list_work_sessions()})
                except Refusal as refusal:
                    log.warning("the sessions' costs were not updated: %s", refusal)
                self._remove_deleted_sessions()
                delay_seconds = (trio.current_time() - started_at) / _MAX_DUTY_CYCLE
                delay_seconds = min(max(delay_seconds, _DEBOUNCE_SECONDS), _MAX_DEBOUNCE_SECONDS)

    def _remove_deleted_sessions(self) -> None:
        for session in self._summary_inputs.keys() - self._transcripts.inventory.sessions.keys():
            del self._summary_inputs[session]
            self._usage_summaries.remove_key(session)

    def _get_reported_window(self, session: str) -> int | None:
        terminal = self._fleet.get_terminal(session)
        reading = terminal.usage_reading if terminal else None
        return reading.context_window if reading and reading.session == session else None

    def _store_channel_limits(self) -> list[LimitWindow]:
        """Merges the terminals' limit windows into the stored ones, and returns the result."""
        reported_windows = [  # a declared harness may be another account, with its own limits
            replace(window, harness=status.launch.harness_name)
            for status in self._fleet.terminals.values()
            for window in (status.usage_reading.limits if status.usage_reading else ())
        ]
        stored_windows = load_limit_windows(self._home)
        windows = select_current_windows([*stored_windows, *reported_windows], time.time())
        if reported_windows and windows != stored_windows:
            save_limit_windows(self._home, windows)
        return windows

    async def _load_logs(self, sources: Sequence[TranscriptSource]) -> LoadedLogs:
        loaded_logs, backlog = await trio.to_thread.run_sync(
            request_logs.load_current_logs, self._cache, sources
        )

        async def update_batch(batch: Mapping[TranscriptSource, int]) -> None:
            job = partial(request_logs.update_logs, self._cache, list(batch))
            try:
                updated_logs = await self._workers.run_job(job, sum(batch.values()))
            except Refusal as refusal:
                failures.append(refusal)
            else:
                loaded_logs.add_logs(updated_logs)

        failures: list[Refusal] = []
        if backlog:
            if not self._is_service:
                self._cache.ensure_home()
            await run_concurrently(update_batch, _split_into_batches(backlog), CORE_COUNT)
        if failures:
            raise failures[0]
        return loaded_logs

    def _load_logs_in_thread(self, sources: Sequence[TranscriptSource]) -> LoadedLogs:
        return trio.from_thread.run(self._load_logs, sources)

    def _load_prices_in_thread(
        self, overrides: Mapping[str, ModelOverride], keys: Collection[PriceKey]
    ) -> PriceMap:
        def run_job(job: Callable[[], PriceMap]) -> PriceMap:
            return trio.from_thread.run(
                partial(self._workers.run_job, job, 0, in_background=self._is_service)
            )

        return price_table.load_prices(self._cache, overrides, keys, run_job)


def _split_into_batches(backlog: Mapping[TranscriptSource, int]) -> Iterator[dict[TranscriptSource, int]]:
    """The largest files come first, so that every core has work until the end."""
    batch: dict[TranscriptSource, int] = {}
    batch_bytes = 0
    for source in sorted(backlog, key=lambda source: -backlog[source]):
        batch[source] = backlog[source]
        if (batch_bytes := batch_bytes + backlog[source]) >= _BATCH_BYTES:
            yield batch
            batch, batch_bytes = {}, 0
    if batch:
        yield batch

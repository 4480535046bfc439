"""The indexer keeps the search index in sync with the transcripts, off the hot path of an append."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from oko.actors.runtime import Actor, Ref, detached
from oko.actors.transcripts.catalog import Catalog
from oko.actors.transcripts.state import TranscriptState, progress_callback
from oko.core.entries import ReadError, TranscriptSource
from oko.core.errors import Refusal
from oko.core.transcripts.search import IndexProgress, SearchResults
from oko.harness.transcripts import is_compressed
from oko.io.index import cleanup, erasure, text_writer
from oko.io.index.search import SearchCriteria, search_index
from oko.io.index.text_writer import BATCH_BYTES, IndexContents, IndexPosition
from oko.io.index.workers import CORE_COUNT, WorkerPool, start_detached_job
from oko.io.system.timeouts import Timeouts
from oko.io.transcripts.archives import ESTIMATED_COMPRESSION_RATIO

_DEBOUNCE_SECONDS = 60  # a search does not wait for this: it catches up first
_REMOVAL_CHECK_SECONDS = 1  # long enough for a moved file to appear at its new path
_MAX_AWAITED_BACKLOG_BYTES = 32 * 2**20  # a search does not wait for a build with a larger backlog
_MAX_FILES_PER_BATCH = 256
_MIN_PROGRESS_BYTES = 4 * 2**20
_MAX_AWAITED_ERASURE_BYTES = 8 * 2**20  # of the index and the files to read; a command does not wait for more

log = logging.getLogger(__name__)


class Indexer(Actor):
    ask_timeout_seconds = 6 * 3600.0  # with no service, a search waits for a complete cold build

    def __init__(
        self, state: TranscriptState, catalog: Ref[Catalog], has_viewers: Callable[[], bool]
    ) -> None:
        self._has_viewers = has_viewers
        self._state = state
        self._catalog = catalog
        self._index_contents: IndexContents | None = None
        self._workers = WorkerPool()  # a separate pool, so that no live session waits for a batch
        self._refresh_lock = trio.Lock()
        self._unreadable_files: dict[str, ReadError] = {}
        self._pass_finished: trio.Event | None = None  # set when the running pass ends
        self._last_failure: Refusal | None = None

    async def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        nursery.start_soon(self._workers.stop_idle_workers)
        if self._state.is_watching:
            nursery.start_soon(self._index_on_changes)

    @detached
    async def get_progress(self) -> IndexProgress | None:
        """Returns the progress of a service's index, or None unless it has a large backlog."""
        if not (self._state.is_watching and self._state.inventory.sources):
            return None
        if self._index_contents and self._pass_finished is None:
            return None  # a search catches up on what was written since
        with suppress(Refusal):  # a search reports it
            await self._refresh_contents()
        backlog = self._compute_backlog()
        return self._compute_progress(backlog) if sum(backlog.values()) > _MIN_PROGRESS_BYTES else None

    @detached
    async def search_index(self, query: SearchCriteria) -> SearchResults:
        await self._catalog.ask(Catalog.scan_roots)
        for _ in range(2):  # retry once if the search finds the index corrupt
            build, has_timed_out = await self._wait_for_current_index()
            results = await trio.to_thread.run_sync(search_index, self._state.store, query)
            if results.build == build:
                break
        read_errors = [*await self._catalog.ask(Catalog.list_scan_errors), *self._unreadable_files.values()]
        progress = self._compute_progress(self._compute_backlog()) if has_timed_out else None
        return SearchResults(results.matches, results.has_more, progress, read_errors)

    async def erase_removed_text(self) -> None:
        """For a command with no service, if it has listed the transcripts."""
        store, inventory = self._state.store, self._state.inventory
        if not await self._catalog.ask(Catalog.has_listed_roots):
            return
        plan = await trio.to_thread.run_sync(
            erasure.plan_erasure, store, inventory.sources, inventory.signatures
        )
        if plan is None:
            return
        with suppress(OSError):  # the next command retries
            total_bytes = (await trio.Path(store.path).stat()).st_size + sum(
                _estimate_size(source.path, inventory.signatures[source.path].size) for source in plan.sources
            )
            is_large = total_bytes > _MAX_AWAITED_ERASURE_BYTES
            job = partial(erasure.erase_removed_text, store, plan, in_background=is_large)
            await trio.to_thread.run_sync(partial(start_detached_job, job) if is_large else job)

    async def _wait_for_current_index(self) -> tuple[str, bool]:
        """Returns the index's build id, and whether the wait timed out."""
        index_contents = await self._refresh_contents()
        backlog = self._compute_backlog()
        has_deleted_files = index_contents.positions.keys() - self._state.inventory.sources.keys()
        if not (backlog or index_contents.needs_cleanup or has_deleted_files):
            return index_contents.build, False
        is_building = self._pass_finished is not None or not index_contents.positions
        is_long_build = is_building and sum(backlog.values()) > _MAX_AWAITED_BACKLOG_BYTES
        timeout_seconds = 0.0 if is_long_build else Timeouts.index
        with trio.move_on_after(timeout_seconds if self._state.is_watching else math.inf) as timeout_scope:
            if self._pass_finished is not None:  # it may have started before the last change
                await self._pass_finished.wait()
            await self._start_pass(in_background=self._state.is_watching and is_long_build).wait()
            if self._last_failure:
                raise self._last_failure
        return (self._index_contents or index_contents).build, timeout_scope.cancelled_caught

    async def _refresh_contents(self) -> IndexContents:
        async with self._refresh_lock:  # otherwise two callers would each treat one build as new
            self._index_contents = await trio.to_thread.run_sync(
                text_writer.load_contents, self._state.store, self._index_contents
            )
        return self._index_contents

    async def _index_on_changes(self) -> None:
        await self._state.initial_read_event.wait()
        while True:
            self._state.changed_paths.drain_keys()
            if self._state.inventory.sources or os.path.exists(self._state.store.path):
                await self._start_pass(in_background=True).wait()
            await self._state.changed_paths.wait()
            await self._debounce_changes()

    async def _debounce_changes(self) -> None:
        """Ends early if a file was deleted or rewritten, since the index may hold its removed text."""
        with trio.move_on_after(_DEBOUNCE_SECONDS):
            is_text_removed = False
            while not is_text_removed:
                is_text_removed = any(map(self._may_have_lost_text, self._state.changed_paths.drain_keys()))
                await trio.sleep(_REMOVAL_CHECK_SECONDS)

    def _may_have_lost_text(self, path: str) -> bool:
        if (signature := self._state.inventory.signatures.get(path)) is None:
            return True
        position = self._index_contents.positions.get(path) if self._index_contents else None
        return bool(
            position and position.finished_at and erasure.is_rewritten(position.finished_at, signature)
        )

    def _start_pass(self, *, in_background: bool) -> trio.Event:
        if self._pass_finished is None:
            self._pass_finished = trio.Event()
            self._nursery.start_soon(self._run_pass, self._pass_finished, in_background)
        return self._pass_finished

    async def _run_pass(self, finish_event: trio.Event, in_background: bool) -> None:
        self._last_failure = None
        try:
            for _ in range(3):  # the index may be deleted, or found corrupt, during a pass
                index_contents = await self._refresh_contents()
                await self._index_backlog(index_contents, in_background)
                if self._last_failure:
                    break
                if await self._refresh_contents() is index_contents and index_contents.needs_cleanup:
                    job = partial(cleanup.erase_dropped_words, self._state.store, in_background=in_background)
                    await self._workers.run_job(job, 0, in_background=in_background)
                    await self._refresh_contents()
                if self._index_contents is index_contents:
                    break
        except Refusal as refusal:
            self._last_failure = refusal
        if self._last_failure:
            log.warning("indexing stopped: %s", self._last_failure)
        self._pass_finished = None
        finish_event.set()

    def _compute_backlog(self) -> dict[str, int]:
        """Returns the number of bytes still to index, by path."""
        index_positions = self._index_contents.positions if self._index_contents else {}
        backlog = {}
        for path, signature in self._state.inventory.signatures.items():
            position = index_positions.get(path) or IndexPosition()
            if position.finished_at != signature:
                is_same_inode = (position.finished_at or signature).inode == signature.inode
                indexed_bytes = position.offset if is_same_inode and position.offset < signature.size else 0
                backlog[path] = 1 if position.read_error else signature.size - indexed_bytes
        return backlog

    def _compute_progress(self, backlog: dict[str, int]) -> IndexProgress:
        total_bytes = sum(signature.size for signature in self._state.inventory.signatures.values())
        return IndexProgress(max(total_bytes - sum(backlog.values()), 0), total_bytes)

    async def _index_backlog(self, index_contents: IndexContents, in_background: bool) -> None:
        state, inventory = self._state, self._state.inventory
        existing_paths = set(inventory.sources)
        await trio.to_thread.run_sync(
            cleanup.drop_missing_files, state.store, lambda path: path not in existing_paths
        )
        for path in index_contents.positions.keys() - existing_paths:
            del index_contents.positions[path]
            self._unreadable_files.pop(path, None)
        backlog = self._compute_backlog()
        pending_paths = deque(sorted(backlog, key=lambda path: -inventory.signatures[path].modified_ns))
        reports_progress = not state.is_watching and sum(backlog.values()) > _MIN_PROGRESS_BYTES

        async def run_worker() -> None:
            while not self._last_failure and (batch := self._pop_next_batch(pending_paths, backlog)):
                if reports_progress:
                    progress_callback.get()(self._compute_progress(backlog))
                job = partial(text_writer.index_batch, state.store, batch, in_background=in_background)
                try:
                    size = sum(_estimate_size(source.path, backlog[source.path]) for source in batch)
                    result = await self._workers.run_job(job, size, in_background=in_background)
                except Refusal as refusal:
                    self._last_failure = refusal
                    return
                if result.build != index_contents.build:
                    return
                self._apply_batch_result(result, index_contents, pending_paths, backlog)
                if in_background and len(nursery.child_tasks) == CORE_COUNT > 1 and self._has_viewers():
                    return  # even at low priority, workers on every core delay keystroke echo

        async with trio.open_nursery() as nursery:
            for _ in range(CORE_COUNT):
                nursery.start_soon(run_worker)

    def _pop_next_batch(self, pending_paths: deque[str], backlog: dict[str, int]) -> list[TranscriptSource]:
        # Batches shrink towards the end, so that every core has work until then.
        pending_bytes = sum(backlog[path] for path in pending_paths)
        capacity_bytes = min(BATCH_BYTES, max(pending_bytes // (2 * CORE_COUNT), BATCH_BYTES // 4))
        batch: list[TranscriptSource] = []
        while pending_paths and capacity_bytes > 0 and len(batch) < _MAX_FILES_PER_BATCH:
            if source := self._state.inventory.sources.get(pending_paths.popleft()):
                batch.append(source)
                capacity_bytes -= _estimate_size(source.path, backlog[source.path])
        return batch

    def _apply_batch_result(
        self,
        result: IndexContents,
        index_contents: IndexContents,
        pending_paths: deque[str],
        backlog: dict[str, int],
    ) -> None:
        index_contents.entry_count = max(index_contents.entry_count, result.entry_count)
        index_contents.positions.update(result.positions)
        for path, position in result.positions.items():
            self._unreadable_files.pop(path, None)
            signature = self._state.inventory.signatures.get(path)
            if position.was_edited:
                self._catalog.tell(Catalog.report_edit, path)
            if position.read_error:
                self._unreadable_files[path] = ReadError(path, position.read_error)
            if position.read_error or position.finished_at or not signature:
                backlog[path] = 0
            else:
                backlog[path] = max(signature.size - position.offset, 1)
                pending_paths.appendleft(path)


def _estimate_size(path: str, file_bytes: int) -> int:
    return file_bytes * ESTIMATED_COMPRESSION_RATIO if is_compressed(path) else file_bytes

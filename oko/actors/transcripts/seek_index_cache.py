"""Caches the seek indexes of the transcripts that are being paged through."""

import trio

from oko.actors.runtime import Actor, detached
from oko.actors.transcripts.tailer import READ_TIMEOUT_SECONDS
from oko.core.entries import TranscriptSource
from oko.core.eviction import evict_oldest_items
from oko.io.index.workers import WorkerPool
from oko.io.transcripts.seek_index import SeekIndex

_MAX_CACHED_INDEXES = 32


class SeekIndexCache(Actor):
    ask_timeout_seconds = READ_TIMEOUT_SECONDS

    def __init__(self) -> None:
        self._workers = WorkerPool()
        self._cache: dict[TranscriptSource, SeekIndex] = {}  # the most recently used last
        self._pending_reads: dict[TranscriptSource, trio.Event] = {}

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._workers.stop_idle_workers)

    def get_backlog_bytes(self, source: TranscriptSource) -> int:
        return self._cache.get(source, SeekIndex(source)).estimate_backlog_bytes()

    @detached
    async def load_index(self, source: TranscriptSource) -> SeekIndex:
        while source in self._pending_reads:
            await self._pending_reads[source].wait()
        seek_index = self._cache.get(source, SeekIndex(source))
        if backlog_bytes := seek_index.estimate_backlog_bytes():
            self._pending_reads[source] = trio.Event()
            try:
                seek_index = await self._workers.run_job(seek_index.build_extended, backlog_bytes)
            finally:
                self._pending_reads.pop(source).set()
        self._cache.pop(source, None)
        self._cache[source] = seek_index
        evict_oldest_items(_MAX_CACHED_INDEXES, self._cache)
        return seek_index

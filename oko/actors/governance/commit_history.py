"""The commit calls of every session on the machine, read on demand."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

import trio
from attrs import frozen

from oko.actors.runtime import Actor
from oko.actors.transcripts.tailer import READ_TIMEOUT_SECONDS
from oko.core.entries import ReadError, TranscriptSource
from oko.core.errors import Refusal
from oko.core.governance.commits import CommitCall
from oko.io.index.workers import WorkerPool
from oko.io.storage.config import Config
from oko.io.system.home import Home
from oko.io.transcripts.commits import find_sources_modified_since, read_commit_calls
from oko.io.transcripts.roots import list_known_roots
from oko.io.transcripts.stores.base import FileSignature

_CLOCK_TOLERANCE_SECONDS = 2.0  # by which a file's modification time may lag


@frozen
class CommitCalls:
    calls: Sequence[CommitCall]
    read_errors: Sequence[ReadError]
    errors_by_session: Mapping[str, ReadError]


class CommitHistory(Actor):
    ask_timeout_seconds = READ_TIMEOUT_SECONDS

    def __init__(self, home: Home, config: Config) -> None:
        self._home = home
        self._config = config
        self._workers = WorkerPool()
        self._cache: dict[TranscriptSource, tuple[FileSignature, list[CommitCall]]] = {}

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._workers.stop_idle_workers)

    async def read_calls_since(self, timestamp: float) -> CommitCalls:
        """The calls in transcripts modified since `timestamp`. An unchanged transcript is not reread."""
        read_errors: list[ReadError] = []
        errors_by_session: dict[str, ReadError] = {}
        roots = list_known_roots(self._home, self._config, os.environ)
        file_signatures = await trio.to_thread.run_sync(
            find_sources_modified_since, roots, timestamp - _CLOCK_TOLERANCE_SECONDS, read_errors
        )
        calls: list[CommitCall] = []

        async def read_source(source: TranscriptSource, file_signature: FileSignature) -> None:
            try:
                new_calls = await self._workers.run_job(
                    partial(read_commit_calls, source), file_signature.size
                )
                self._cache[source] = file_signature, new_calls
                calls.extend(new_calls)
            except Refusal as refusal:
                errors_by_session[source.session] = ReadError(source.path, str(refusal))
                read_errors.append(errors_by_session[source.session])

        async with trio.open_nursery() as nursery:
            for source, file_signature in file_signatures.items():
                if source in self._cache and self._cache[source][0] == file_signature:
                    calls.extend(self._cache[source][1])
                else:
                    nursery.start_soon(read_source, source, file_signature)
        return CommitCalls(calls, read_errors, errors_by_session)

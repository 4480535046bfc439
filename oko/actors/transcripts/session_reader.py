"""Reads one session's files incrementally."""

import time
from collections.abc import Callable, Iterable
from functools import partial

import trio
from attrs import evolve

from oko.actors.transcripts.state import TranscriptState
from oko.core.entries import Entry, EntryDeduplicator, ReadError, TranscriptSource
from oko.core.errors import Refusal
from oko.core.times import CLOCK_TOLERANCE_SECONDS
from oko.core.transcripts.accumulator import build_default_title
from oko.core.transcripts.activity import MAX_RECEIVED_MESSAGES, Activity, ReceivedMessage
from oko.core.transcripts.activity_builder import build_activity
from oko.harness.transcripts import is_compressed
from oko.io.index.summaries import advance_checkpoint
from oko.io.transcripts.archives import ESTIMATED_COMPRESSION_RATIO
from oko.io.transcripts.reader import TranscriptReader, describe_os_error
from oko.io.transcripts.source_order import count_earlier_messages, sort_oldest_first
from oko.io.transcripts.stores import read_signature
from oko.io.transcripts.summary import ReaderCheckpoint

_SLICE_BYTES = 128 * 2**10  # about a millisecond of the event loop
_MIN_CHECKPOINT_BYTES = 8 * 2**10  # a smaller file is faster to read than its stored checkpoint
_MAX_APPEND_BYTES = 64 * 2**20  # a larger append is treated as history, and is not published
_DEDUPLICATION_WINDOW_SIZE = 128


class _OpenTranscript(ReaderCheckpoint):
    def __init__(self, source: TranscriptSource, stored_state: bytes | None, history_bytes: int) -> None:
        super().__init__(source, stored_state)
        self.history_bytes = history_bytes
        self.deduplicator = EntryDeduplicator(_DEDUPLICATION_WINDOW_SIZE, self.accumulator.last_at)
        self.rewind_count = 0  # the reader's count when it last reached the end
        self.title_fingerprint: str | None = None  # of the first message, once its sent text was loaded


class SessionReader:
    def __init__(self, session: str, state: TranscriptState) -> None:
        self._session = session
        self._state = state
        self._files: dict[str, _OpenTranscript] = {}
        self._moved_deduplicators: dict[str | None, EntryDeduplicator] = {}  # by sub-agent
        self._sent_titles: dict[str, str] = {}  # by the fingerprint of a first message that Oko sent
        self.read_errors: dict[str, str] = {}  # the read error, by path

    async def read_new_entries(self, paths: Iterable[str], on_entries: Callable[[list[Entry]], None]) -> None:
        """Reads new data in `paths`. Passes each new entry to `on_entries` once, also across a rewrite."""
        sources = self._state.inventory.sources
        for path in sorted(paths, key=lambda path: path in sources):  # a move's removal comes first
            source = sources.get(path)
            if not source or source.session != self._session:
                if removed_file := self._files.pop(path, None):
                    self._moved_deduplicators[removed_file.source.agent] = removed_file.deduplicator
                self.read_errors.pop(path, None)
                continue
            file = self._files.get(path)
            is_new = not file or file.source != source
            if is_new or not file:
                file = self._files[path] = await self._open_file(source)
            try:
                if is_new or path in self._state.edited_paths:
                    self._state.edited_paths.discard(path)
                    await _verify_checksum(file.reader)
                await self._read_file(file, on_entries)
                self.read_errors.pop(path, None)
            except OSError as error:
                self.read_errors[path] = describe_os_error(error)
            except Refusal as refusal:
                self.read_errors[path] = str(refusal)
            await self._load_sent_title(file)

    async def _open_file(self, source: TranscriptSource) -> _OpenTranscript:
        history_bytes = self._state.history_bytes.get(source.path, 0)
        checkpoint = None
        if history_bytes > _MIN_CHECKPOINT_BYTES:
            checkpoint = await self._state.checkpoints.load_value(source.path)
        file = _OpenTranscript(source, checkpoint, history_bytes)
        if deduplicator := self._moved_deduplicators.pop(source.agent, None):
            file.deduplicator = deduplicator
            file.rewind_count = -1  # as after a rewind, any entry may be a duplicate
        return file

    async def _load_sent_title(self, file: _OpenTranscript) -> None:
        """A standing opening is arbitrary text, so only the delivery record locates the message."""
        accumulator = file.accumulator
        fingerprint = accumulator.opening_fingerprint
        if fingerprint and fingerprint != file.title_fingerprint and not accumulator.title:
            if text := await self._state.unprefixed_texts.load_value((self._session, fingerprint)):
                self._sent_titles[fingerprint] = build_default_title(text)
            file.title_fingerprint = fingerprint

    async def _read_file(self, file: _OpenTranscript, on_entries: Callable[[list[Entry]], None]) -> None:
        source = file.source
        signature = read_signature(source)
        backlog_bytes = file.reader.estimate_backlog_bytes(signature)
        if not backlog_bytes and source.path not in self.read_errors:
            return
        cursor = file.reader.cursor
        bulk_bytes = backlog_bytes
        if backlog_bytes <= _MAX_APPEND_BYTES:
            bulk_bytes = min(file.history_bytes - (signature.size - backlog_bytes), backlog_bytes)
        if not is_compressed(source.path):
            if bulk_bytes > _SLICE_BYTES:
                await self._read_in_worker(file, bulk_bytes, bulk_bytes)
        elif not (cursor.archive_error and cursor.stamp == signature):  # nothing in an archive is new
            await self._read_in_worker(file, None, signature.size * ESTIMATED_COMPRESSION_RATIO)
        reader = file.reader
        while True:
            new_entries = []
            for offset, entry in file.read_entries(_SLICE_BYTES):
                is_duplicate = reader.may_repeat(offset, file.rewind_count) and entry in file.deduplicator
                if offset >= file.history_bytes and not is_duplicate:
                    new_entries.append(entry)
                file.deduplicator.add(entry)
            if new_entries:
                preceding_count = count_earlier_messages(
                    source, (other_file.reader for other_file in self._files.values())
                )
                on_entries([entry.offset_number(preceding_count) for entry in new_entries])
            if reader.cursor.at_end:
                break
            await trio.lowlevel.checkpoint()
        file.history_bytes, file.rewind_count = 0, reader.rewind_count
        self._state.history_bytes[source.path] = reader.cursor.offset

    async def _read_in_worker(
        self, file: _OpenTranscript, max_bytes: int | None, estimated_size: int
    ) -> None:
        job = partial(advance_checkpoint, self._state.store, file.source, file.serialize_state(), max_bytes)
        file.restore_state(await self._state.workers.run_job(job, estimated_size))
        file.deduplicator = EntryDeduplicator(_DEDUPLICATION_WINDOW_SIZE, file.accumulator.last_at)
        file.rewind_count = 0

    def list_read_errors(self) -> list[ReadError]:
        reasons = {
            path: file.accumulator.last_decode_error for path, file in self._files.items()
        } | self.read_errors
        return [ReadError(path, reason) for path, reason in reasons.items() if reason]

    def build_activity(self) -> Activity | None:
        """Returns None while the session has no main transcript file."""
        state, session = self._state, self._session
        main_files_by_source = {file.source: file for file in self._files.values() if not file.source.agent}
        last_record_times = {
            source.path: file.accumulator.last_at for source, file in main_files_by_source.items()
        }
        main_file = self._files.get(state.get_main_path(session, last_record_times) or "")
        if not main_file:
            return None
        source = main_file.source
        if (
            followed_session := state.followed_sessions.get(session)
        ) and followed_session.harness != source.harness:
            source = evolve(source, harness=followed_session.harness)  # pi and OMP can share a root
        subagent_accumulators = [file.accumulator for file in self._files.values() if file.source.agent]
        main_files = [main_files_by_source[source] for source in sort_oldest_first(main_files_by_source)]
        accumulators = [file.accumulator for file in main_files]
        title = state.inventory.titles.get(session)
        if self._sent_titles and not (title or any(accumulator.title for accumulator in accumulators)):
            fingerprints = (
                accumulator.opening_fingerprint for accumulator in accumulators if accumulator.default_title
            )
            title = self._sent_titles.get(next(fingerprints, None) or "")
        read_error = self.read_errors.get(source.path)
        activity = build_activity(
            main_file.accumulator, source, subagent_accumulators, title, read_error, accumulators
        )
        now = time.time() + CLOCK_TOLERANCE_SECONDS
        if activity.last_at > now:  # a sub-agent wrote before the clock was set back
            previous_times = [
                subagent.last_at for subagent in subagent_accumulators if subagent.last_at <= now
            ]
            activity = evolve(activity, last_at=max([main_file.accumulator.last_at, *previous_times]))
        # No message has a timestamp.
        if not activity.last_at and (signature := main_file.reader.cursor.stamp):
            activity = evolve(activity, last_at=signature.modified_at)
        if main_file not in main_files[1:]:
            return activity
        received_messages: list[ReceivedMessage] = []
        preceding_count = 0
        for file in main_files[: main_files.index(main_file) + 1]:
            for message in file.accumulator.received:
                received_messages.append(evolve(message, number=message.number + preceding_count))
            preceding_count += file.reader.numbered
        return evolve(activity, received=tuple(received_messages[-MAX_RECEIVED_MESSAGES:]))


async def _verify_checksum(reader: TranscriptReader) -> None:
    cursor = reader.cursor
    if cursor.offset and (cursor.needs_verification or cursor.stamp != read_signature(reader.source)):
        await trio.to_thread.run_sync(reader.verify_checksum)

"""The messages of one session, looked up by any of its ids, with each message's sender."""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from oko.core.entries import Entry, EntryDeduplicator, Kind, ReadError, TranscriptSource
from oko.core.errors import Refusal
from oko.core.session_ids import list_candidates, select_candidate
from oko.core.times import parse_time
from oko.core.transcripts.events import MalformedRecord, UnknownRecord
from oko.io.registers.queries import (
    SenderResolver,
    find_launched_sessions,
    is_plain_program,
    load_sender_resolver,
)
from oko.io.system.home import Home
from oko.io.transcripts.listing import SessionFileFinder
from oko.io.transcripts.reader import TranscriptReader, describe_os_error
from oko.io.transcripts.roots import TranscriptRoot, load_command_roots
from oko.io.transcripts.source_order import count_earlier_messages
lazy from oko.core.program_summary import describe_missing_transcript

_BATCH_BYTES = 2**17  # a batch's output usually fits in a pipe buffer, so the consumer runs concurrently
_MAX_DEDUPLICATED_ENTRIES = 100_000


def attribute_senders(home: Home, session: str, entries: Iterable[Entry]) -> list[Entry]:
    """Raises Refusal if the registers cannot identify a message's sender."""
    senders = load_sender_resolver(home, session)
    return [senders.attribute_entry(entry) if entry.number else entry for entry in entries]


def read_received_messages(home: Home, session: str, since_time: float) -> list[Entry]:
    """Returns an empty list for a session that has no transcript."""
    try:
        batches = MessageStream(home, session, since_time, [Kind.USER]).read_batches()
        return [entry for batch in batches for entry in batch if entry.number]
    except Refusal:
        return []


class MessageStream:
    """`roots` defaults to the known roots. A missing transcript is allowed only if `is_following`."""

    def __init__(
        self,
        home: Home,
        raw_id: str,
        since_time: float | None = None,
        kinds: Collection[Kind] = (),
        *,
        roots: Iterable[TranscriptRoot] | None = None,
        is_following: bool = False,
    ) -> None:
        self._home = home
        self.roots = list(load_command_roots(home) if roots is None else roots)
        file_finder = SessionFileFinder(self.roots)
        self.session = _resolve_session(home, file_finder, raw_id.strip())
        self.sources = file_finder.list_sources(self.session)
        if not self.session or not (self.sources or is_following):
            raise Refusal(
                f"no transcript of session {raw_id} is on this machine under the harness roots Oko reads"
            )
        self._since_time = since_time
        self._entry_kinds = frozenset(kinds or Kind)
        self._is_following = is_following
        self._transcript_readers: dict[str, TranscriptReader] = {}
        self._deduplicators: dict[str, EntryDeduplicator] = {}
        self._moved_deduplicators: dict[str | None, EntryDeduplicator] = {}  # by sub-agent
        self._read_errors = list(file_finder.read_errors)
        self._reported_errors: set[ReadError] = set()
        self._timestamp_error: str | None = None  # the refusal message for the first invalid timestamp

    def read_batches(self, last_count: int | None = None) -> Iterator[list[Entry]]:
        """Yields the entries that have not been returned yet, or only the `last_count` of them."""
        if last_count is None:
            for source in self.sources:
                yield from self.read_source_batches(source)
            return
        # A sub-agent's file comes after its parent's, but is seldom newer.
        tail_entries = [
            deque(chain.from_iterable(self.read_source_batches(source)), last_count)
            for source in self.sources
        ]
        if latest_entries := deque(
            heapq.merge(*tail_entries, key=lambda entry: entry.timestamp or 0.0), last_count
        ):
            yield list(latest_entries)

    def read_source_batches(self, source: TranscriptSource) -> Iterator[list[Entry]]:
        if source.agent:
            return self._read_file(source, lambda entry: entry)
        number_offset = count_earlier_messages(source, self._transcript_readers.values())
        senders = self._load_senders()

        def attribute_entry(entry: Entry) -> Entry:
            entry = entry.offset_number(number_offset)
            return senders.attribute_entry(entry) if senders else replace(entry, sender=None)

        return self._read_file(source, attribute_entry)

    def remove_source(self, source: TranscriptSource) -> None:
        """For a deleted or moved file. Its entries are not repeated from the file that replaces it."""
        self.sources.remove(source)
        if self._transcript_readers.pop(source.path, None):
            self._moved_deduplicators[source.agent] = self._deduplicators.pop(source.path)

    def _read_file(
        self, source: TranscriptSource, attribute_entry: Callable[[Entry], Entry]
    ) -> Iterator[list[Entry]]:
        """Yields, in batches, the entries of `source` that have not been returned yet."""
        reader = self._transcript_readers.setdefault(source.path, TranscriptReader(source))
        deduplicator = self._deduplicators.setdefault(
            source.path, EntryDeduplicator(_MAX_DEDUPLICATED_ENTRIES)
        )
        previous_deduplicator = None
        if not reader.cursor.offset:
            previous_deduplicator = self._moved_deduplicators.pop(source.agent, None)
        unknown_counts: Counter[str] = Counter()
        batch: list[Entry] = []
        batch_end, rewind_count = reader.cursor.offset + _BATCH_BYTES, reader.rewind_count
        try:
            for offset, events in reader.read_records(is_final=not self._is_following):
                for event in events:
                    if type(event) is Entry:
                        entry = attribute_entry(event) if event.number else event
                        if self._is_following:
                            is_repeated = reader.may_repeat(offset, rewind_count) and entry in deduplicator
                            deduplicator.add(entry)
                            if is_repeated or (previous_deduplicator and entry in previous_deduplicator):
                                continue
                        if self._is_in_time_range(entry, reader) and entry.kind in self._entry_kinds:
                            batch.append(entry)
                    elif type(event) is MalformedRecord:
                        self._read_errors.append(ReadError(source.path, event.cause))
                    elif type(event) is UnknownRecord:
                        unknown_counts[event.type] += 1
                if offset >= batch_end and batch:
                    yield batch
                    batch, batch_end = [], offset + _BATCH_BYTES
        except OSError as error:
            self._read_errors.append(ReadError(source.path, describe_os_error(error)))
        for record_type, count in unknown_counts.items():
            records = f"{count} record{'s' * (count > 1)} of the type {record_type!r:.100}"
            self._read_errors.append(ReadError(source.path, f"{records}, which Oko does not know"))
        if batch:
            yield batch

    def _is_in_time_range(self, entry: Entry, reader: TranscriptReader) -> bool:
        try:
            if entry.at is not None:
                timestamp = parse_time(entry.at)
                return self._since_time is None or timestamp >= self._since_time
            if self._since_time is None:
                return True
            problem_text = "has no timestamp, so it cannot be compared with --since"
        except ValueError as error:
            problem_text = f"has the timestamp {entry.at!r:.100}, which is not RFC 3339: {error}"
            if not self._timestamp_error:
                self._timestamp_error = f"{reader.source.path}: line {reader.line_number} {problem_text}"
        self._read_errors.append(ReadError(reader.source.path, f"line {reader.line_number} {problem_text}"))
        return self._since_time is None

    def _load_senders(self) -> SenderResolver | None:
        try:
            return load_sender_resolver(self._home, self.session)
        except Refusal as refusal:  # the messages are still usable; only their senders are unknown
            self._read_errors.append(ReadError(self._home.get_path("oko.db"), str(refusal)))
            return None

    def drain_read_errors(self) -> list[ReadError]:
        """Returns each error once, however often a followed file is reread."""
        unique_errors = dict.fromkeys(self._read_errors)
        read_errors = [error for error in unique_errors if error not in self._reported_errors]
        self._reported_errors.update(read_errors)
        self._read_errors.clear()
        return read_errors

    def require_valid_timestamps(self) -> None:
        if self._timestamp_error:
            raise Refusal(self._timestamp_error)


def _resolve_session(home: Home, file_finder: SessionFileFinder, raw_id: str) -> str:
    """Returns "" if nothing matches. An exact id or name takes precedence over a prefix match."""
    if file_finder.has_session(raw_id) or not raw_id:
        return raw_id
    if is_plain_program(home, raw_id):
        consequence = f"has no messages of it; `oko sessions screen {raw_id}` shows its screen"
        raise Refusal(describe_missing_transcript(raw_id, consequence))
    exact_match, prefix_matches = find_launched_sessions(home, raw_id)
    return exact_match or select_candidate(
        raw_id, list_candidates(raw_id, file_finder.find_sessions(raw_id), prefix_matches)
    )

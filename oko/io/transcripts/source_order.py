"""Orders a session's files: a session can continue in another file, and so do its message numbers."""

from collections.abc import Collection, Iterable
from typing import Protocol

from oko.core.entries import TranscriptSource, parse_timestamp_or_none
from oko.io.transcripts.finder import HEADER_LINE_COUNT, read_lines
from oko.io.transcripts.reader import TranscriptReader, decode_line
from oko.io.transcripts.stores import read_signature


class NumberedSource(Protocol):
    """A file, and the number of messages read from it."""

    @property
    def source(self) -> TranscriptSource: ...

    @property
    def numbered(self) -> int: ...


def count_earlier_messages(source: TranscriptSource, files: Iterable[NumberedSource]) -> int:
    """Returns the offset to add to the message numbers of `source`, given the session's `files`."""
    other_files = [file for file in files if file.numbered and file.source != source]
    if source.agent or not other_files:
        return 0
    sort_key = _get_sort_key(source)
    return sum(file.numbered for file in other_files if _get_sort_key(file.source) < sort_key)


def sort_oldest_first(sources: Collection[TranscriptSource]) -> list[TranscriptSource]:
    return sorted(sources, key=_get_sort_key) if len(sources) > 1 else list(sources)


def _get_sort_key(source: TranscriptSource) -> tuple[float, bool, str]:
    return _estimate_start_time(source), bool(source.agent), source.path


def read_start_time(source: TranscriptSource) -> float | None:
    """Returns the first timestamp in the file, if its head has one."""
    reader = TranscriptReader(source)
    decoder = reader.decoder
    for line in read_lines(source.path, HEADER_LINE_COUNT, reader.store):
        decode_line(decoder, line, 0)
        if timestamp := parse_timestamp_or_none(decoder.at):
            return timestamp
    return None


def _estimate_start_time(source: TranscriptSource) -> float:
    if start_time := read_start_time(source):
        return start_time
    try:
        return read_signature(source).modified_at
    except OSError:
        return 0.0

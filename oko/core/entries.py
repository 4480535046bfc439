"""Transcript entries, in a harness-independent form."""

from enum import StrEnum
from functools import lru_cache
from typing import Any

import attrs
from attrs import frozen
from msgspec import Struct, field
from msgspec.structs import replace

from oko.core.times import parse_time

PROGRAM_SENDER = "program"  # the sender of a headless run's prompt, which may be an agent or a script


@lru_cache(maxsize=16)  # the decoder, the accumulator and the index each parse the same timestamp
def parse_timestamp_or_none(text: str | None) -> float | None:
    """Returns None for a missing or malformed timestamp."""
    try:
        return parse_time(text) if text else None
    except ValueError:
        return None


class Kind(StrEnum):
    USER = "user"  # a message sent to the session
    ASSISTANT = "assistant"
    THINKING = "thinking"
    TOOL_RESULT = "tool_result"
    STOP_REFUSAL = "stop_refusal"
    PROVIDER_FAILURE = "provider_failure"
    META = "meta"  # text that the harness generated


# Millions of these two are created, so they are msgspec structs; their fields are their JSON form.


class ToolCall(Struct, frozen=True, gc=False):
    id: str
    tool: str
    arguments: Any


class Entry(Struct, frozen=True, gc=False):
    at: str | None  # as the harness wrote it
    kind: Kind
    text: str
    calls: tuple[ToolCall, ...] = ()
    tool: str | None = None  # for a result: the tool's name
    call: str | None = None  # for a result: the call's id
    error: bool = False
    agent: str | None = None  # the sub-agent that wrote this entry
    copied: bool = False  # history that a fork copied from its parent
    number: int | None = None  # counts the main agent's `user` entries, from 1
    sender: str | None = field(default=None, name="from")
    commits: tuple[str, ...] = ()  # for a result: the commits that its call created
    ordinal: int | None = None  # counts only the operator's messages; set once senders are resolved

    @property
    def timestamp(self) -> float | None:
        return parse_timestamp_or_none(self.at)

    def offset_number(self, count: int) -> Entry:
        """Offsets `number` by `count`, the number of messages in the session's earlier files."""
        return replace(self, number=self.number + count) if count and self.number else self


def escape_surrogates(name: str) -> str:
    """A file name need not be valid UTF-8, but JSON and SQLite text must be."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


@frozen
class ReadError:
    source: str = attrs.field(converter=escape_surrogates)
    cause: str


@frozen
class PartialReadError(ReadError):
    """A file was listed, and also holds sessions in an unsupported format. A retry would not help."""


@frozen
class TranscriptSource:
    """A transcript file, and the session that owns it."""

    path: str
    harness: str
    session: str = attrs.field(converter=escape_surrogates)
    agent: str | None = attrs.field(default=None, converter=attrs.converters.optional(escape_surrogates))


@attrs.define(eq=False)
class EntryDeduplicator:
    """Detects duplicate entries when a rewritten file is reread from the start.

    The last `size` entries are identified by content, and earlier ones by timestamp.
    """

    _window_size: int
    _max_evicted_timestamp: float = 0.0  # the latest timestamp among the evicted entries
    _recent_entries: dict[int, str | None] = attrs.field(factory=dict, init=False)

    def add(self, entry: Entry) -> None:
        self._recent_entries[_hash_entry(entry)] = entry.at
        if len(self._recent_entries) > 2 * self._window_size:
            items = list(self._recent_entries.items())
            evicted_times = (parse_timestamp_or_none(text) or 0.0 for _, text in items[: self._window_size])
            self._max_evicted_timestamp = max(self._max_evicted_timestamp, *evicted_times)
            self._recent_entries = dict(items[self._window_size :])

    def __contains__(self, entry: Entry) -> bool:
        return (
            _hash_entry(entry) in self._recent_entries
            or 0.0 < (entry.timestamp or 0.0) <= self._max_evicted_timestamp
        )


def _hash_entry(entry: Entry) -> int:
    return hash((entry.at, entry.kind, entry.text, entry.call, entry.calls and entry.calls[0].id))

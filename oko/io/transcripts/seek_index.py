"""Random access to any range of a long transcript, through seek points recorded in one pass."""

import math
import pickle
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import islice
from typing import NamedTuple

from attrs import Factory, frozen
from msgspec.structs import replace

from oko.core.entries import Entry, TranscriptSource
from oko.core.errors import Refusal
from oko.core.transcripts.call_categories import CallCategory, categorize_tool
from oko.core.transcripts.events import MalformedRecord
from oko.core.transcripts.replays import ReplayDetector
from oko.core.transcripts.sub_agents import MAX_DELEGATIONS, Delegation, SubAgentOpening
from oko.core.transcripts.timeline import categorize_entry
from oko.harness import get_harness
from oko.io.transcripts.reader import (
    TranscriptReader,
    translate_read_errors,
)
from oko.io.transcripts.stores import get_store, read_signature

_SEEK_POINT_INTERVAL_BYTES = 128 << 10
_LAST_PAGE_BYTES = 1 << 20


class SeekPoint(NamedTuple):
    entry: int  # the number of preceding entries
    offset: int
    state: bytes  # the reader's pickled state
    replay_detector: ReplayDetector | None  # outside `state`, so that all seek points share its chunks

    @classmethod
    def from_reader(cls, reader: TranscriptReader, entry_index: int) -> SeekPoint:
        state = pickle.dumps((reader.cursor, replace(reader.decoder, replay_detector=None)))
        return cls(entry_index, reader.cursor.offset, state, copy(reader.decoder.replay_detector))

    def restore_reader(self, source: TranscriptSource) -> TranscriptReader:
        reader = TranscriptReader(source, *pickle.loads(self.state))
        reader.decoder.replay_detector = copy(self.replay_detector)
        return reader


@frozen
class SeekIndex:
    source: TranscriptSource
    seek_points: tuple[SeekPoint, ...] = ()  # the last is where reading stopped
    timestamps: array[float] = Factory(lambda: array("d"))  # of each entry; 0 if it has none
    event_codes: bytes = b""  # of each entry
    numbered: int = 0
    corruption: str | None = None  # the first malformed record's error
    rewrites: int = 0
    indexes_by_agent: Mapping[str | None, array[int]] = Factory(dict)  # None is the main agent
    delegations: tuple[Delegation, ...] = ()
    inline_openings: Mapping[str, SubAgentOpening] = Factory(dict)  # of sub-agents with no file of their own

    def __len__(self) -> int:
        return len(self.event_codes)

    def estimate_backlog_bytes(self) -> int:
        """Estimates how many bytes `build_extended` would read."""
        with translate_read_errors(self.source):
            signature = read_signature(self.source)
            return self._restore_reader(-1).estimate_backlog_bytes(signature)

    def build_extended(self) -> SeekIndex:
        reader = self._restore_reader(-1)
        seek_points = list(self.seek_points or [SeekPoint.from_reader(reader, 0)])
        timestamps, event_codes, corruption = self.timestamps[:], bytearray(self.event_codes), self.corruption
        agent_tracker = _AgentTracker(self)
        while True:
            for event in reader.read_events(_SEEK_POINT_INTERVAL_BYTES):
                if type(event) is Entry:
                    agent_tracker.add_entry(event, len(event_codes))
                    timestamps.append(event.timestamp or 0.0)
                    event_codes.append(categorize_entry(event))
                elif type(event) is MalformedRecord:
                    corruption = corruption or event.cause
            if reader.rewind_count:
                return SeekIndex(self.source, rewrites=self.rewrites + 1).build_extended()
            if (
                len(seek_points) > 1
                and seek_points[-1].offset - seek_points[-2].offset < _SEEK_POINT_INTERVAL_BYTES
            ):
                seek_points.pop()
            seek_points.append(SeekPoint.from_reader(reader, len(event_codes)))
            if reader.cursor.at_end:
                return SeekIndex(
                    self.source,
                    tuple(seek_points),
                    timestamps,
                    bytes(event_codes),
                    reader.numbered,
                    corruption,
                    self.rewrites,
                    agent_tracker.indexes_by_agent,
                    tuple(agent_tracker.delegations),
                    agent_tracker.inline_openings,
                )

    def read_entries(self, start: int, stop: int) -> Iterator[Entry]:
        start, stop = max(start, 0), min(stop, len(self))
        if start >= stop:
            return
        point_index = bisect_right(self.seek_points, start, key=lambda seek_point: seek_point.entry) - 1
        reader, skipped_count = self._restore_reader(point_index), self.seek_points[point_index].entry
        entries = (event for event in reader.read_events() if type(event) is Entry)
        for entry in islice(entries, start - skipped_count, stop - skipped_count):
            if reader.rewind_count:
                raise Refusal(f"{self.source.path} was rewritten while it was read; retry the request")
            yield entry

    def _restore_reader(self, point_index: int) -> TranscriptReader:
        if not self.seek_points:
            return TranscriptReader(self.source)
        return self.seek_points[point_index].restore_reader(self.source)


class _AgentTracker:
    """Extends a seek index's record of each entry's agent, and of the calls that start sub-agents."""

    def __init__(self, seek_index: SeekIndex) -> None:
        self._source = seek_index.source
        self._transcript_format = get_harness(self._source.harness).transcripts
        self._tool_categories = self._transcript_format.decoder.tool_categories
        self.indexes_by_agent = {agent: indexes[:] for agent, indexes in seek_index.indexes_by_agent.items()}
        self.delegations = list(seek_index.delegations)
        self.inline_openings = dict(seek_index.inline_openings)
        self._open_calls = {item.call for item in self.delegations if item.ended_at == math.inf}

    def add_entry(self, entry: Entry, index: int) -> None:
        agent = entry.agent or self._source.agent
        if agent not in self.indexes_by_agent:
            self.indexes_by_agent[agent] = array("I")
        self.indexes_by_agent[agent].append(index)
        if agent and agent != self._source.agent:
            self.inline_openings[agent] = self.inline_openings.get(agent, SubAgentOpening()).with_entry(entry)
        if agent and entry.copied:  # its parent's history includes the call that started it
            return
        for call in entry.calls:
            if (self._tool_categories.get(call.tool) or categorize_tool(call.tool)) is CallCategory.DELEGATE:
                tasks = self._transcript_format.list_sub_agent_tasks(call)
                self.delegations += (
                    Delegation(call.id, agent, task, entry.timestamp or 0.0) for task in tasks
                )
                del self.delegations[:-MAX_DELEGATIONS]
                self._open_calls.add(call.id)
        if entry.call and entry.call in self._open_calls:
            self._open_calls.remove(entry.call)
            self.delegations = [
                item.with_result(entry) if item.call == entry.call and item.ended_at == math.inf else item
                for item in self.delegations
            ]


def read_last_page(source: TranscriptSource, page_size: int) -> list[Entry]:
    """Reads the last `page_size` entries without the preceding ones, so numbers and senders are invalid."""
    with translate_read_errors(source):
        cursor = get_store(source.harness, source.path).find_tail_cursor(source.path, _LAST_PAGE_BYTES)
    reader = TranscriptReader(source, cursor)
    entries = (event for event in reader.read_events() if type(event) is Entry)
    return [entry for entry in entries if entry.agent in (None, source.agent)][-page_size:]

"""One agent's entries, by index. They may span several files, and share a file with a sub-agent's."""

from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from oko.core.entries import Entry, TranscriptSource
from oko.core.errors import Refusal
from oko.core.transcripts.search import compute_entry_checksum
from oko.core.transcripts.sub_agents import SubAgent, SubAgentOpening, link_sub_agents
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.seek_index import SeekIndex
from oko.io.transcripts.source_order import count_earlier_messages
from oko.io.transcripts.stores import read_signature
from oko.io.transcripts.stores.base import FileSignature

_MAX_CACHED_OPENINGS = 1024
_SAME_TIME_SECONDS = 0.0005


class TranscriptThread:
    def __init__(self, seek_indexes: Sequence[SeekIndex], agent: str | None) -> None:
        """`seek_indexes` are oldest first. `agent` is None for the session's main agent."""
        self.seek_indexes = seek_indexes
        self._agent = agent
        self._file_indexes = [index.indexes_by_agent.get(agent, array("I")) for index in seek_indexes]

    def __len__(self) -> int:
        return sum(map(len, self._file_indexes))

    def list_timestamps(self) -> list[float]:
        files = zip(self.seek_indexes, self._file_indexes, strict=True)
        return [*map(seek_index.timestamps.__getitem__, indexes) for seek_index, indexes in files]

    def list_event_codes(self) -> list[int]:
        files = zip(self.seek_indexes, self._file_indexes, strict=True)
        return [*map(seek_index.event_codes.__getitem__, indexes) for seek_index, indexes in files]

    def read_entries(self, start: int, stop: int) -> Iterator[Entry]:
        for seek_index, indexes in zip(self.seek_indexes, self._file_indexes, strict=True):
            if selected_indexes := indexes[max(start, 0) : max(stop, 0)]:
                preceding_count = count_earlier_messages(seek_index.source, self.seek_indexes)
                for entry in seek_index.read_entries(selected_indexes[0], selected_indexes[-1] + 1):
                    if (entry.agent or seek_index.source.agent) == self._agent:
                        yield entry.offset_number(preceding_count)
            start, stop = start - len(indexes), stop - len(indexes)

    def find_entry(self, target_time: float | None, checksum: int | None) -> int | None:
        """Returns the index of the entry with `checksum`, or else of the one nearest to `target_time`."""
        distances = [abs(timestamp - (target_time or 0.0)) for timestamp in self.list_timestamps()]
        if checksum is not None:
            # A record with no time of its own has none in a search result, so the fallback is a full scan.
            for max_distance in (_SAME_TIME_SECONDS, float("inf")):
                start = 0
                for is_near, run in groupby(distance <= max_distance for distance in distances):
                    stop = start + len(list(run))
                    for index, entry in enumerate(self.read_entries(start, stop) if is_near else (), start):
                        if compute_entry_checksum(entry) == checksum:
                            return index
                    start = stop
        return distances.index(min(distances)) if distances and target_time is not None else None

    def list_sub_agents(self, session_sources: Sequence[TranscriptSource]) -> list[SubAgent]:
        """Every other sub-agent in `session_sources`, or in this thread's files."""
        openings = {source.agent: _read_opening(source) for source in session_sources if source.agent}
        openings |= {**seek_index.inline_openings for seek_index in self.seek_indexes}
        openings.pop(self._agent or "", None)
        delegations = (*seek_index.delegations for seek_index in self.seek_indexes)
        return link_sub_agents(openings, (item for item in delegations if item.caller == self._agent))


def _read_opening(source: TranscriptSource) -> SubAgentOpening:
    """An unreadable file is reported when its own thread is requested."""
    try:
        return _read_cached_opening(source, read_signature(source))
    except OSError, Refusal:
        return SubAgentOpening()


@lru_cache(maxsize=_MAX_CACHED_OPENINGS)
def _read_cached_opening(source: TranscriptSource, _signature: FileSignature) -> SubAgentOpening:
    opening = SubAgentOpening()
    for event in TranscriptReader(source).read_events():
        if type(event) is Entry and (opening := opening.with_entry(event)).is_complete:
            break
    return opening

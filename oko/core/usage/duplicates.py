"""A response that several transcript files record counts once, in the original file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from oko.core.entries import TranscriptSource


class _TimeRange(Protocol):
    @property
    def first_milliseconds(self) -> int: ...
    @property
    def last_milliseconds(self) -> int: ...


def rank_file(source: TranscriptSource, requests: _TimeRange) -> tuple[bool, int, int, str]:
    """The original is in a session's own file before a sub-agent's, then in the file that starts first."""
    return bool(source.agent), requests.first_milliseconds, requests.last_milliseconds, source.path


def find_duplicates(digests_by_file: Iterable[Sequence[int]]) -> Iterator[frozenset[int]]:
    """Yields each file's digests that an earlier file has. The files are in the order of `rank_file`."""
    counted_digests: set[int] = set()
    for digests in digests_by_file:
        yield frozenset(counted_digests.intersection(digests))
        counted_digests.update(digests)  # one response can have several rows in its file
        counted_digests.discard(0)

"""Selects one file to read when several are copies of the same transcript, such as a backup or an archive."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from oko.core.entries import ReadError, TranscriptSource
from oko.harness.transcripts import is_compressed
from oko.io.transcripts.source_order import read_start_time
from oko.io.transcripts.stores import JSONL_STORE, get_store, read_signature
from oko.io.transcripts.stores.base import FileSignature
from oko.io.transcripts.stores.jsonl import open_transcript

_TAIL_BYTES = 1024


class _TranscriptCopy(NamedTuple):
    source: TranscriptSource
    status: os.stat_result
    size: int  # decompressed
    tail: bytes


def find_redundant_copies(sources: Iterable[TranscriptSource]) -> dict[TranscriptSource, ReadError | None]:
    """Returns the sources to skip, each with a `ReadError` if the selected copy lacks part of it.

    Files are copies if they have the same session, sub-agent and first timestamp.
    """
    sources_by_owner: defaultdict[tuple[str, str | None], list[TranscriptSource]] = defaultdict(list)
    for source in sources:
        sources_by_owner[source.session, source.agent].append(source)
    sources_by_start: defaultdict[tuple[str, str | None, float], list[TranscriptSource]] = defaultdict(list)
    for owner, files in sources_by_owner.items():
        if len(files) == 1:
            continue
        has_whole_session = any(get_store(file.harness, file.path).holds_whole_sessions for file in files)
        for source in files:
            if start_time := math.inf if has_whole_session else read_start_time(source):
                sources_by_start[*owner, start_time].append(source)
    return {**_select_redundant_copies(files) for files in sources_by_start.values() if len(files) > 1}


def _select_redundant_copies(sources: list[TranscriptSource]) -> dict[TranscriptSource, ReadError | None]:
    """Only JSONL files can be compared by content. Other copies are ranked by store, then by age."""
    jsonl_sources = [source for source in sources if get_store(source.harness, source.path) is JSONL_STORE]
    candidates = jsonl_sources or [max(sources, key=_rank_copy)]
    other_copies = dict.fromkeys(source for source in sources if source not in candidates)
    return other_copies | (_compare_copies(candidates) if len(candidates) > 1 else {})


def _rank_copy(source: TranscriptSource) -> tuple[int, int, str]:
    try:
        modified_ns = read_signature(source).modified_ns
    except OSError:
        modified_ns = 0
    return get_store(source.harness, source.path).copy_priority, modified_ns, source.path


def _compare_copies(sources: Iterable[TranscriptSource]) -> dict[TranscriptSource, ReadError | None]:
    transcript_copies = [copy for copy in map(_inspect_copy, sources) if copy]
    # Of identical files, prefer the uncompressed one, and then the original: a copy's ctime is later.
    transcript_copies.sort(
        key=lambda copy: (
            -copy.size,
            is_compressed(copy.source.path),
            copy.status.st_ctime_ns,
            copy.source.path,
        )
    )
    redundant_copies: dict[TranscriptSource, ReadError | None] = {}
    distinct_copies: list[_TranscriptCopy] = []
    for copy in transcript_copies:
        if any(_is_prefix(copy, longer_copy) for longer_copy in distinct_copies):
            redundant_copies[copy.source] = None
        else:
            distinct_copies.append(copy)
    distinct_copies.sort(key=lambda candidate: FileSignature.from_stat(candidate.status).modified_ns)
    for copy in distinct_copies[:-1]:
        newest_path = distinct_copies[-1].source.path
        reason = f"it is a copy that differs from {newest_path}, which is newer and is read instead"
        redundant_copies[copy.source] = ReadError(copy.source.path, reason)
    return redundant_copies


def _inspect_copy(source: TranscriptSource) -> _TranscriptCopy | None:
    try:
        status = os.stat(source.path)
        return _TranscriptCopy(source, status, *_read_tail(source.path, FileSignature.from_stat(status)))
    except OSError:
        return None  # not skipped, so its reader reports the error


@lru_cache(maxsize=256)
def _read_tail(path: str, signature: FileSignature) -> tuple[int, bytes]:
    """Returns the size and the last bytes. `signature` is part of the cache key."""
    with open_transcript(path) as file:
        size = file.seek(0, os.SEEK_END)
        start = file.seek(max(size - _TAIL_BYTES, 0))
        return size, file.read(size - start)


def _is_prefix(shorter_copy: _TranscriptCopy, longer_copy: _TranscriptCopy) -> bool:
    """Compares only the tail of `shorter_copy`, which holds a record's unique id and timestamp."""
    if shorter_copy.size == longer_copy.size:
        return shorter_copy.tail == longer_copy.tail
    try:
        with open_transcript(longer_copy.source.path) as file:
            file.seek(shorter_copy.size - len(shorter_copy.tail))
            return file.read(len(shorter_copy.tail)) == shorter_copy.tail
    except OSError:
        return False

"""Full-text search. The index stores only line offsets: the text is read from the transcripts."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple

from attrs import frozen
from msgspec.structs import replace

from oko.core.entries import Entry, Kind, TranscriptSource, parse_timestamp_or_none
from oko.core.transcripts.search import (
    SearchMatch,
    SearchQuery,
    compute_entry_checksum,
    get_searchable_text,
    normalize_for_index,
)
from oko.io.index.store import ENTRY_BITS, IndexStore, compute_time_key, validate_row
from oko.io.index.text_writer import read_build
from oko.io.transcripts.reader import TranscriptReader, decode_line
from oko.io.transcripts.stores import get_store

_MAX_PAGE_ROWS = 1000
_SEARCH_QUERY = f"""
    SELECT path, harness, session, agent, entries.offset, nth, kind, copied
    FROM words
    CROSS JOIN entries ON entries.id = words.rowid & {2**ENTRY_BITS - 1}
    CROSS JOIN files ON files.id = file
    WHERE words MATCH :words AND words.rowid >= :earliest AND (:since IS NULL OR at >= :since)
      AND (:kinds = '' OR instr(:kinds, kind)) AND (:session IS NULL OR session = :session)
    ORDER BY words.rowid DESC
"""


class _SearchHit(NamedTuple):
    path: bytes
    harness: str
    session: str
    agent: str | None
    offset: int
    index_in_line: int
    kind: Kind
    copied: int


@frozen(kw_only=True)
class SearchCriteria:
    query: SearchQuery
    session: str | None = None
    kinds: Collection[Kind] = ()
    since: float | None = None
    limit: int


@frozen
class IndexSearchResult:
    build: str
    matches: list[SearchMatch]  # the newest first
    has_more: bool


def search_index(store: IndexStore, search_criteria: SearchCriteria) -> IndexSearchResult:
    def run_search(database: sqlite3.Connection) -> IndexSearchResult:
        matches = list(islice(_find_matches(database, search_criteria), search_criteria.limit + 1))
        # Index times are in seconds.
        matches.sort(key=lambda match: (-(parse_timestamp_or_none(match.at) or 0.0), match.copied))
        has_more = len(matches) > search_criteria.limit
        return IndexSearchResult(read_build(database).id, matches[: search_criteria.limit], has_more)

    return store.run_with_recovery(run_search)


def _find_matches(database: sqlite3.Connection, search_criteria: SearchCriteria) -> Iterator[SearchMatch]:
    terms = (term for term in search_criteria.query.terms if any(map(str.isalnum, term)))
    parameters = {
        "words": " ".join(map(_quote_phrase, terms)),
        "earliest": compute_time_key(search_criteria.since or 0.0),
        "since": search_criteria.since,
        "kinds": " ".join(search_criteria.kinds),
        "session": search_criteria.session,
    }
    rows = database.execute(_SEARCH_QUERY, parameters)
    while page := rows.fetchmany(min(search_criteria.limit + 1, _MAX_PAGE_ROWS)):
        search_hits = validate_row(page, list[_SearchHit])
        matches: dict[_SearchHit, SearchMatch] = {}
        # By ascending offset: a seek backwards in a compressed file decompresses it from its start.
        ordered_hits = sorted(search_hits, key=lambda search_hit: (search_hit.path, search_hit.offset))
        for _, file_hits in groupby(ordered_hits, lambda search_hit: search_hit.path):
            for line_hits, entries in _read_entries(list(file_hits)):
                for search_hit, entry, text in _match_hits(line_hits, entries, search_criteria.query):
                    matches[search_hit] = SearchMatch(
                        search_hit.session,
                        entry.at,
                        search_hit.kind,
                        text,
                        entry.agent,
                        bool(search_hit.copied),
                        checksum=compute_entry_checksum(replace(entry, kind=search_hit.kind)),
                    )
        yield from (matches[search_hit] for search_hit in search_hits if search_hit in matches)


def _quote_phrase(term: str) -> str:
    """Quotes `term`, so that no part of it is parsed as FTS5 syntax."""
    return '"' + normalize_for_index(term).replace('"', '""') + '"'


def _match_hits(
    line_hits: Sequence[_SearchHit], entries: Sequence[Entry], query: SearchQuery
) -> Iterator[tuple[_SearchHit, Entry, str]]:
    """Pairs the hits of one record with its entries that match, from the last, and adds each snippet.

    A new decoder first emits what the record repeats of earlier ones, so `index_in_line` is a lower bound.
    The index ignores punctuation, so some hits match no entry.
    """
    stop_index = len(entries)
    for search_hit in sorted(line_hits, key=lambda hit: -hit.index_in_line):
        indexes = range(search_hit.index_in_line, stop_index)
        same_kind_indexes = [index for index in indexes if entries[index].kind is search_hit.kind]
        for index in reversed(same_kind_indexes or indexes[:1]):
            if text := query.extract_snippet(get_searchable_text(entries[index])):
                yield search_hit, entries[index], text
                stop_index = index
                break


def _read_entries(search_hits: Sequence[_SearchHit]) -> Iterator[tuple[list[_SearchHit], list[Entry]]]:
    """Yields the hits and the entries of each record. `search_hits` are in one file, sorted by offset."""
    source = TranscriptSource(
        os.fsdecode(search_hits[0].path), search_hits[0].harness, search_hits[0].session, search_hits[0].agent
    )
    hits_by_offset = {offset: list(hits) for offset, hits in groupby(search_hits, lambda row: row.offset)}
    with suppress(OSError):  # the indexer reports the error
        lines = get_store(source.harness, source.path).read_records_at(source.path, list(hits_by_offset))
        for line, line_hits in zip(lines, hits_by_offset.values(), strict=True):
            events = decode_line(TranscriptReader(source).decoder, line, 0)
            yield line_hits, [event for event in events if type(event) is Entry]

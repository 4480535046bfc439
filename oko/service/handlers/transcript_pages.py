"""Handlers that read a session a page at a time, so that its length does not matter."""

from array import array
from collections.abc import Iterator, Sequence

import trio
from attrs import frozen
from msgspec.structs import replace

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.actors.transcripts.seek_index_cache import SeekIndexCache
from oko.api.transcript_pages import (
    GetPageRequest,
    GetPageResponse,
    GetTimelineRequest,
    PageEntry,
    PageToolCall,
    TranscriptPagesOperations,
    TranscriptSelector,
)
from oko.core.entries import Entry, ReadError, TranscriptSource
from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_PAGE_ENTRIES
from oko.core.transcripts.timeline import Timeline, build_timeline
from oko.core.transcripts.tool_calls import format_arguments, get_command, summarize_call
from oko.io.system.home import Home
from oko.io.transcripts.message_stream import attribute_senders
from oko.io.transcripts.seek_index import SeekIndex, read_last_page
from oko.io.transcripts.source_order import count_earlier_messages, sort_oldest_first
from oko.service.context import RequestContext
from oko.service.handlers.dates import parse_date_parameter
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_MAX_SPAN_COUNT = 500
_MAX_TEXT_CHARACTERS = 6000  # of each text on a page
_MAX_SINGLE_ENTRY_CHARACTERS = 2_000_000  # on a page of one entry
_PREVIEW_THRESHOLD_BYTES = 4 << 20  # of transcript not yet in a seek index


@frozen
class TranscriptPagesHandlers:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _resolver: SessionResolver
    _seek_indexes: Ref[SeekIndexCache]
    _is_inventory_watched: bool  # if not, a session is searched for on request

    @handles(TranscriptPagesOperations.page)
    async def get_page(self, context: RequestContext, request: GetPageRequest) -> GetPageResponse:
        """Returns a range of a session's entries, with long texts truncated."""
        if not 0 < request.count <= MAX_PAGE_ENTRIES:
            raise UsageError(f"sessions.page takes a count from 1 to {MAX_PAGE_ENTRIES}; got {request.count}")
        if request.start is not None and (request.start < 0 or request.around):
            raise UsageError("sessions.page takes a start of 0 or more, or a time as around, and not both")
        target_time = await parse_date_parameter("sessions.page around", request.around)
        max_characters = _MAX_SINGLE_ENTRY_CHARACTERS if request.count == 1 else _MAX_TEXT_CHARACTERS
        session, sources, agents = await self._find_files(request)
        is_last_page = request.start is None and target_time is None
        if request.quick and is_last_page and await self._has_large_backlog(sources):
            last_entries = await trio.to_thread.run_sync(read_last_page, sources[-1], request.count)
            preview_entries = [
                _build_page_entry(replace(entry, sender=None), max_characters) for entry in last_entries
            ]
            return GetPageResponse(session=session, entries=preview_entries, agents=agents)
        seek_indexes = await self._load_seek_indexes(sources)

        def read_page() -> GetPageResponse:
            entry_count = sum(map(len, seek_indexes))
            if (start := request.start) is None:
                start = _compute_start_index(seek_indexes, entry_count, request.count, target_time)
            entries = list(_iterate_entries(seek_indexes, start, start + request.count))
            read_errors = [
                ReadError(index.source.path, index.corruption) for index in seek_indexes if index.corruption
            ]
            try:
                entries = attribute_senders(self._home, session, entries)
            except Refusal as refusal:  # the entries are still useful without senders
                entries = [replace(entry, sender=None) for entry in entries]
                read_errors.append(ReadError(self._store.path, str(refusal)))
            return GetPageResponse(
                session=session,
                entries=[_build_page_entry(entry, max_characters) for entry in entries],
                agents=agents,
                start=min(start, entry_count),
                total=entry_count,
                rewrites=sum(seek_index.rewrites for seek_index in seek_indexes),
                unread=read_errors,
            )

        return await trio.to_thread.run_sync(read_page)

    @handles(TranscriptPagesOperations.timeline)
    async def get_timeline(self, context: RequestContext, request: GetTimelineRequest) -> Timeline:
        """Counts a session's received messages, replies, tool calls and errors in equal intervals."""
        if not 0 < request.spans <= _MAX_SPAN_COUNT:
            raise UsageError(f"sessions.timeline takes 1 to {_MAX_SPAN_COUNT} spans; got {request.spans}")
        _, sources, _ = await self._find_files(request)
        seek_indexes = await self._load_seek_indexes(sources)
        timestamps = sum((seek_index.timestamps for seek_index in seek_indexes), array("d"))
        event_codes = b"".join(seek_index.event_codes for seek_index in seek_indexes)
        return await trio.to_thread.run_sync(build_timeline, timestamps, event_codes, request.spans)

    async def _find_files(
        self, selector: TranscriptSelector
    ) -> tuple[str, list[TranscriptSource], list[str]]:
        """Returns the session, its selected files (oldest first; none if it is new), and its sub-agents."""
        session = await self._resolver.resolve_transcript_session(
            selector.id, "has no messages of it", read_only=True
        )
        inventory = self._transcripts.inventory
        if session not in inventory.sessions and not self._is_inventory_watched:
            await self._transcripts.catalog.ask(Catalog.find_sessions, session)
        agents = {inventory.sources[path].agent for path in inventory.sessions.get(session, ())}
        sources = inventory.list_sources(session, selector.agent)
        if selector.agent and not sources:
            raise Refusal(f"session {self._fleet.get_label(session)} has no sub-agent {selector.agent}")
        if len(sources) > 1:
            sources = await trio.to_thread.run_sync(sort_oldest_first, sources)
        return session, sources, sorted(filter(None, agents))

    async def _has_large_backlog(self, sources: Sequence[TranscriptSource]) -> bool:
        sizes = [await self._seek_indexes.ask(SeekIndexCache.get_backlog_bytes, source) for source in sources]
        return sum(sizes) > _PREVIEW_THRESHOLD_BYTES

    async def _load_seek_indexes(self, sources: Sequence[TranscriptSource]) -> list[SeekIndex]:
        return [await self._seek_indexes.ask(SeekIndexCache.load_index, source) for source in sources]


def _compute_start_index(
    seek_indexes: Sequence[SeekIndex], entry_count: int, page_size: int, target_time: float | None
) -> int:
    last_page = max(entry_count - page_size, 0)
    if target_time is None or not entry_count:
        return last_page
    time_distances = [
        abs(timestamp - target_time) for index in seek_indexes for timestamp in index.timestamps
    ]
    return min(max(time_distances.index(min(time_distances)) - page_size // 2, 0), last_page)


def _iterate_entries(seek_indexes: Sequence[SeekIndex], start: int, stop: int) -> Iterator[Entry]:
    offset = 0
    for seek_index in seek_indexes:
        preceding_count = count_earlier_messages(seek_index.source, seek_indexes)
        for entry in seek_index.read_entries(start - offset, stop - offset):
            yield entry.offset_number(preceding_count)
        offset += len(seek_index)


def _build_page_entry(entry: Entry, max_characters: int) -> PageEntry:
    arguments = [get_command(call) or format_arguments(call) for call in entry.calls]
    return PageEntry(
        at=entry.at,
        kind=entry.kind,
        text=entry.text[:max_characters],
        calls=[
            PageToolCall(call.id, call.tool, summarize_call(call), text[:max_characters])
            for call, text in zip(entry.calls, arguments, strict=True)
        ],
        tool=entry.tool,
        call=entry.call,
        error=entry.error,
        agent=entry.agent,
        copied=entry.copied,
        from_=entry.sender,
        cut=any(len(text) > max_characters for text in (entry.text, *arguments)),
    )

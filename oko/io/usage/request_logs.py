"""Keeps each transcript's `RequestLog` in the cache, and extends it with the lines appended since."""

from collections.abc import Collection, Iterable
from hashlib import blake2b

import msgspec
from attrs import Factory, define
from msgspec import Struct

from oko.core.entries import ReadError, TranscriptSource
from oko.core.usage.request_log import RequestLog, SourceLog
from oko.harness import get_harness
from oko.harness.decoding import Decoder
from oko.harness.transcripts import is_compressed
from oko.io.transcripts.archives import ESTIMATED_COMPRESSION_RATIO
from oko.io.transcripts.reader import TranscriptReader, describe_os_error
from oko.io.transcripts.stores import read_signature
from oko.io.transcripts.stores.base import Cursor
from oko.io.usage.cache import UsageCache

_ENTRY_SUFFIX = ".requests"


class _CacheEntry(Struct, array_like=True):
    cursor: Cursor
    decoder_json: bytes
    log: RequestLog


class _UsageReader(TranscriptReader):
    def _create_decoder(self) -> Decoder:
        decoder = super()._create_decoder()
        decoder.is_usage_only = True
        return decoder


@define
class LoadedLogs:
    logs: list[SourceLog] = Factory(list)
    read_errors: list[ReadError] = Factory(list)

    def add_log(self, source: TranscriptSource, log: RequestLog, read_error: str | None = None) -> None:
        self.logs.append((source, log))
        if cause := read_error or log.last_decode_error:
            self.read_errors.append(ReadError(source.path, cause))


def load_current_logs(
    cache: UsageCache, sources: Iterable[TranscriptSource]
) -> tuple[LoadedLogs, dict[TranscriptSource, int]]:
    """Returns the cached logs that are up to date, and the estimated unread bytes of each other source."""
    loaded_logs, backlog = LoadedLogs(), {}
    for source in sources:
        try:
            signature = read_signature(source)
        except OSError:
            backlog[source] = 1  # `update_logs` reports the error
            continue
        entry = cache.load_entry(_get_entry_name(source), _CacheEntry)
        backlog_bytes = _UsageReader(source, entry.cursor if entry else None).estimate_backlog_bytes(
            signature
        )
        if entry and not backlog_bytes:
            loaded_logs.add_log(source, entry.log)
        else:
            backlog[source] = backlog_bytes * (
                ESTIMATED_COMPRESSION_RATIO if is_compressed(source.path) else 1
            )
    return loaded_logs, backlog


def update_logs(cache: UsageCache, sources: Iterable[TranscriptSource]) -> LoadedLogs:
    loaded_logs = LoadedLogs()
    for source in sources:
        loaded_logs.add_log(source, *_update_log(cache, source))
    return loaded_logs


def _update_log(cache: UsageCache, source: TranscriptSource) -> tuple[RequestLog, str | None]:
    """Returns the log, and the error that ended the read early."""
    reader, log = _UsageReader(source), RequestLog(source.session)
    if entry := cache.load_entry(_get_entry_name(source), _CacheEntry):
        decoder = msgspec.json.decode(
            entry.decoder_json, type=get_harness(source.harness).transcripts.decoder
        )
        reader, log = _UsageReader(source, entry.cursor, decoder), entry.log
    cached_offset, rewind_count, read_error = reader.cursor.offset, 0, None
    try:
        modified_at = read_signature(source).modified_at
        for _, events in reader.read_records():
            if reader.rewind_count != rewind_count:
                rewind_count, log = reader.rewind_count, RequestLog(source.session)
            log.apply_events(events, modified_at)
    except OSError as error:
        read_error = describe_os_error(error)
    if reader.rewind_count != rewind_count:
        log = RequestLog(source.session)
    # Rereading a short append costs less than rewriting a long log, as a live session would each time.
    log_bytes = sum(len(series.packed_rows) for series in log.series)
    if not entry or reader.rewind_count or reader.cursor.offset - cached_offset >= log_bytes:
        entry = _CacheEntry(reader.cursor, msgspec.json.encode(reader.decoder), log)
        cache.save_entry(_get_entry_name(source), entry)
    return log, read_error


def remove_obsolete_logs(cache: UsageCache, existing_sources: Collection[TranscriptSource]) -> None:
    cache.remove_entries(_ENTRY_SUFFIX, set(map(_get_entry_name, existing_sources)))


def _get_entry_name(source: TranscriptSource) -> str:
    identity = f"{source.path}\0{source.harness}\0{source.session}\0{source.agent}"
    return blake2b(identity.encode(errors="backslashreplace"), digest_size=16).hexdigest() + _ENTRY_SUFFIX

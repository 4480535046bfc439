"""The model requests of one transcript file. It holds no prices, so a new price applies to old requests."""

import struct
from array import array
from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct

from oko.core.entries import TranscriptSource, parse_timestamp_or_none
from oko.core.limit_windows import LimitWindow
from oko.core.transcripts.events import (
    ContextCompacted,
    ContextWindowReported,
    LimitReported,
    MalformedRecord,
    RequestUsage,
    TranscriptEvent,
)
from oko.core.transcripts.replays import compute_digest
from oko.core.usage.prices import PriceKey

UNKNOWN_MODEL = "unknown"
NANODOLLARS_PER_DOLLAR = 10**9
_MAX_MODEL_LENGTH = 200
_MIN_UNIQUE_ID_LENGTH = 20
_MAX_SEARCHED_SERIES = 16
_MAX_RECORDED_COST = 1e6  # US dollars for one request


class Column(IntEnum):
    """Rows are packed 64-bit integers, so that a column of any time range is summed in C."""

    MILLISECONDS = 0  # Unix time
    DIGEST = 1  # of the response's id; 0 if it has none
    PROMPT_TOKENS = 2
    INPUT = 3
    OUTPUT = 4
    CACHE_READ = 5
    CACHE_WRITE = 6
    CACHE_WRITE_1H = 7  # a part of CACHE_WRITE
    RECORDED_NANODOLLARS = 8


COLUMN_COUNT = len(Column)
_ROW_STRUCT = struct.Struct(f"{COLUMN_COUNT}q")

type Rows = array[int]


class RequestSeries(Struct, array_like=True):
    """Requests with one price key, in order of time."""

    key: PriceKey
    packed_rows: bytearray = bytearray()
    last_milliseconds: int = 0


class ContextUse(Struct, frozen=True, array_like=True, gc=False):
    model: str
    tokens: int  # the prompt of the main conversation's last request; 0 after a compaction
    peak_tokens: int  # the largest such prompt since `model` was selected


class RequestLog(Struct):
    session: str
    series: list[RequestSeries] = []
    first_milliseconds: int = 0
    last_milliseconds: int = 0  # of the last request in the file
    context: ContextUse | None = None
    context_window: int | None = None  # if the transcript records it
    limits: dict[str, LimitWindow] = {}  # by name
    last_decode_error: str | None = None

    def apply_events(self, events: Iterable[TranscriptEvent], fallback_timestamp: float) -> None:
        """`fallback_timestamp` dates a first request that has no valid timestamp."""
        for event in events:
            if type(event) is RequestUsage:
                self._add_request(event, fallback_timestamp)
            elif type(event) is ContextWindowReported:
                self.context_window = event.tokens
            elif type(event) is LimitReported:
                self.limits[event.window.name] = event.window
            elif type(event) is ContextCompacted:
                self.context = self.context and ContextUse(self.context.model, 0, self.context.peak_tokens)
            elif type(event) is MalformedRecord:
                self.last_decode_error = event.cause

    def list_digests(self) -> array[int]:
        digests = array("q")
        for series in self.series:
            digests += array("q", series.packed_rows)[Column.DIGEST :: COLUMN_COUNT]
        return digests

    def _add_request(self, request: RequestUsage, fallback_timestamp: float) -> None:
        tokens, prompt_tokens = request.tokens, request.prompt_tokens
        if not (tokens.output or tokens.input or tokens.cache_read or tokens.cache_write):
            return  # a failed request
        timestamp = parse_timestamp_or_none(request.at) or self.last_milliseconds / 1000 or fallback_timestamp
        milliseconds = self.last_milliseconds = round(timestamp * 1000)
        self.first_milliseconds = self.first_milliseconds or milliseconds
        model = (request.model or UNKNOWN_MODEL)[:_MAX_MODEL_LENGTH]
        series = self._find_series(model, request.variant[:_MAX_MODEL_LENGTH], milliseconds)
        series.last_milliseconds = milliseconds
        recorded_cost = request.recorded_cost if 0 < request.recorded_cost < _MAX_RECORDED_COST else 0
        series.packed_rows += _ROW_STRUCT.pack(
            milliseconds,
            self._compute_response_digest(request.response_id) if request.response_id else 0,
            prompt_tokens,
            tokens.input,
            tokens.output,
            tokens.cache_read,
            tokens.cache_write,
            tokens.cache_write_1h,
            round(recorded_cost * NANODOLLARS_PER_DOLLAR),
        )
        if request.is_main_conversation and prompt_tokens > 0:
            peak_tokens = self.context.peak_tokens if self.context and self.context.model == model else 0
            self.context = ContextUse(model, prompt_tokens, max(peak_tokens, prompt_tokens))

    def _compute_response_digest(self, response_id: str) -> int:
        """A local server's short id, such as `chatcmpl-42`, is not unique across sessions."""
        identity = response_id if len(response_id) >= _MIN_UNIQUE_ID_LENGTH else self.session + response_id
        return int.from_bytes(compute_digest(identity), signed=True)

    def _find_series(self, model: str, variant: str, milliseconds: int) -> RequestSeries:
        """A request that is older than the last one of its key starts another series."""
        for series in reversed(self.series[-_MAX_SEARCHED_SERIES:]):
            if series.key == (model, variant) and series.last_milliseconds <= milliseconds:
                return series
        self.series.append(RequestSeries(PriceKey(model, variant)))
        return self.series[-1]


type SourceLog = tuple[TranscriptSource, RequestLog]


def select_rows(rows: Rows, selectors: Iterable[bool]) -> Rows:
    selected_rows = array("q")
    for index, is_selected in enumerate(selectors):
        if is_selected:
            selected_rows += rows[index * COLUMN_COUNT : (index + 1) * COLUMN_COUNT]
    return selected_rows

"""What a session has repeated since its last commit: calls with the same result, and final answers."""

import re
from zlib import crc32

import msgspec
from msgspec import Struct, field

from oko.core.entries import Entry, ToolCall
from oko.core.text import truncate_to_line
from oko.core.transcripts.activity import AssistantReply, RepeatedCall
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.tool_calls import summarize_call

_MAX_TRACKED_CALLS = 128  # also the longest detectable cycle
_MAX_TIMESTAMPS = 100
MAX_REPLIES = 8
_REPLY_HEAD_TAIL_CHARACTERS = 300  # compared at each end
_TIMING_SCAN_LINES, _TIMING_SCAN_CHARACTERS = 5, 500
# Harnesses and test runners add these to results that are otherwise the same.
_TIMING_PATTERN = re.compile(
    r"\d[\d.]{0,20}+ ?ms\b|\d{1,20}+\.\d++ ?s|Chunk ID: \w+|token count: \d+|Wall time:? [\d.]+"
)
_IGNORED_ARGUMENT_KEYS = (
    "description",
    "i",
    "timeout",
    "yield_time_ms",
)  # arguments that do not change what a call does


class _CallHistory(Struct, array_like=True, gc=False):
    times: tuple[float, ...]
    step: int  # the number of completed calls at its last occurrence
    edits: int
    pauses: int
    polls: int


class RepetitionTracker(Struct):
    seen: dict[int, _CallHistory] = {}  # by call and result, in LRU order
    repeats: dict[int, RepeatedCall] = {}
    steps: int = 0
    novel_call_count: int = field(default=0, name="novelties")  # calls that were not repeats
    edits: int = 0  # the number of those that changed a file
    pauses: int = 0
    polls: int = 0
    max_repeat_count: int = field(default=0, name="peak")
    last_poll: int = 0
    polling_since: float | None = None  # since when it has only polled, with an unchanged result
    answers: tuple[AssistantReply, ...] = ()

    def record_call(self, call: ToolCall, category: CallCategory, result: Entry, timestamp: float) -> None:
        if category in (CallCategory.ASK, CallCategory.OKO):
            self.polling_since = None
            return
        key = _hash_call(call) << 32 | _hash_result(result.text)
        if category is CallCategory.POLL:
            self.polls += 1
            if key != self.last_poll or self.polling_since is None:
                self.last_poll, self.polling_since = key, timestamp
            return
        self.polling_since = None
        if category is CallCategory.PAUSE:
            self.pauses += 1
            return
        self.steps += 1
        previous_history = self.seen.pop(key, None)
        if previous_history is None:
            self.novel_call_count += 1
            if category is CallCategory.EDIT and not result.error:
                self.edits += 1
                self.answers = ()
        # A check that passes after a new edit is progress.
        if (
            previous_history
            and not self._is_polling(previous_history)
            and (result.error or previous_history.edits == self.edits)
        ):
            timestamps = (*previous_history.times[1 - _MAX_TIMESTAMPS :], timestamp)
            result_summary, period = truncate_to_line(result.text, 120), self.steps - previous_history.step
            self.repeats[key] = RepeatedCall(
                call.tool, summarize_call(call), result_summary, timestamps, period, self.novel_call_count
            )
        else:
            timestamps = (timestamp,)
            self.repeats.pop(key, None)
        self.max_repeat_count = max(self.max_repeat_count, len(timestamps))
        self.seen[key] = _CallHistory(timestamps, self.steps, self.edits, self.pauses, self.polls)
        if len(self.seen) > _MAX_TRACKED_CALLS:
            del self.seen[oldest_key := next(iter(self.seen))]
            self.repeats.pop(oldest_key, None)

    def _is_polling(self, previous_history: _CallHistory) -> bool:
        """Polling is up to two calls between sleeps, or one between polls. More calls make it a cycle."""
        period = self.steps - previous_history.step
        has_sleep_call, has_poll_call = (
            previous_history.pauses < self.pauses,
            previous_history.polls < self.polls,
        )
        return (period <= 2 and has_sleep_call) or (period == 1 and has_poll_call)

    def record_reply(self, text: str, timestamp: float, prompt: str) -> None:
        self.answers = (*self.answers[1 - MAX_REPLIES :], AssistantReply(timestamp, text, prompt))

    def remove_last_reply(self) -> None:
        self.answers = self.answers[:-1]


def truncate_reply(reply: str) -> str:
    if len(reply) <= 2 * _REPLY_HEAD_TAIL_CHARACTERS:
        return reply
    return f"{reply[:_REPLY_HEAD_TAIL_CHARACTERS]} {reply[-_REPLY_HEAD_TAIL_CHARACTERS:]}"


def get_reply_start(truncated_reply: str) -> str:
    """Drops the end that `truncate_reply` has joined to a long reply's start."""
    is_truncated = len(truncated_reply) > 2 * _REPLY_HEAD_TAIL_CHARACTERS
    return f"{truncated_reply[:_REPLY_HEAD_TAIL_CHARACTERS]}…" if is_truncated else truncated_reply


def _hash_call(call: ToolCall) -> int:
    arguments = call.arguments
    if isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key not in _IGNORED_ARGUMENT_KEYS}
    return crc32(msgspec.json.encode((call.tool, arguments), order="sorted")) >> 1


def _hash_result(text: str) -> int:
    """Timings occur in the first and last lines, so only those are searched."""
    *head_lines, remaining_text = text.split("\n", _TIMING_SCAN_LINES)
    middle_text, *tail_lines = remaining_text.rsplit("\n", _TIMING_SCAN_LINES)
    if len(middle_text) < _TIMING_SCAN_CHARACTERS:
        tail_lines, middle_text = [middle_text, *tail_lines], ""
    head_and_tail_text = "\n".join(head_lines + tail_lines)
    if len(head_and_tail_text) < 8 * _TIMING_SCAN_CHARACTERS:
        head_and_tail_text = _TIMING_PATTERN.sub("", head_and_tail_text)
    return crc32(middle_text.encode(), crc32(head_and_tail_text.encode()))

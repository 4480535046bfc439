"""The summary of a session's transcript, on which delivery proofs and signs are based."""

from collections.abc import Iterable, Mapping

from attrs import Factory, frozen
from msgspec import Struct

from oko.core.entries import ReadError, ToolCall
from oko.core.intervals import TimeInterval
from oko.core.state_reports import ReportedDialog
from oko.core.token_totals import TokenTotals
from oko.core.transcripts.call_categories import CallCategory
from oko.core.transcripts.events import TurnEnd
from oko.core.transcripts.turn_evidence import TurnEvidence
from oko.core.waits import Wait

MAX_RECEIVED_MESSAGES = 32
MAX_HISTORY_LENGTH = 1000  # of `Activity.commits`, and of `Activity.worked`


@frozen
class ReceivedMessage:
    """A message sent to the session. Its number is a coordinate that is stable across a rewrite."""

    number: int
    at: float
    fingerprint: str


@frozen
class RunningCall:
    id: str
    tool: str
    shape: str  # tool, program and subcommand, such as "Bash git commit"
    summary: str  # the command or the arguments, on one short line
    started_at: float
    purpose: CallCategory = CallCategory.WORK

    @property
    def background_shape(self) -> str:
        """A separate shape, because a background server's duration does not predict a foreground call's."""
        return f"{self.shape} &"


class OpenCall(Struct, frozen=True, array_like=True, gc=False):
    """A call that has no result yet, with its whole arguments."""

    call: ToolCall
    started_at: float


class Timer(Struct, frozen=True, array_like=True, gc=False):
    """A wakeup, a scheduled prompt or a monitor's timeout: the harness starts a turn by `due_at`."""

    set_at: float
    due_at: float


class RepeatedCall(Struct, frozen=True, array_like=True, gc=False):
    """A call that occurred more than once with the same arguments and the same result."""

    tool: str
    summary: str
    result: str
    times: tuple[float, ...]
    period: int  # the number of calls between its last two occurrences
    novel_call_count: int  # `Activity.novel_call_count` at its last occurrence


class AssistantReply(Struct, frozen=True, array_like=True, gc=False):
    at: float
    text: str  # if long, only its start and end
    prompt: str  # the fingerprint of the last message before it


class AnsweredTurn(Struct, frozen=True, array_like=True, gc=False):
    ended_at: float
    final_text: str
    evidence: TurnEvidence
    followed_at: float = 0.0  # the time of the next message


class CommitRecord(Struct, frozen=True, array_like=True, gc=False):
    at: float
    ids: tuple[str, ...]  # empty under `--quiet`
    repeats: int  # the highest repeat count of one call and result since the previous commit

    @property
    def count(self) -> int:
        return len(self.ids) or 1


@frozen(kw_only=True)
class Activity:
    session: str
    harness: str
    transcript: str
    cwd: str | None = None
    title: str | None = None
    model: str | None = None
    version: str | None = None
    tokens: TokenTotals = Factory(TokenTotals)
    last_at: float = 0.0

    turn_open: bool = False
    turn_end: TurnEnd | None = None  # how the last turn ended; None while one is open, or before any
    final_text: str = ""  # the start of the answer or the failure that ended it
    turn_evidence: TurnEvidence = Factory(TurnEvidence)
    edit_times: Mapping[str, float] = frozendict()  # of its latest edited files, by absolute path
    previous_turn: AnsweredTurn | None = None  # the last answered one that a message has followed
    running: tuple[RunningCall, ...] = ()
    open_calls: tuple[OpenCall, ...] = ()  # a sub-agent's replace the call that waits for it
    background: tuple[RunningCall, ...] = ()  # its tasks and sub-agents that outlive their calls
    timers: tuple[Timer, ...] = ()
    turn_ended_at: float = 0.0
    last_result_at: float = 0.0
    asks_permission: bool = False  # it has had a plan approved, or an edit took as long as a dialog
    dialogs: tuple[ReportedDialog, ...] = ()  # the last ones, if the transcript records them
    exited: bool = False  # the harness recorded its exit, and nothing since

    received: tuple[ReceivedMessage, ...] = ()  # the last MAX_RECEIVED_MESSAGES, oldest first
    # By shape, and by tool alone: the longest completed call, then the longest after that one, and so on.
    longest_calls: Mapping[str, tuple[TimeInterval, ...]] = Factory(dict)
    repeats: tuple[RepeatedCall, ...] = ()  # since its last commit
    novel_call_count: int = 0  # the number of non-repeated calls since that commit
    polling_since: float | None = None  # since when it has only polled, with an unchanged result
    answers: tuple[AssistantReply, ...] = ()  # the last turn-ending replies since its last edit
    waits: tuple[Wait, ...] = ()  # waits whose start line its calls printed, with no end line yet
    commits: tuple[CommitRecord, ...] = ()  # the last MAX_COMMITS, oldest first
    worked: tuple[TimeInterval, ...] = ()  # its turns, excluding time spent waiting on the user or on Oko
    working_since: float | None = None  # the start of the open interval
    unreadable: str | None = None  # why the transcript is currently unreadable

    @property
    def last_message_at(self) -> float:
        return self.received[-1].at if self.received else 0.0

    def list_open_calls(self, since_time: float) -> tuple[ToolCall, ...]:
        """A call before `since_time` may have ended with its process."""
        return tuple(open_call.call for open_call in self.open_calls if open_call.started_at >= since_time)

    @property
    def coordinate(self) -> int:
        """Every later message to the session has a higher number."""
        return self.received[-1].number if self.received else 0


def list_unreadable_transcripts(activities: Iterable[Activity]) -> list[ReadError]:
    return [
        ReadError(activity.transcript, activity.unreadable) for activity in activities if activity.unreadable
    ]

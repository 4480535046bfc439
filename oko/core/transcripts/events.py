"""Events decoded from records in addition to entries: turn state, token usage and session metadata."""

from enum import StrEnum

from msgspec import Struct

from oko.core.entries import Entry
from oko.core.limit_windows import LimitWindow
from oko.core.screen_state import DialogKind


class SessionMetadata(Struct, frozen=True, gc=False):
    """Each field that is set replaces the previous value."""

    cwd: str | None = None
    title: str | None = None
    model: str | None = None
    version: str | None = None


class TokenUsage(Struct, frozen=True, gc=False):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is cached for an hour

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def subtract_usage(self, previous_usage: TokenUsage) -> TokenUsage:
        return TokenUsage(
            self.input - previous_usage.input,
            self.output - previous_usage.output,
            self.cache_read - previous_usage.cache_read,
            self.cache_write - previous_usage.cache_write,
            self.cache_write_1h - previous_usage.cache_write_1h,
        )


class RequestUsage(Struct, frozen=True, gc=False):
    """The tokens of one model request, or their increase since its previous record."""

    at: str | None
    model: str | None
    tokens: TokenUsage
    prompt_tokens: int  # of the whole request; they select its price tier
    is_main_conversation: bool  # its prompt is the session's context
    response_id: str | None = None
    variant: str = ""  # see `PriceKey`
    recorded_cost: float = 0.0  # US dollars, as the CLI computed them


class ContextWindowReported(Struct, frozen=True, gc=False):
    tokens: int


class ContextCompacted(Struct, frozen=True, gc=False):
    """The context's size is unknown until the next request."""


class LimitReported(Struct, frozen=True, gc=False):
    window: LimitWindow


class ResponseStarted(Struct, frozen=True, gc=False):
    """The following `RequestUsage` events belong to this response, which another file may also record."""

    id: str
    is_sub_agent: bool


class PromptEntered(Struct, frozen=True, gc=False):
    """The user's input, where the record contains its expansion. The first is the default title."""

    text: str


class ReplayedMessage(Struct, frozen=True, gc=False):
    """A duplicate record of a numbered message. It consumes a number, because stored numbers count it."""

    entry: Entry


class TurnOpened(Struct, frozen=True, gc=False):
    """For a turn that no message opens, such as one that a finished background task starts."""


class TurnEnd(StrEnum):
    ANSWERED = "answered"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


class TurnEnded(Struct, frozen=True, gc=False):
    how: TurnEnd


class CallEnded(Struct, frozen=True, gc=False):
    """For a call that gets no result."""

    id: str


class BackgroundTaskChanged(Struct, frozen=True, gc=False):
    """A task or sub-agent that outlives its call has started or ended."""

    id: str
    running: bool


class TimerSet(Struct, frozen=True, gc=False):
    """The harness starts a turn by `due_at`. `BackgroundTaskChanged(id, False)` cancels the timer."""

    id: str
    due_at: float


class TimerFired(Struct, frozen=True, gc=False):
    """The prompt of the timer `id` follows."""

    id: str


class LateCommit(Struct, frozen=True, gc=False):
    """A command that commits has ended, after its call's result was written."""

    at: str | None
    ids: tuple[str, ...]  # empty under `--quiet`


class CommandEnded(Struct, frozen=True, gc=False):
    """For a harness that records a command's exit apart from its call's result, before or after that."""

    command: str
    has_failed: bool


class DialogOpened(Struct, frozen=True, gc=False):
    """For a harness whose transcript records its dialogs."""

    id: str
    at: str | None
    kind: DialogKind
    text: str


class DialogClosed(Struct, frozen=True, gc=False):
    id: str | None  # None for all that are open
    at: str | None


class RunModeReported(Struct, frozen=True, gc=False):
    """Whether a program supplied the last message, for a harness that records this only afterwards."""

    is_headless: bool


class SessionExited(Struct, frozen=True, gc=False):
    pass


class UnknownRecord(Struct, frozen=True, gc=False):
    """A record of an unrecognised type."""

    type: str


class MalformedRecord(Struct, frozen=True, gc=False):
    """A line, or part of a line, that is not a valid record."""

    cause: str


TranscriptEvent = (
    Entry
    | SessionMetadata
    | RequestUsage
    | ContextWindowReported
    | ContextCompacted
    | LimitReported
    | ResponseStarted
    | PromptEntered
    | ReplayedMessage
    | TurnOpened
    | TurnEnded
    | CallEnded
    | BackgroundTaskChanged
    | TimerSet
    | TimerFired
    | LateCommit
    | CommandEnded
    | DialogOpened
    | DialogClosed
    | RunModeReported
    | SessionExited
    | UnknownRecord
    | MalformedRecord
)

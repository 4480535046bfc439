"""The interface of a channel: a CLI's structured connection beside its terminal interface.

A protocol does no I/O. It converts the CLI's messages to a state, and commands to messages.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, ClassVar

from attrs import frozen

from oko.core.answers import QuestionAnswer
from oko.core.limit_windows import UsageReading
from oko.core.screen_state import Decision, Dialog

SOCKET_NAME = "channel"  # in the terminal's private directory
MAX_SOCKET_PATH_BYTES = 100  # macOS takes 103 and Linux 107

type Message = dict[str, Any]


@frozen
class Binding:
    session: str
    transcript: str | None = None  # its current or future path, if the CLI reports it
    continues: str | None = None  # the id that this conversation had before the CLI moved it


@frozen
class Send:
    """With `steer`, the text enters the running turn at its next step."""

    id: str
    session: str
    text: str
    steer: bool


@frozen
class Redirect:
    """A steering send that a turn has accepted, and that has not yet entered the conversation."""

    send: Send
    turn_id: str


@frozen
class Answer:
    id: str
    request_id: str
    decision: Decision
    reason: str | None = None  # of a denial; only for a dialog with `accepts_reason`
    answers: tuple[QuestionAnswer, ...] = ()  # only for a dialog with `accepts_answers`


@frozen
class Interrupt:
    id: str


type Command = Send | Answer | Interrupt


@frozen(kw_only=True)
class ChannelState:
    binding: Binding | None = None
    busy: bool = False
    # The oldest open dialog. With no `request_id`, the CLI reports only that it awaits user input.
    dialog: Dialog | None = None
    pending: frozenset[str] = frozenset()  # ids of the sends that have not yet entered the conversation
    is_interruptible: bool = True  # False while it is busy outside a turn, which only a key ends
    interrupt_count: int = 0  # changes when a turn ends by an interrupt
    plan: str | None = None  # of the last turn, where only the screen shows the request to approve it
    usage_reading: UsageReading | None = None


class ChannelTransport(Enum):
    LONG_POLL = auto()  # Oko listens on the socket, and the CLI makes HTTP requests
    WEBSOCKET = auto()  # the CLI listens on the socket


class ChannelProtocol(ABC):
    """The state of one connection. Its owner empties `outgoing_messages` and `results` after each call."""

    transport: ClassVar[ChannelTransport]

    def __init__(self) -> None:
        self.state: ChannelState | None = None  # None until the CLI has reported
        self.output_count = 0  # changes when a running call has printed
        self.outgoing_messages: list[Message] = []
        # By command id: None if the CLI accepted it, or the rejection reason. A send can be rejected later.
        self.results: dict[str, str | None] = {}

    def select_session(self, session: str) -> None:  # noqa: B027 (a CLI with one session at a time ignores it)
        """Sets the session that the terminal displays."""

    def list_redirects(self) -> list[Redirect]:
        """Redirects that the CLI would drop at an interrupt. The owner stores them for a reconnect."""
        return []

    def restore_redirects(self, redirects: Sequence[Redirect]) -> None:  # noqa: B027 (as above)
        """Restores the last result of `list_redirects`. Call it after `select_session`."""

    @abstractmethod
    def receive_message(self, message: Message) -> None:
        """Raises ValueError, LookupError or TypeError if `message` is not in the protocol."""

    @abstractmethod
    def execute_command(self, command: Command) -> None: ...

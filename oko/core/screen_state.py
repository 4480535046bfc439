"""An agent's screen state, derived from its channel or its terminal output."""

from collections.abc import Callable
from enum import StrEnum

from attrs import field, frozen

lazy from oko.core.diffs import FileReader


@frozen
class StartupScreen:
    """The CLI does not accept input yet."""


@frozen
class Composer:
    """The CLI accepts messages."""

    draft: str = ""  # the composer's text up to the cursor
    busy: bool = False
    trailing_text: str = ""  # after the cursor: a placeholder, a prediction, or more of a draft
    is_visible: bool = True  # False if the screen is not recognised, so that only the channel can be used


class DialogKind(StrEnum):
    PERMISSION = "permission"
    QUESTION = "question"
    PLAN = "plan"
    STARTUP = "start-up"
    MENU = "menu"
    UNKNOWN = "unknown"  # any unrecognised screen; never treated as a composer

    @property
    def blocks_turn(self) -> bool:
        return self in (DialogKind.PERMISSION, DialogKind.QUESTION, DialogKind.PLAN)


class Decision(StrEnum):
    ALLOW = "allow"
    DENY = "deny"


@frozen
class Question:
    text: str
    options: tuple[str, ...] = ()
    multiple: bool = False  # whether several options may be chosen
    accepts_text: bool = True  # instead of an option


@frozen
class Dialog:
    kind: DialogKind
    text: str  # the request, without borders, spinners or timers
    allow: tuple[bytes, ...] = ()  # keys that select "this once" from the current selection; empty if unknown
    deny: tuple[bytes, ...] = ()
    request_id: str | None = None  # the channel's id, unique to this request
    channel_decisions: frozenset[Decision] = frozenset()  # applicable through the channel, by that id
    occurrence: str = ""  # without `channel_decisions`, distinguishes dialogs with the same text
    questions: tuple[Question, ...] = ()
    accepts_answers: bool = False  # to `questions`: by the channel, or else by `Driver.encode_answers`
    accepts_reason: bool = False  # the channel passes a denial's text to the model
    follows_turn: bool = False  # it has opened after its turn's end, whatever its kind
    is_complete: bool = False  # `text` is the whole request, and not the part that a screen or a hook shows
    has_live_text: bool = False  # `text` follows the screen, so only `request_id` identifies it
    # Returns `text` with each edit compared with its file. None if the request has no edit.
    describe_edits: Callable[[FileReader | None], str] | None = field(default=None, eq=False, repr=False)

    @property
    def blocks_turn(self) -> bool:
        return self.kind.blocks_turn and not self.follows_turn

    @property
    def is_answerable(self) -> bool:
        """Whether Oko can give an answer other than a denial."""
        return self.accepts_answers or self.accepts_decision(Decision.ALLOW)

    def get_keys(self, decision: Decision) -> tuple[bytes, ...]:
        return self.allow if decision is Decision.ALLOW else self.deny

    def accepts_decision(self, decision: Decision) -> bool:
        return decision in self.channel_decisions or bool(self.get_keys(decision))

    def has_same_request(self, other: object) -> bool:
        """Ignores what changes while one dialog stays open, such as the selection."""
        return isinstance(other, Dialog) and self.identity == other.identity

    @property
    def identity(self) -> tuple[str | None, str]:
        """A channel that cannot answer may assign one id to several overlapping dialogs."""
        return self.request_id, "" if self.channel_decisions or self.has_live_text else self.text


ScreenState = StartupScreen | Composer | Dialog

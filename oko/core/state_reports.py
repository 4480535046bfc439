"""The state that an agent CLI publishes about itself. It needs no broker terminal."""

from enum import Enum, auto
from typing import Annotated, Literal

from attrs import frozen
from msgspec import Meta, Struct

from oko.core.intervals import TimeInterval
from oko.core.screen_state import Dialog, DialogKind

MAX_REPORTED_DIALOGS = 64
MAX_DIALOG_TEXT_LENGTH = 300  # where a report keeps the text of a closed dialog; the transcript has the rest
MAX_OPEN_DIALOG_TEXT_LENGTH = 100_000

Pid = Annotated[int, Meta(gt=0, lt=2**31)]
Timestamp = Annotated[float, Meta(ge=0, le=2**37)]


class DialogOrigin(Struct, frozen=True, kw_only=True, rename="camel"):
    """Where to detect the end of a dialog whose CLI reports only its opening."""

    harness: str = "codex"
    thread: str
    tool: str
    transcript: str
    transcript_offset: Annotated[int, Meta(ge=0, lt=2**62)]
    is_answer_hidden: bool = False  # nothing shows an approval until the call ends


class ReportedDialog(Struct, frozen=True, kw_only=True, rename="camel"):
    id: str
    kind: DialogKind
    text: str
    opened_at: Timestamp
    closed_at: Timestamp | None = None
    origin: DialogOrigin | None = None


class StateReport(Struct, frozen=True, kw_only=True, rename="camel"):
    """One process's report on one session. Oko's hooks write it as JSON."""

    version: Literal[1] = 1
    session: str
    pid: Pid
    updated_at: Timestamp
    dialogs: tuple[ReportedDialog, ...] = ()
    # `dialogs` is complete from this time on. None if the CLI publishes only its current dialog.
    history_since: Timestamp | None = None
    status_changed_at: Timestamp = 0.0  # no dialog opened or closed later, apart from those in `dialogs`
    output_at: Timestamp = 0.0
    pid_domain: str | None = None  # the machine and the pid namespace, if the CLI reports them


class DialogBasis(Enum):
    """What shows that a dialog is open."""

    REPORT = auto()
    OPENING_REPORT = auto()  # it may have been approved since
    UNSTARTED_CALL = auto()


@frozen(kw_only=True)
class ReportedStatus:
    """A session's reports, checked against its processes and its transcript."""

    dialog: Dialog | None = None
    dialog_basis: DialogBasis = DialogBasis.REPORT
    dialog_changed_at: float = 0.0  # when a dialog last opened or closed
    closed_dialogs: tuple[TimeInterval, ...] = ()
    observed_since: float = 0.0  # no dialog has been missed since this time
    call_output_at: float = 0.0  # when the output of a running call last grew
    ended_at: float | None = None  # if its process has exited, the last time it was known to be alive
    exit_detected_at: float | None = None  # the first time it was known to have exited

    @property
    def is_running(self) -> bool:
        return self.ended_at is None

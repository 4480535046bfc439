"""A broker terminal's launch record and current status."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from itertools import count
lazy import secrets

from attrs import Factory, evolve, frozen

from oko.core.callers import OPERATOR
from oko.core.errors import Refusal, UsageError
from oko.core.limit_windows import UsageReading
from oko.core.limits import MAX_NAME_CHARACTERS, MAX_TERMINAL_DIMENSION
from oko.core.program_summary import COMMAND_HARNESS, DEFAULT_IDLE_AFTER_SECONDS, ProgramSummary
from oko.core.roles import RoleName
from oko.core.screen_state import Dialog


class AgentState(StrEnum):
    WORKING = "working"
    IDLE = "idle"
    DIALOG = "dialog"
    ENDED = "ended"


class ExitReason(StrEnum):
    EXITED = "exited"  # without a request
    ENDED = "ended"  # on request
    # `sessions resume --all` resumes these.
    SHUT_DOWN = "shut down"  # by `oko down --all`
    LOST = "lost"  # as in a machine shutdown

    @classmethod
    def from_exit_status(cls, exit_status: int | None) -> ExitReason:
        """Classifies an exit that was not requested through Oko."""
        return cls.LOST if exit_status is None or exit_status in _SHUTDOWN_STATUSES else cls.EXITED


# A shutdown ends an agent by HUP, KILL or TERM, or by a handler that exits with 128 plus that number.
_SHUTDOWN_STATUSES = {
    status for signal_number in (1, 9, 15) for status in (-signal_number, 128 + signal_number)
}


@frozen
class LaunchDeclaration:
    """A declared harness or an undeclared command, as at the launch. `config.toml` may have changed since."""

    name: str
    command: tuple[str, ...]
    variables: tuple[str, ...]  # the names in its `env`, except those that `root_env` stores
    idle_after_seconds: float


@frozen(kw_only=True)
class LaunchRecord:
    """The stored launch data. Includes only the environment variables that relocate the harness's root."""

    id: str
    name: str
    harness: str  # a built-in one, or `COMMAND_HARNESS`
    declaration: LaunchDeclaration | None = None
    cwd: str
    worktree: str | None = None
    workspace: str | None = None  # the id of that worktree's record
    program: tuple[str, ...] = ()
    model: str | None = None
    args: tuple[str, ...] = ()  # without a prompt, which a resume must not send again
    root_env: Mapping[str, str] = Factory(dict)
    started_by: str = OPERATOR
    started_by_terminal: str | None = None
    started_at: float
    pid: int = 0
    replaces: str | None = None  # the terminal that a restart ended, whose held messages this one takes over
    has_channel: bool = False  # it was launched with one; the CLI may still not load it
    background: str | None = None  # `#rrggbb`, which the emulator reports to the CLI

    session: str | None = None
    was_bound: bool = False  # the agent itself has reported that session id
    transcript: str | None = None  # the path that the agent reported
    transcript_seen: str | None = None  # the path at which it was found
    left: Mapping[str, float] = Factory(dict)  # when it left each earlier session, as by `/clear`
    predecessors: tuple[str, ...] = ()  # earlier sessions whose role and work the current one inherited
    continues: tuple[str, ...] = ()  # earlier ids of this same conversation
    job: str | None = None  # the CLI's background job to which the session has moved
    job_pid: int | None = None  # the process that runs that job
    # Pending transfer to the session: the role requested at launch, and the state of those in `heir_to`.
    role: RoleName | None = None
    supervisor: str | None = None
    heir_to: tuple[str, ...] = ()

    ending: ExitReason | None = None
    is_restarted: bool = False  # it was `ENDED` by a restart, so its held messages stay held
    ended_at: float | None = None
    exit_status: int | None = None  # negative for a signal
    interrupted_at: float | None = None  # when this process, or the one that it resumes, died during a turn

    @property
    def key(self) -> str:
        return self.session or self.id

    @property
    def register_key(self) -> str | None:
        """Holds its role, work and messages: its session, or a plain program's terminal id."""
        return self.id if self.is_plain_program else self.session

    @property
    def is_plain_program(self) -> bool:
        return self.harness == COMMAND_HARNESS

    @property
    def harness_name(self) -> str:
        """As `--harness` takes it."""
        return self.declaration.name if self.declaration else self.harness

    @property
    def idle_after_seconds(self) -> float:
        return self.declaration.idle_after_seconds if self.declaration else DEFAULT_IDLE_AFTER_SECONDS

    @property
    def has_pending_transfer(self) -> bool:
        return bool(self.role or self.heir_to)

    def runs_session(self, session: str | None, *, include_successor: bool) -> bool:
        """A `session` of None means the first session that the agent opened."""
        session = session or next(iter(self.left), self.register_key)
        return session in (self.register_key, *self.continues) or (
            include_successor and session in self.predecessors
        )

    def clear_pending_transfer(self) -> LaunchRecord:
        return evolve(self, role=None, supervisor=None, heir_to=())


@frozen
class TerminalStatus:
    launch: LaunchRecord
    state: AgentState | None  # None when no service is running to read the screen
    dialog: Dialog | None = None
    dialog_changed_at: float = 0.0  # when a dialog last opened or closed
    held: int = 0  # the number of messages being typed or queued
    is_blocked_by_draft: bool = False  # the agent is idle, and a draft blocks those messages
    released_after: tuple[str, int] | None = (
        None  # the session and coordinate at the last held message's release
    )
    has_prompted: bool = False  # the agent has displayed its composer and reported its session id
    viewers: int = 0
    has_draft: bool = False
    is_draft_from_oko: bool = False  # Oko typed it, so a session may discard it
    is_channel_connected: bool = False
    call_output_at: float = 0.0  # when its channel last reported output of a running call, to a few seconds
    usage_reading: UsageReading | None = None  # the last that its channel reported
    program: ProgramSummary | None = None  # of a plain program

    @property
    def is_running(self) -> bool:
        return self.state is not AgentState.ENDED


def generate_terminal_id() -> str:
    return f"t{secrets.token_hex(4)}"


def validate_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name) > MAX_NAME_CHARACTERS:
        raise UsageError(
            f"a name is at most {MAX_NAME_CHARACTERS} letters, digits, '_', '.' and '-', "
            f"and starts with a letter or digit; got {name!r:.80}"
        )
    if name.casefold() in {OPERATOR, "oko"}:
        raise UsageError(f"{name} is reserved as a sender name in Oko's records; choose another name")


def validate_background(background_colour: str) -> None:
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", background_colour):
        raise UsageError(f"background must be a colour of the form #rrggbb; got {background_colour!r:.80}")


def require_unique_name(name: str, running_terminals: Iterable[TerminalStatus]) -> None:
    if any(status.launch.name.casefold() == name.casefold() for status in running_terminals):
        raise Refusal(
            f"a running terminal is already named {name}; "
            f"choose another name, or end that one with `oko sessions end {name}`"
        )


def select_current_terminal(statuses: Sequence[TerminalStatus]) -> TerminalStatus | None:
    """Returns the last of `statuses` that is running, or else the last."""
    return max(reversed(statuses), key=lambda status: status.is_running, default=None)


def generate_unique_name(harness: str, used_names: Collection[str]) -> str:
    return next(name for number in count(1) if (name := f"{harness}-{number}") not in used_names)


def describe_exit(launch_record: LaunchRecord) -> str:
    if launch_record.is_restarted:
        return "it was ended by `oko restart`"
    if launch_record.ending is ExitReason.ENDED:
        return "it was ended with `oko sessions end`"
    if launch_record.ending is ExitReason.SHUT_DOWN:
        return "it was ended with `oko down --all`"
    if launch_record.exit_status is None:
        return "its process no longer exists"
    if launch_record.exit_status < 0:
        return f"its process was killed by signal {-launch_record.exit_status}"
    return f"its process exited with status {launch_record.exit_status}"


def compute_dialog_checksum(dialog: Dialog) -> str:
    """Short enough for a printed command, which it prevents from answering a later dialog."""
    return hashlib.blake2b(ascii((dialog.identity, dialog.occurrence)).encode(), digest_size=6).hexdigest()


def clamp_terminal_size(size: tuple[int, ...]) -> tuple[int, int]:
    """Clamps columns and rows to the supported range."""
    columns, rows = (min(max(length, 2), MAX_TERMINAL_DIMENSION) for length in size)
    return columns, rows

"""The interface to a harness's running CLI: launch, screen classification and keyboard input."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import ClassVar, Protocol

from attrs import Factory, frozen

from oko.core.answers import QuestionAnswer
from oko.core.program_status import ProgramStatus
from oko.core.screen_state import Composer, Dialog, ScreenState
from oko.harness.arguments import ArgumentSyntax
from oko.harness.channel import Binding as Binding
from oko.harness.channel import ChannelProtocol

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"


class ScreenView(Protocol):
    @property
    def lines(self) -> Sequence[str]:
        """The visible rows, without trailing blanks."""

    @property
    def title(self) -> str: ...

    @property
    def status(self) -> ProgramStatus | None: ...

    @property
    def cursor(self) -> tuple[int, int]:
        """Column and row."""

    @property
    def size(self) -> tuple[int, int]:
        """Columns and rows."""

    @property
    def is_cursor_visible(self) -> bool: ...

    @property
    def has_bracketed_paste(self) -> bool: ...

    def read_row_from(self, column: int, row: int) -> str: ...

    def is_inverse(self, column: int, row: int) -> bool: ...

    def is_blank(self, column: int, row: int) -> bool: ...


class AgentProcess(Protocol):
    """The process information that binds a running CLI to its session."""

    @property
    def pid(self) -> int: ...

    @property
    def tty(self) -> str: ...

    @property
    def leader_pid(self) -> int | None:
        """The leader of its terminal's session."""

    @property
    def terminal_directory(self) -> str:
        """The terminal's private directory, which contains `LaunchPlan.files`."""

    @property
    def env(self) -> Mapping[str, str]:
        """HOME, and the variables that override the harness's root directory."""

    @property
    def title(self) -> str:
        """The terminal title that the process last set, if known."""

    def read_text(self, path: str, limit: int = -1) -> str | None:
        """A file's text, up to `limit` characters; None if it is missing or predates the process."""

    def read_tail(self, path: str, byte_count: int) -> bytes:
        """The end of a file, also after the process has exited; empty if it cannot be read."""

    def is_running(self, pid: int) -> bool:
        """Whether any process with `pid` is running."""

    def list_directory(self, path: str) -> Sequence[str]:
        """The entry names in `path`; empty if it cannot be read."""

    def list_process_tree(self) -> Sequence[int]:
        """The process's pid, then those of its descendants, nearest first."""

    def read_start_context(self) -> tuple[str, float] | None:
        """Its working directory and its start time; None if it has exited."""

    def has_peer_in(self, cwd: str, is_program: Callable[[Sequence[str]], bool]) -> bool:
        """Whether a process that is neither its parent nor in its tree runs such a program in `cwd`."""

    def list_open_files(self) -> Sequence[str]:
        """The paths that the process and its descendants have open."""


@frozen(kw_only=True)
class ToolServer:
    """An MCP server on stdio, with one tool that needs no approval."""

    name: str
    tool: str
    command: Sequence[str]
    env: Mapping[str, str]


@frozen(kw_only=True)
class LaunchRequest:
    cwd: str
    terminal_directory: str
    env: Mapping[str, str]
    program: Sequence[str] = ()  # its path, and the arguments that the configuration puts first
    socket: str | None = None  # the path for the channel's socket; None to launch without a channel
    model: str | None = None
    args: Sequence[str] = ()  # the user's own, passed through
    resume: Binding | None = None
    tool_server: ToolServer | None = None  # only if the driver has `accepts_tool_server`
    source_directory: str | None = None  # if `cwd` is in Oko's worktree, its counterpart in the main checkout


@frozen
class LaunchPlan:
    args: Sequence[str]  # after the program
    env: Mapping[str, str] = Factory(dict)  # added to the caller's
    files: Mapping[str, str] = Factory(dict)  # written first, by their path in the terminal's directory
    launcher: Sequence[str] = ()  # before the program: a command that ends by executing it
    has_channel: bool = False


@frozen
class BackgroundJob:
    """A session that has moved from the terminal's process to a worker of the CLI's daemon."""

    id: str
    binding: Binding | None = None  # None while no worker runs it
    pid: int | None = None  # of the worker
    is_displayed: bool = False  # by the terminal that it came from


class SessionUsage(StrEnum):
    """How an external process uses a session."""

    RUNS = "runs"
    MAY_RUN = "may run"
    SERVES = "serves"  # along with other sessions, which would end with the process


class Driver(ABC):
    command: ClassVar[Sequence[str]]  # that of its `ProcessTraits`
    install_hint: ClassVar[str]
    tested_version: ClassVar[str | None] = None
    channel: ClassVar[type[ChannelProtocol] | None] = None
    argument_syntax: ClassVar[ArgumentSyntax] = ArgumentSyntax()
    # True if the transcript is created only at the end of the first response.
    defers_transcript_writes: ClassVar[bool] = False
    # True if the CLI is passed a resumed session's transcript path, which may be outside its root.
    resumes_by_path: ClassVar[bool] = False
    # For a CLI whose sandbox or permission prompts would stop `oko done` as a shell command.
    accepts_tool_server: ClassVar[bool] = False
    # True if it prints nothing for most of its start, so that a silent start-up screen is no dialog.
    starts_silently: ClassVar[bool] = False
    interrupt_key: ClassVar[bytes] = b"\x1b"
    # Whether a turn that is still displayed gets the key once more. At an idle composer it must do nothing.
    repeats_interrupt_key: ClassVar[bool] = True
    denial_continues_turn: ClassVar[bool] = False  # of a permission
    # How long a new dialog may discard keys as input for the previous screen.
    dialog_input_delay_seconds: ClassVar[float] = 0.0
    # How long after a paste is displayed the CLI may ignore Return, or insert it as a line break.
    submit_delay_seconds: ClassVar[float] = 0.0
    # Without a channel: a key that submits into a running turn, and that every dialog ignores.
    steer_key: ClassVar[bytes | None] = None
    # Matches typed text that makes the CLI attach a file or a skill, or change its mode.
    mention_pattern: ClassVar[re.Pattern[str] | None] = None

    @abstractmethod
    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        """Raises Refusal for arguments under which the session could not be bound."""

    @abstractmethod
    def find_binding(self, process: AgentProcess) -> Binding | None:
        """The current session of `process`, unless its channel reports one. Called before every send."""

    @abstractmethod
    def classify_screen(self, screen: ScreenView) -> ScreenState: ...

    @abstractmethod
    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        """Whether the composer contains the complete paste of `text`, so that Return submits it."""

    def split_prompt(self, args: Sequence[str]) -> tuple[list[str], list[str]]:
        return self.argument_syntax.split_prompt(args)

    def is_command_displayed(self, composer: Composer, command: str) -> bool:
        return composer.draft.startswith(f"{command} ") or self.is_text_displayed(composer, command)

    def is_command_text(self, text: str) -> bool:
        """Whether the CLI would execute or alter typed `text` instead of passing it to the model."""
        return text.lstrip().startswith(("/", "!", "$")) or text.strip().lower() in {"exit", "quit"}

    def is_channel_command_text(self, text: str) -> bool:
        return False

    def get_insert_key(self, screen: ScreenView) -> bytes:
        """The key that must precede a paste, if the composer is in a mode that ignores one."""
        return b""

    def get_delete_key(self, screen: ScreenView) -> bytes:
        """The key that deletes the character under the cursor."""
        return b"\x1b[3~"

    def encode_interrupt(self, screen: ScreenView) -> bytes:
        return self.interrupt_key

    def encode_answers(self, dialog: Dialog, answers: Sequence[QuestionAnswer]) -> Sequence[bytes]:
        """The keys that answer a dialog for which `classify_screen` has set `accepts_answers`."""
        raise NotImplementedError

    def encode_paste(self, text: str) -> bytes:
        return PASTE_START + self.pad_text(text).encode() + PASTE_END

    def pad_text(self, text: str) -> str:
        # The space prevents Return from completing a final `@file` or continuing a final backslash.
        return text.rstrip() + " "

    def find_altered_character(self, text: str) -> int:
        """Returns the index of a character that the CLI may drop or replace if `text` is typed, or -1."""
        return -1

    def normalize_for_transcript(self, text: str) -> str:
        """Typed `text` as the transcript will record it, after the CLI's known changes to whitespace."""
        return text

    def find_job(self, process: AgentProcess, previous_job: BackgroundJob | None) -> BackgroundJob | None:
        """None while `process` runs its session itself. `previous_job` is the last result."""
        return None

    def find_job_after_exit(
        self, process: AgentProcess, transcript: str, since_time: float
    ) -> BackgroundJob | None:
        """The job to which `process` transferred its session at exit, if it did so after `since_time`."""
        return None

    def build_stop_args(self, job_id: str) -> Sequence[str]:
        """The arguments with which the CLI stops a job that one of the two methods above returned."""
        raise NotImplementedError

    def find_resumed_session(self, args: Sequence[str]) -> str | None:
        """The id or path of the session that `args` resume, or "" if the CLI selects it."""
        return self.argument_syntax.find_resumed_session(args)

    def detect_session_usage(
        self, process: AgentProcess, session: str, *, matches_cwd_or_argv: bool
    ) -> SessionUsage | None:
        """How `process`, an instance of this CLI started outside Oko, uses `session`.

        `nearby` is true if it runs in the session's directory, or its arguments include the session.
        """
        if binding := self.find_binding(process):
            return SessionUsage.RUNS if binding.session == session else None
        return SessionUsage.MAY_RUN if matches_cwd_or_argv else None

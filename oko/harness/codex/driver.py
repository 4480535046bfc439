"""Codex's terminal interface."""

import os
import re
from collections.abc import Sequence

from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness import pastes, screens
from oko.harness.codex.channel import CodexProtocol
from oko.harness.codex.launch import ARGUMENT_SYNTAX, build_launch_plan
from oko.harness.codex.mentions import TYPED_MENTION
from oko.harness.codex.traits import CodexTraits
from oko.harness.driver import (
    AgentProcess,
    Binding,
    Driver,
    LaunchPlan,
    LaunchRequest,
    ScreenView,
    SessionUsage,
)

_PROMPT_MARKER = "›"
_INDENT_COLUMNS = 2
_SPINNER_PATTERN = re.compile("[\u2800-\u28ff]")
_ACTION_REQUIRED_TITLE = re.compile(r"\[ . \] Action Required")
_QUESTION_HEADING = re.compile(r"  Question \d+/\d+")
_APPROVAL_HEADING = re.compile(r"  (Would you like|Do you want) to ")
_ALLOW_ONCE_LABEL = re.compile(r"Yes, (proceed|just this once)( \(.\))?")
_TRUST_LABEL = re.compile(r"\d\. Trust and continue")
_QUIT_KEY = b"\x03"  # Esc would open the list of sessions
_PLAN_HEADING = "  Implement this plan?"
_SELECTED_CHOICE = re.compile(r" *› \d+\. ")
_VIM_NORMAL_MODE = re.compile(r"   NORMAL(?: ·|$)")
_ID_IN_TITLE = re.compile(r"([0-9a-f-]{24,36})(\.\.\.)?$")


class CodexDriver(Driver):
    command = CodexTraits.command
    install_hint = "npm install -g @openai/codex"
    tested_version = "0.182.0"
    channel = CodexProtocol
    accepts_tool_server = True
    argument_syntax = ARGUMENT_SYNTAX
    mention_pattern = TYPED_MENTION

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        return build_launch_plan(request)

    def find_binding(self, process: AgentProcess) -> Binding | None:
        files = process.list_open_files()
        title_id = _ID_IN_TITLE.search(process.title)
        # Ids are ordered by time, so without a title the newest is the most likely match.
        sessions = sorted(_list_locked_sessions(files), reverse=True)
        for session in sessions:
            if title_id and not session.startswith(title_id[1]):
                continue
            transcript = next((path for path in files if path.endswith(f"-{session}.jsonl")), None)
            if len(sessions) == 1 or not (transcript and _is_sub_agent(process, transcript)):
                return Binding(session, transcript)
        return None

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        composer = _read_composer(screen)
        if screen.title:
            return composer or _read_dialog(screen)
        # The composer is drawn before a session exists, and a start-up dialog may still replace it.
        if screen.has_bracketed_paste and not composer and _has_selected_choice(screen):
            return screens.read_startup_dialog(screen.lines, _TRUST_LABEL, _QUIT_KEY)
        if screen.has_bracketed_paste and not composer and any("esc " in line for line in screen.lines):
            return Dialog(DialogKind.UNKNOWN, screens.extract_dialog_text(screen.lines))
        return StartupScreen()

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        if (length := len(self.pad_text(text))) > pastes.MAX_INLINE_PASTE_LENGTH:
            return pastes.is_text_displayed(composer, f"[Pasted Content {length} chars]")
        return pastes.is_text_displayed(composer, text)

    def is_command_text(self, text: str) -> bool:
        return text.lstrip().startswith(("/", "!")) or pastes.has_image_suffix(text)

    def get_delete_key(self, screen: ScreenView) -> bytes:
        footer = screen.lines[screen.cursor[1] + 1 :]
        return b"x" if any(map(_VIM_NORMAL_MODE.search, footer)) else super().get_delete_key(screen)

    def pad_text(self, text: str) -> str:
        return pastes.pad_if_width_ambiguous(super().pad_text(text))

    def detect_session_usage(
        self, process: AgentProcess, session: str, *, matches_cwd_or_argv: bool
    ) -> SessionUsage | None:
        return SessionUsage.RUNS if session in _list_locked_sessions(process.list_open_files()) else None


def _list_locked_sessions(files: Sequence[str]) -> set[str]:
    lock_paths = (path for path in files if "/thread-writer-locks/" in path and path.endswith(".lock"))
    return {name for path in lock_paths if (name := os.path.basename(path).removesuffix(".lock"))[0] != "."}


def _is_sub_agent(process: AgentProcess, transcript: str) -> bool:
    header = (process.read_text(transcript, 4096) or "").partition("\n")[0]
    return '"thread_source":"subagent"' in header or '"source":{"subagent"' in header


def _read_composer(screen: ScreenView) -> Composer | None:
    lines, (column, row) = screen.lines, screen.cursor
    if not (
        screen.has_bracketed_paste and screen.is_cursor_visible and column >= _INDENT_COLUMNS
    ) or _ACTION_REQUIRED_TITLE.match(screen.title):
        return None
    first_row = screens.find_row_above(lines, row, lambda line: line[:_INDENT_COLUMNS].strip())
    if first_row is None or not lines[first_row].startswith(_PROMPT_MARKER):
        return None
    # The composer is shaded, and a blank row separates it from the footer. If the terminal reported its
    # colours late, it has a rule above and below instead.
    if screens.is_horizontal_rule(lines[first_row - 1]):
        lines = ["" if screens.is_horizontal_rule(line) else line for line in lines]
    footer = screens.find_row_above(
        lines, screens.find_row_above(lines, len(lines) - 1, bool) or 0, lambda line: not line
    )
    if row == len(lines) - 1 or (lines[row + 1] and (footer or 0) < row):
        return None  # the cursor is in the footer's search field
    last_row = max(row, (footer or 0) - 1)
    return screens.read_composer(
        screen, first_row, last_row, _INDENT_COLUMNS, column, bool(_SPINNER_PATTERN.match(screen.title))
    )


def _has_selected_choice(screen: ScreenView) -> bool:
    return not screen.is_cursor_visible and any(map(_SELECTED_CHOICE.match, screen.lines))


def _read_dialog(screen: ScreenView) -> Dialog:
    lines = screen.lines
    choices = screens.parse_numbered_choices(lines)
    if not _ACTION_REQUIRED_TITLE.match(screen.title):
        kind = DialogKind.MENU if _has_selected_choice(screen) else DialogKind.UNKNOWN
        text = screens.extract_dialog_text(lines)
        # The other approval would also clear the context.
        allow_keys = tuple(
            key for label, key in choices.items() if label.startswith("Yes, implement this plan")
        )
        deny_keys = tuple(key for label, key in choices.items() if label.startswith("No, stay in Plan mode"))
        if kind is DialogKind.MENU and _PLAN_HEADING in lines and allow_keys:
            return Dialog(DialogKind.PLAN, text, allow_keys, deny_keys, follows_turn=True)
        return Dialog(kind, text)
    top_row = screens.find_row_above(
        lines, len(lines) - 1, lambda line: _QUESTION_HEADING.match(line) or _APPROVAL_HEADING.match(line)
    )
    text = screens.extract_dialog_text(lines[top_row:])
    if top_row is None:
        return Dialog(DialogKind.UNKNOWN, text)
    if _QUESTION_HEADING.match(lines[top_row]):
        return Dialog(DialogKind.QUESTION, text, deny=(screens.ESCAPE_KEY,))
    allow_once_keys = tuple(key for label, key in choices.items() if _ALLOW_ONCE_LABEL.fullmatch(label))
    return Dialog(DialogKind.PERMISSION, text, allow=allow_once_keys[:1], deny=(screens.ESCAPE_KEY,))

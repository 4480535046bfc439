"""Gemini CLI's terminal interface."""

import re
from collections.abc import Sequence

from attrs import evolve

from oko.core.answers import QuestionAnswer
from oko.core.fingerprints import escape_at_signs
from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness import pastes, screens
from oko.harness.driver import Driver, ScreenView
from oko.harness.gemini import dialogs, launch, records, sessions
from oko.harness.gemini.traits import GeminiTraits

_INDENT_COLUMNS = 3
_MESSAGE_MARKERS = (" >", " *")  # the second in YOLO mode
_OTHER_INPUT_MARKERS = (" !", " (")  # shell mode, and the history search
_PLACEHOLDER = re.compile(r"Type\s+your\s+message\s+or\s+@path/to/file|Press\s+'\w+'\s+for\s+[A-Z]+\s+mode\.")
# A title starts with one of these, unless the settings turn that off. A silent command gets the last too.
_IDLE_ICON, _BUSY_ICONS, _ACTION_ICON = "◇", ("✦", "⏲"), "✋"
_SPINNER_ROW = re.compile(r" *[\u2800-\u28ff] .*(?:\(esc to cancel|Compressing chat history|Executing Hook)")
_STATUS_ROW_COUNT = 10  # above the composer
_TRANSITION_TEXT = re.compile(
    r"Resuming session|Initializing|Compressing chat history|is restarting to apply"
)
_MAX_INLINE_LINE_COUNT, _MAX_INLINE_LENGTH = 5, 500
_DROPPED_CHARACTER = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
# A paste that consists of the paths of files becomes mentions of them.
_PATH_START = re.compile(r"""["'\\]*(?:[/~.]|[A-Za-z]:\S)""")
# A resume omits the messages that start with `/` or `?`.
_RESERVED_PREFIXES = ("/", "!", "?", "@", *records.CONTEXT_PREFIXES, *records.PROMPT_PREFIXES)


class GeminiDriver(Driver):
    command = GeminiTraits.command
    install_hint = "npm install -g @google/gemini-cli"
    tested_version = "0.72.0"
    argument_syntax = launch.ARGUMENT_SYNTAX
    submit_delay_seconds = 0.15  # for 40 ms Return is a line break, and its key handler lags the screen

    build_launch_plan = staticmethod(launch.build_launch_plan)
    find_binding = staticmethod(sessions.find_binding)
    # `@word` attaches any file whose name contains the word. Its own escape, `\@`, is recorded as typed.
    normalize_for_transcript = staticmethod(escape_at_signs)

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        if not (screen.has_bracketed_paste and any(screen.lines)):
            return StartupScreen()
        return _read_composer(screen) or _read_dialog(screen)

    def encode_answers(self, dialog: Dialog, answers: Sequence[QuestionAnswer]) -> Sequence[bytes]:
        return dialogs.encode_answer(dialog.questions[0], answers[0])

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        pasted_text, text = self.pad_text(text), escape_at_signs(text)
        if (line_count := pasted_text.count("\n") + 1) > _MAX_INLINE_LINE_COUNT:
            text = f"[Pasted Text: {line_count} lines]"
        elif (length := pastes.count_utf16_units(pasted_text)) > _MAX_INLINE_LENGTH:
            text = f"[Pasted Text: {length} chars]"
        return pastes.is_text_displayed(composer, text)

    def pad_text(self, text: str) -> str:
        """A collapsed paste keeps the invisible characters that the composer would drop."""
        if text.startswith("/"):  # after a space, Return would select the command's first subcommand
            return text.rstrip()
        pasted_text = super().pad_text(escape_at_signs(text))
        if _DROPPED_CHARACTER.search(pasted_text):
            return pasted_text.ljust(_MAX_INLINE_LENGTH + 1)
        return pastes.pad_if_width_ambiguous(pasted_text)

    def is_command_text(self, text: str) -> bool:
        stripped_text = text.lstrip()
        return (
            stripped_text.startswith(_RESERVED_PREFIXES)
            or stripped_text.lstrip("`xml \n").startswith(records.SUMMARY_PREFIXES)
            or bool(_PATH_START.match(stripped_text))
        )


def _read_composer(screen: ScreenView) -> Composer | Dialog | None:
    """The cursor is in the composer only while that has the focus."""
    lines, (column, row) = screen.lines, screen.cursor
    first_row = screens.find_row_above(lines, row, lambda line: line[:_INDENT_COLUMNS].strip())
    if column < _INDENT_COLUMNS or first_row is None:
        return None
    marker = lines[first_row][:_INDENT_COLUMNS].rstrip()
    if marker.startswith(_OTHER_INPUT_MARKERS):
        return Dialog(
            DialogKind.MENU, "Its input field is in shell mode or searches the history; Esc ends that."
        )
    if marker not in _MESSAGE_MARKERS:
        return None
    end_row = screens.find_row_below(lines, row + 1, lambda line: not line.startswith(" " * _INDENT_COLUMNS))
    status_rows = lines[max(first_row - _STATUS_ROW_COUNT, 0) : first_row]
    is_busy = screen.title.startswith((*_BUSY_ICONS, _ACTION_ICON)) or any(
        map(_SPINNER_ROW.match, status_rows)
    )
    composer = screens.read_composer(
        screen, first_row, (end_row or len(lines)) - 1, _INDENT_COLUMNS, column, is_busy
    )
    if composer.draft:
        return composer
    # The placeholders are known, so no probe is typed: a lagging key handler could delete another character.
    draft = "" if _PLACEHOLDER.fullmatch(composer.trailing_text) else composer.trailing_text
    return evolve(composer, draft=draft, trailing_text=draft)


def _read_dialog(screen: ScreenView) -> Dialog | StartupScreen:
    text = screens.extract_dialog_text(screen.lines)
    rows = dialogs.read_last_box(screen.lines) or []
    # A finished call is also a box, and its output may look like a dialog.
    if not screen.title.startswith((_IDLE_ICON, *_BUSY_ICONS)) and (
        dialog := dialogs.read_turn_dialog(rows, screen.cursor[0])
    ):
        return dialog
    if _TRANSITION_TEXT.search("\n".join(text.split("\n")[-_STATUS_ROW_COUNT:])):
        return StartupScreen()
    if dialogs.read_turn_dialog(rows, screen.cursor[0]):  # the title is set after the frame
        return Dialog(DialogKind.UNKNOWN, text)
    dialog = dialogs.read_other_dialog(rows)
    return evolve(dialog, text=text) if dialog.kind is DialogKind.UNKNOWN else dialog

"""pi's terminal interface."""

import re
from collections.abc import Sequence

from attrs import evolve

from oko.core.answers import QuestionAnswer
from oko.core.dialog_requests import format_question
from oko.core.screen_state import Composer, Dialog, DialogKind, Question, ScreenState, StartupScreen
from oko.harness import arguments, pastes, screens
from oko.harness.driver import LaunchPlan, LaunchRequest, ScreenView
from oko.harness.pi.extension import ExtensionDriver
from oko.harness.pi.traits import PiTraits
from oko.harness.pi.trust import inherits_trust

_PASTE_MARKER = re.compile(r"\[paste #\d+ (?:\+(?P<lines>\d+) lines|(?P<units>\d+) chars)\]")
_MAX_STARTUP_NOTICE_ROWS = 6  # pi may print tool download notices before its first frame
_CONFIRM_DIALOG = re.compile(r"\n\n(?: → Yes\n   No|   Yes\n → No)\n\n ↑↓ navigate.*\s*\Z")
_TRUST_LABEL = re.compile("Trust")  # not "Trust parent folder"
_SELECT_HINTS = " ↑↓ navigate  enter select"  # with the default key bindings
_SELECT_OPTION = re.compile(r" [→ ] (\S.*)")
# The selection stops at Yes, so this does not depend on a screen that may be stale or truncated.
_CONFIRM_KEYS = screens.UP_KEY + screens.RETURN_KEY


class PiDriver(ExtensionDriver):
    display_name = "pi"
    command = PiTraits.command
    install_hint = "npm install -g @earendil-works/pi-coding-agent"
    tested_version = "1.12.0"
    argument_syntax = arguments.ArgumentSyntax(
        switches="""-c --continue -r --resume -nt --no-tools -nbt --no-builtin-tools -ne --no-extensions -ns
            --no-skills -np --no-prompt-templates --no-themes -nc --no-context-files --verbose --offline
            -a --approve -na --no-approve""",
        resume_options="--session",
        resume_switches="-c --continue -r --resume",
    )

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        source_directory = request.source_directory
        may_approve = {"-na", "--no-approve"}.isdisjoint([*request.program, *request.args])
        if may_approve and source_directory and inherits_trust(request.cwd, source_directory, request.env):
            request = evolve(request, args=["--approve", *request.args])  # for this process only
        return super().build_launch_plan(request)

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        has_rule = any(map(screens.is_horizontal_rule, screen.lines))
        if not has_rule and sum(map(bool, screen.lines)) <= _MAX_STARTUP_NOTICE_ROWS:
            return StartupScreen()
        composer = _read_composer(screen)
        if screen.title:
            return composer or _read_dialog(screen)
        # The composer is drawn before the session is ready; the title is set once it is.
        if composer or not _has_selection(screen.lines):
            return StartupScreen()
        return screens.read_startup_dialog(screen.lines, _TRUST_LABEL, screens.ESCAPE_KEY)

    def encode_answers(self, dialog: Dialog, answers: Sequence[QuestionAnswer]) -> Sequence[bytes]:
        """The selection stops at the first option, so the keys do not depend on where it is."""
        (question,), ((number,),) = dialog.questions, (answer.options for answer in answers)
        return [screens.UP_KEY * len(question.options) + screens.DOWN_KEY * (number - 1) + screens.RETURN_KEY]

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        pasted_text = self.normalize_for_transcript(self.pad_text(text))
        if marker := _PASTE_MARKER.fullmatch(composer.draft.strip()):
            utf16_length = pastes.count_utf16_units(pasted_text)
            if marker["lines"] == str(pasted_text.count("\n") + 1) or marker["units"] == str(utf16_length):
                return True
        return pastes.is_text_displayed(composer, text)

    def is_command_text(self, text: str) -> bool:
        return text.lstrip().startswith(("/", "!"))

    def pad_text(self, text: str) -> str:
        return pastes.pad_if_width_ambiguous(super().pad_text(text))

    def find_altered_character(self, text: str) -> int:
        return text.find("\t")

    def normalize_for_transcript(self, text: str) -> str:
        return text.replace("\t", "    ")


def _read_composer(screen: ScreenView) -> Composer | None:
    lines, row = screen.lines, screen.cursor[1]
    # A draft is not indented, and may contain a rule, but its last column is reserved for the caret.
    width = screen.size[0]
    bounds = screens.find_enclosing_rules(
        lines, row, lambda line: len(line) == width and screens.is_horizontal_rule(line)
    )
    if not (screen.has_bracketed_paste and bounds) or (caret_position := screens.find_caret(screen)) is None:
        return None
    top_row, bottom_row = bounds
    is_in_search_field = lines[row].startswith(">") and row < bottom_row - 1
    # An extension's editor looks like the composer, nested in a panel.
    following_rows = lines[bottom_row + 1 :]
    is_in_panel = not any(following_rows[:1]) and any(map(screens.is_horizontal_rule, following_rows))
    if is_in_search_field or is_in_panel:
        return None
    return screens.read_composer(screen, top_row + 1, bottom_row - 1, 0, caret_position, is_busy=False)


def _read_dialog(screen: ScreenView) -> Dialog:
    lines = screen.lines
    bottom_row = screens.find_row_above(lines, len(lines) - 1, screens.is_horizontal_rule)
    if screen.status and screen.status.is_blocked:
        return _read_prompt(lines, bottom_row or 0, screen.status.kind)
    # Without `status`, its OSC 7501 probe was never answered.
    if not screen.status and _CONFIRM_DIALOG.search("\n".join(lines[:bottom_row])):
        return _read_prompt(lines, bottom_row or 0, "permission")
    if not bottom_row:
        return Dialog(DialogKind.UNKNOWN, screens.extract_dialog_text(lines))
    panel_lines = lines[
        screens.find_row_above(lines, bottom_row - 1, screens.is_horizontal_rule) or 0 : bottom_row
    ]
    kind = DialogKind.MENU if _has_selection(lines[bottom_row - len(panel_lines) :]) else DialogKind.UNKNOWN
    return Dialog(kind, screens.extract_dialog_text(panel_lines))


def _read_prompt(lines: Sequence[str], last_rule_row: int, kind: str) -> Dialog:
    """pi itself asks for no permission. Extensions do, with its Yes or No dialog."""
    hints_row = screens.find_row_above(lines, len(lines) - 1, lambda line: line.startswith(" ↑↓ navigate"))
    # A dialog that is taller than the screen has only one of its two rules visible.
    if hints_row:
        panel_lines = lines[
            screens.find_row_above(lines, hints_row, screens.is_horizontal_rule) or 0 : hints_row
        ]
    else:
        panel_lines = lines[last_rule_row:-2]
    text = screens.extract_dialog_text(panel_lines)
    if kind == "permission":
        return Dialog(DialogKind.PERMISSION, text, (_CONFIRM_KEYS,), (screens.ESCAPE_KEY,))
    if hints_row and lines[hints_row].startswith(_SELECT_HINTS) and (question := _read_select(panel_lines)):
        text = "\n".join(format_question(question))
        return Dialog(
            DialogKind.QUESTION, text, deny=(screens.ESCAPE_KEY,), questions=(question,), accepts_answers=True
        )
    return Dialog(DialogKind.QUESTION, text, deny=(screens.ESCAPE_KEY,))


def _read_select(panel_lines: Sequence[str]) -> Question | None:
    """None unless all of an extension's `select` is visible, with each option on one row."""
    blocks = "\n".join(panel_lines).strip("\n").split("\n\n")
    if len(blocks) != 3 or not screens.is_horizontal_rule(blocks[0]):  # the rule, the title and the options
        return None
    rows = blocks[2].split("\n")
    options = tuple(match[1] for match in map(_SELECT_OPTION.fullmatch, rows) if match)
    if len(options) != len(rows) or not _has_selection(rows):
        return None
    return Question(screens.extract_dialog_text(blocks[1].split("\n")), options, accepts_text=False)


def _has_selection(lines: Sequence[str]) -> bool:
    return any(line.lstrip().startswith(("→ ", "› ")) for line in lines)

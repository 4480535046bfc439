"""Gemini CLI's dialogs, each of which is a box at the bottom of its screen, and the keys that answer them."""

import re
from collections.abc import Sequence

from oko.core.answers import QuestionAnswer
from oko.core.dialog_requests import format_question
from oko.core.screen_state import Dialog, DialogKind, Question
from oko.harness import screens
from oko.harness.driver import PASTE_END, PASTE_START

_DENY_KEYS = (screens.ESCAPE_KEY,)
_CHOICE_ROW = re.compile(r"(?P<marker>[● ]) +(?P<number>\d+)\. +(?:\[(?P<check>[ x])\] )?(?P<label>.*)")
_SCROLL_ARROWS = ("▲", "▼")
_QUESTION_TABS = re.compile(r"← [□✓] ")
_MULTIPLE_HINT, _ALL_LABEL = "(Select all that apply)", "All of the above"
_SELECT_HINT, _SUBMIT_HINT = "Enter to select", "Enter to submit"
_TEXT_FIELD_COLUMN = 4
_SIGN_IN_TEXT = re.compile(
    r"like to authenticate|Enter Gemini API Key|Waiting for authentication|Do you want to connect"
)


def read_last_box(lines: Sequence[str]) -> list[str] | None:
    """Its rows without the borders or a scroll bar. The top of a tall box may have left the screen."""
    bottom_row = screens.find_row_above(lines, len(lines) - 1, lambda line: line[:2].lstrip().startswith("╰"))
    if bottom_row is None:
        return None
    top_row = screens.find_row_above(lines, bottom_row, lambda line: line[:2].lstrip().startswith("╭"))
    rows = lines[0 if top_row is None else top_row + 1 : bottom_row]
    return [row.partition("│")[2].rpartition("│")[0][1:].rstrip() for row in rows]


def read_turn_dialog(rows: Sequence[str], cursor_column: int) -> Dialog | None:
    """The request of a tool call, if the box with `rows` is one."""
    text_rows = [row for row in rows if row]
    if not text_rows:
        return None
    if text_rows[-1].endswith(". No, suggest changes (esc)"):
        start = screens.find_row_above(rows, len(rows) - 1, lambda row: row[1:].startswith(" 1. "))
        allow_keys = (b"1",) if start is not None and rows[start].endswith("1. Allow once") else ()
        return Dialog(DialogKind.PERMISSION, _join_rows(rows[:start]), allow_keys, _DENY_KEYS)
    hints_row = screens.find_row_above(
        rows, len(rows) - 1, lambda row: row.startswith((_SELECT_HINT, _SUBMIT_HINT))
    )
    if hints_row is None:
        return None
    if text_rows[0].startswith("Answer Questions"):
        body_rows = [
            row for row in rows[rows.index(text_rows[0]) + 1 : hints_row] if not _QUESTION_TABS.match(row)
        ]
        return _read_question(body_rows, cursor_column)
    if "to edit plan" in " ".join(rows[hints_row:]):
        start = _find_list_start(rows[:hints_row])
        is_selecting = rows[hints_row].startswith(_SELECT_HINT)  # otherwise a digit goes to a text field
        has_choice = is_selecting and any(
            row.endswith("2.  Yes, manually accept edits") for row in rows[start:]
        )
        return Dialog(DialogKind.PLAN, _join_rows(rows[:start]), (b"2",) * has_choice, _DENY_KEYS)
    return None


def read_other_dialog(rows: Sequence[str]) -> Dialog:
    text = _join_rows([row.replace("●", " ", 1) for row in rows])
    if any(row.lstrip("● ").startswith("1. Trust folder") for row in rows):
        return Dialog(DialogKind.STARTUP, text, (b"1",), _DENY_KEYS)
    if _SIGN_IN_TEXT.search(text):
        return Dialog(DialogKind.STARTUP, text)
    has_selection = any(row.lstrip().startswith("● ") for row in rows)
    return Dialog(DialogKind.MENU if has_selection else DialogKind.UNKNOWN, text)


def _join_rows(rows: Sequence[str]) -> str:
    return (
        screens.extract_dialog_text([*rows, "Esc"]) if any(rows) else ""
    )  # it drops a last row of key hints


def _find_list_start(rows: Sequence[str]) -> int:
    """The list of choices follows the last empty row before the selected one."""
    selected_row = screens.find_row_above(rows, len(rows) - 1, lambda row: row.startswith("● "))
    if selected_row is None:
        return len(rows)
    return (screens.find_row_above(rows, selected_row, lambda row: not row) or 0) + 1


def _read_question(rows: Sequence[str], cursor_column: int) -> Dialog:
    """A form shows one question at a time, and each is a dialog. Its text must be stable under keys."""
    if "Review your answers:" in rows:
        return Dialog(DialogKind.QUESTION, _join_rows(rows), (screens.RETURN_KEY,), _DENY_KEYS)
    start = _find_list_start(rows)
    list_rows = rows[start:]
    if choices := [match for match in map(_CHOICE_ROW.fullmatch, list_rows) if match]:
        is_multiple, is_scrollable = _MULTIPLE_HINT in rows, list_rows[0] in _SCROLL_ARROWS
        labels = [choice["label"] for choice in choices]
        if _ALL_LABEL in labels:
            labels = labels[: labels.index(_ALL_LABEL)]
        elif not is_scrollable:
            labels.pop()  # the field for a custom answer
        title = _join_rows([row for row in rows[:start] if row != _MULTIPLE_HINT])
        question = Question(title, tuple(labels), multiple=is_multiple)
        text = title if is_scrollable else "\n".join(format_question(question))
        is_unchanged = (choices[0]["marker"], choices[0]["number"]) == ("●", "1") and not any(
            choice["check"] == "x" or choice["label"].endswith("✓") for choice in choices
        )
    else:
        field_row = screens.find_row_above(rows, len(rows) - 1, lambda row: row.startswith(">"))
        question = Question(text := _join_rows(rows[:field_row]))
        is_unchanged = field_row is not None and cursor_column == _TEXT_FIELD_COLUMN
    questions = (question,) * is_unchanged
    return Dialog(
        DialogKind.QUESTION, text, deny=_DENY_KEYS, questions=questions, accepts_answers=is_unchanged
    )


def encode_answer(question: Question, answer: QuestionAnswer) -> list[bytes]:
    """Several options are typed as a custom answer, which gives the model the same text as selecting them."""
    if answer.options and not question.multiple:
        return [str(answer.options[0]).encode()]
    text = ", ".join(answer.select_values(question.options))
    # Up wraps to the custom field, so that Return cannot select the first option.
    focus_keys = [screens.UP_KEY] if question.options and not question.multiple else []
    return [*focus_keys, PASTE_START + text.encode() + PASTE_END, screens.RETURN_KEY]

"""Which messages may be typed into a plain program, and the bytes that deliver one whole."""

import re

from attrs import frozen

from oko.core.callers import OPERATOR
from oko.core.control.templates import OKO_SENDER
from oko.core.delivery.records import DeliveryRecord
from oko.core.errors import Refusal
from oko.core.task_instructions import INSTRUCTIONS_PREFIX
from oko.core.text import escape_control_characters

_FILE_HINT = "or put the text in a file and send that file's path"


@frozen(kw_only=True)
class InputMode:
    """How a program's terminal treats input now."""

    has_bracketed_paste: bool
    is_canonical: bool  # the kernel edits each line, and passes it on at its end
    has_echo: bool
    max_line_bytes: int  # of a canonical line, without its terminator

    @property
    def is_password_prompt(self) -> bool:
        return self.is_canonical and not self.has_echo


def is_operator_text(record: DeliveryRecord) -> bool:
    """Whether the operator wrote all of it, with nothing that Oko added."""
    return record.sender == OPERATOR and not record.opening and INSTRUCTIONS_PREFIX not in record.text


def build_typed_text(record: DeliveryRecord, mode: InputMode) -> str:
    """Returns the text to type, without paste markers. Raises Refusal unless it would arrive whole.

    Without bracketed paste, Oko joins the lines that it added itself. It never alters a sender's.
    """
    text = escape_control_characters(record.text if mode.has_bracketed_paste else _join_added_lines(record))
    if not mode.has_bracketed_paste:
        if (line_count := text.count("\n") + 1) > 1:
            raise Refusal(
                f"the text has {line_count} lines, and the program has not enabled bracketed paste, so each "
                f"line would be a separate submission; send one line at a time, {_FILE_HINT}"
            )
        if "\t" in text and not mode.is_canonical:
            raise Refusal(
                "the text has a tab, and the program has not enabled bracketed paste, so it would take that "
                f"for the Tab key; use spaces, {_FILE_HINT}"
            )
    marker_bytes = 12 * mode.has_bracketed_paste
    line_bytes = max(map(len, text.encode().split(b"\n"))) + marker_bytes
    if mode.is_canonical and line_bytes > mode.max_line_bytes:
        raise Refusal(
            f"a line of the text has {line_bytes:,} bytes, and the program's terminal is in canonical mode, "
            f"which drops all but {mode.max_line_bytes:,}; shorten it, {_FILE_HINT}"
        )
    return text


def terminate_last_line(text: str, mode: InputMode) -> str:
    """Appends a newline to a multi-line paste, which Python's REPL otherwise takes for an unfinished block.

    A second Return could answer a prompt of the command. So could this newline in canonical mode.
    """
    return text + "\n" * ("\n" in text and not mode.is_canonical)


def _join_added_lines(record: DeliveryRecord) -> str:
    if record.sender == OKO_SENDER:
        return _join_lines(record.text)
    text = record.text.removeprefix(record.opening)
    return _join_lines(record.opening) + text.replace(INSTRUCTIONS_PREFIX, _join_lines(INSTRUCTIONS_PREFIX))


def _join_lines(text: str) -> str:
    return re.sub(r"[\n\t]+", " ", text)

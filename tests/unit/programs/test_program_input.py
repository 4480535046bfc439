"""The tracked input line of a plain program, and the texts that may be typed into it."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from oko.core.delivery.records import DeliveryRecord, format_sender_line
from oko.core.errors import Refusal
from oko.core.programs.input_line import InputLine, LineEvent, apply_keys
from oko.core.programs.typed_text import InputMode, build_typed_text, is_operator_text
from oko.core.task_instructions import INSTRUCTIONS_PREFIX

CANONICAL_MODE = InputMode(has_bracketed_paste=False, is_canonical=True, has_echo=True, max_line_bytes=4095)
RAW_MODE = evolve(CANONICAL_MODE, is_canonical=False, has_echo=False)
PASTE_MODE = evolve(RAW_MODE, has_bracketed_paste=True)


def build_record(text, sender="operator", opening=""):
    unused_fields = dict.fromkeys(
        ("id", "target", "terminal", "defect", "intervention", "delivery", "stage", "cause", "number", "at")
    )
    return DeliveryRecord(sender=sender, opening=opening, text=opening + text, coordinate=0, **unused_fields)


@pytest.mark.parametrize(
    ("keys", "has_text", "expected_event"),
    [
        (b"ls", True, None),
        (b"ls\r", False, LineEvent.SUBMITTED),
        (b"ls\rpw", True, LineEvent.SUBMITTED),
        (b"\r", False, None),
        ("ż界\x7f\x7f".encode(), False, None),
        (b"ls\x15", False, None),
        (b"ls\x1b[D\x15", True, None),
        (b"\x1b[A", True, None),
        (b"\x1b[A\x03", False, LineEvent.INTERRUPTED),
        (b"\x1b[200~a\rb\r\x1b[201~", True, None),
        (b"\x1b[200~a\rb\x1b[201~\x15", True, None),
        (b"a\x1b[13u\x1b[13;1:3u", False, LineEvent.SUBMITTED),
        (b"\x0c\x1b", False, None),
    ],
)
def test_the_input_line_follows_the_keys(keys, has_text, expected_event):
    line, event = apply_keys(InputLine(), keys)
    assert (line.has_text, event) == (has_text, expected_event)


@given(st.binary(max_size=30))
def test_a_line_that_ends_in_a_letter_has_text(keys):
    assert apply_keys(apply_keys(InputLine(), keys)[0], b"x")[0].has_text


@pytest.mark.parametrize(
    ("text", "mode", "expected"),
    [
        ("a\nb", CANONICAL_MODE, "2 lines"),
        ("a\nb", RAW_MODE, "2 lines"),
        ("a\tb", RAW_MODE, "Tab key"),
        ("ż" * 2048, CANONICAL_MODE, "4,096 bytes"),
        ("a" * 4090, evolve(CANONICAL_MODE, has_bracketed_paste=True), "canonical mode"),
    ],
    ids=range(5),
)
def test_a_text_that_would_not_arrive_whole_is_refused(text, mode, expected):
    with pytest.raises(Refusal, match=expected):
        build_typed_text(build_record(text), mode)


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("a" * 4095, CANONICAL_MODE),
        (" a\tb", CANONICAL_MODE),
        ("a" * 9999, RAW_MODE),
        ("/a\n\tb", PASTE_MODE),
    ],
    ids=range(4),
)
def test_any_other_text_is_typed_unchanged(text, mode):
    assert build_typed_text(build_record(text), mode) == text


@given(st.text(), st.sampled_from([CANONICAL_MODE, RAW_MODE, PASTE_MODE]))
def test_no_control_character_is_typed(text, mode):
    typed_text = build_typed_text(build_record(text, sender="oko"), mode)
    allowed_controls = "\n\t" if mode.has_bracketed_paste else ""
    controls = {character for character in typed_text if character < " " or "\x7f" <= character <= "\x9f"}
    assert controls <= set(allowed_controls)


def test_without_bracketed_paste_only_the_added_lines_are_joined():
    opening = format_sender_line("M1", "lead (supervisor)")
    record = build_record(f"Go{INSTRUCTIONS_PREFIX}D1.", "session", opening)
    assert build_typed_text(record, CANONICAL_MODE) == f"{opening[:-1]} Go [Oko] This is work item D1."
    with pytest.raises(Refusal, match="2 lines"):
        build_typed_text(build_record("a\nb", "session", opening), CANONICAL_MODE)


def test_only_a_text_with_no_other_author_is_the_operators():
    assert is_operator_text(build_record("ls"))
    for record in (
        build_record("ls", "session"),
        build_record("ls", "oko"),
        build_record("ls", opening="Well done.\n\n"),
        build_record(f"ls{INSTRUCTIONS_PREFIX}D1."),
    ):
        assert not is_operator_text(record)

"""Bracketed pastes, from the terminal's input to Textual's events."""

import pytest
from textual import events

from oko.tui.paste_parser import PasteParser

TERMINAL_INPUT = "j\x1b[200~see \x1b[31mand\x1b[0m\x1b\x1b[201~\x1b[A\x1b[200~a\x1b[201~k"


@pytest.mark.parametrize("read_size", [1, 2, 5, 7, len(TERMINAL_INPUT)])
def test_escape_sequences_in_a_paste_are_text_and_never_keys(read_size):
    parser = PasteParser()
    input_chunks = [
        TERMINAL_INPUT[start : start + read_size] for start in range(0, len(TERMINAL_INPUT), read_size)
    ]

    parsed_events = [event for data in input_chunks for event in parser.feed(data)]

    assert [event.key for event in parsed_events if isinstance(event, events.Key)] == ["j", "up", "k"]
    pastes = [event.text for event in parsed_events if isinstance(event, events.Paste)]
    assert pastes == ["see ␛[31mand␛[0m␛", "a"]


def test_a_late_reply_to_the_colour_query_is_not_parsed_as_a_key():
    parser = PasteParser()
    input_chunks = ["\x1b]11;rgb:fdfd/a6a6/e3e3\x1b\\", "\x1b[?62;22cj"]

    assert [event.key for data in input_chunks for event in parser.feed(data)] == ["j"]

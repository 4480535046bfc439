"""Which messages background classification may send to the model."""

import pytest

from oko.core.ledger.history import build_history_mark, is_after_history
from oko.core.ledger.records import LedgerMessage
from oko.core.times import format_time

CURRENT_TIME = 1_800_000_000


@pytest.mark.parametrize(
    ("start_offset", "marked_offsets", "expected_numbers"),
    [
        (0, [-9000, -10], [3]),
        (-600, [-9000, -10], [2, 3]),  # the message that precedes a role
        (0, [-9000, 1800], [3]),  # the clock was set back before the start
        (3600, [-9000, -10], [2, 3]),  # it was set back between the start and the mark
    ],
)
def test_a_message_after_the_mark_is_new_regardless_of_its_date(
    start_offset, marked_offsets, expected_numbers
):
    messages = [
        LedgerMessage("s", number, format_time(CURRENT_TIME + offset), "text")
        for number, offset in enumerate([*marked_offsets, -5000], 1)
    ]
    mark = build_history_mark(messages[:-1], start_time := CURRENT_TIME + start_offset, CURRENT_TIME)

    new_messages = [message for message in messages if is_after_history(message, start_time, mark)]

    assert [message.number for message in new_messages] == expected_numbers

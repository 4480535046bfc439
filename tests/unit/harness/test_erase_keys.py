"""The keys with which `sessions discard` empties a composer that shows only its last rows."""

import pytest

from oko.actors.terminals.key_actions import generate_erase_keys

COLUMN_COUNT, VISIBLE_ROW_COUNT = 80, 5


def erase_draft(draft, *, has_erase_line):
    """Returns the number of keys, and of those that did not change the screen."""

    def list_visible_rows():
        rows = [draft[offset : offset + COLUMN_COUNT] for offset in range(0, len(draft), COLUMN_COUNT)]
        return rows[-VISIBLE_ROW_COUNT:]

    keys, key_count, ignored_count = generate_erase_keys(), 0, 0
    key = next(keys)
    while previous_rows := list_visible_rows():
        if key == b"\x7f":
            draft = draft[:-1]
        elif key == b"\x15" and has_erase_line:
            draft = draft[: -len(previous_rows[-1])]
        has_changed = list_visible_rows() != previous_rows
        key_count, ignored_count = key_count + 1, ignored_count + (not has_changed)
        key = keys.send(has_changed)
    return key_count, ignored_count


@pytest.mark.parametrize("row_count", [30, 31])
def test_identical_rows_take_at_most_two_keys_each(row_count):
    key_count, _ = erase_draft("x" * COLUMN_COUNT * row_count, has_erase_line=True)

    assert key_count <= 2 * row_count


def test_a_composer_that_ignores_ctrl_u_receives_one_retry():
    assert erase_draft("abc" * 30, has_erase_line=False) == (92, 2)

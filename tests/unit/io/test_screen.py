import random

import psutil
import pyghostty
import pytest
from rich.cells import cell_len

from oko.io.terminal.ghostty import ffi
from oko.io.terminal.screen import TerminalScreen

COLUMN_COUNT, ROW_COUNT = 24, 6
TERMINAL_MODES = (1, 25, 1000, 1002, 1004, 1006, 2004, 2026)


def build_screen(output, columns=COLUMN_COUNT, rows=ROW_COUNT):
    screen = TerminalScreen(columns, rows)
    screen.feed(output.encode() if isinstance(output, str) else output)
    return screen


def test_lines_are_the_visible_rows_and_follow_each_feed():
    screen = build_screen("one  \r\n\r\n日本")
    assert screen.lines == ["one", "", "日本", "", "", ""]
    assert screen.cursor == (4, 2)
    screen.feed(b"\r\n" * 5 + b"last")
    assert screen.get_text() == "日本\n\n\n\n\nlast"


def test_a_full_screen_of_wide_glyphs_is_read_completely():
    assert build_screen("─" * 200 * 50, 200, 50).lines == ["─" * 200] * 50


def test_the_screen_tracks_title_modes_and_styles():
    screen = build_screen("\x1b]0;✳ name\x07\x1b[?2004h\x1b[?2026h\x1b[?25la\x1b[2mb\x1b[0;7mc")
    assert (screen.title, screen.has_bracketed_paste, screen.is_mid_frame) == ("✳ name", True, True)
    assert not screen.is_cursor_visible
    assert screen.is_inverse(2, 0)
    screen.feed(b"\x1b[?2026l\x1b[?2004l")
    assert not screen.is_mid_frame
    assert not screen.has_bracketed_paste


@pytest.mark.parametrize(
    ("query", "reply"),
    [
        (b"\x1b[c", b"\x1b[?62;22c"),
        (b"ab\x1b[6n", b"\x1b[1;3R"),
        (b"\x1b]10;?\x07", b"\x1b]10;rgb:e5e5/e5e5/e5e5\x07"),
        (b"\x1b]11;?\x1b\\", b"\x1b]11;rgb:0000/0000/0000\x1b\\"),
        (b"\x1b[>7u\x1b[?u", b"\x1b[?7u"),
        (b"\x1b[?2026$p", b"\x1b[?2026;2$y"),
    ],
)
def test_terminal_queries_receive_replies(query, reply):
    replies = []
    TerminalScreen(COLUMN_COUNT, ROW_COUNT, replies.append).feed(query)
    assert replies == [reply]


def test_resize_reflows_lines():
    screen = build_screen("x" * 30)
    screen.resize(40, 3)
    assert (screen.size, screen.lines) == ((40, 3), ["x" * 30, "", ""])


def test_a_closed_screen_ignores_output():
    screen = build_screen("\x1b[?2004h")
    screen.close()
    screen.feed(b"late")
    assert not screen.has_bracketed_paste


def test_scrollback_of_thousands_of_lines_uses_bounded_memory():
    output = b"".join(
        b"\x1b[32m%d\x1b[m tests passed in module %d\r\n" % (number, number * number)
        for number in range(5000)
    )
    rss_before = psutil.Process().memory_info().rss
    screens = []
    for _ in range(30):
        screens.append(build_screen(output, 120, 40))
        assert screens[-1].lines[-2].startswith("4999")
    assert (psutil.Process().memory_info().rss - rss_before) / len(screens) < 800_000
    assert b"module %d\r\n" % 2600**2 in screens[0].serialize_state()


def test_a_snapshot_preserves_the_primary_screen_while_the_alternate_is_active():
    copy = build_screen(build_screen("$ claude\r\n\x1b[?1049h\x1b[Hfull screen").serialize_state())
    assert copy.get_text() == "full screen"
    copy.feed(b"\x1b[?1049l$")
    assert copy.get_text() == "$ claude\n$"


def test_a_snapshot_sets_the_keyboard_modes():
    snapshot = build_screen("\x1b[>7u\x1b[>4;2m").serialize_state()
    assert b"\x1b[=7;1u" in snapshot
    assert b"\x1b[>4;2m" in snapshot


def test_a_snapshot_inside_an_unterminated_sequence_restores_the_screen():
    screen = build_screen("kept\x1b]1337;" + "x" * 200_000)
    assert build_screen(screen.serialize_state()).get_text() == "kept"


def generate_output(rng):
    generators = [
        lambda: rng.choice(["word ", "é", "日本", "🙂", "x" * 30, "─" * COLUMN_COUNT]),
        lambda: rng.choice(["word ", "\r\n", "\r\n\r\n", "\r", "\t"]),
        lambda: f"\x1b[{rng.choice(['0', '1', '2', '7', '31', '38;2;1;2;3', '44'])}m",
        lambda: f"\x1b[{rng.randint(1, ROW_COUNT)};{rng.randint(1, COLUMN_COUNT)}H",
        lambda: rng.choice(["\x1b[K", "\x1b[J", "\x1b[2K", "\x1b[A", "\x1b[L", "\x1bM", "\x1b7", "\x1b8"]),
        lambda: f"\x1b[?{rng.choice(TERMINAL_MODES)}{rng.choice('hl')}",
        lambda: rng.choice(["\x1b[?1049h", "\x1b[=0u\x1b[?1049l", "\x1b[2;5r", "\x1b[r", "\x1b[=5u"]),
        lambda: f"\x1b]0;title ✳ {rng.random()}\x07",
    ]
    return "".join(
        generate_fragment() for generate_fragment in rng.choices(generators, [6, 6, 3, 2, 2, 1, 1, 1], k=80)
    ).encode()


def capture_state(screen, replies):
    reference_terminal = object.__new__(pyghostty.Terminal)  # pyghostty's wrapper around the same handle
    reference_terminal._t = [
        pyghostty.ffi.cast("GhosttyTerminal", int(ffi.cast("uintptr_t", screen._terminal_handle)))
    ]
    screen.feed(b"\x1b[?u" + b"".join(b"\x1b[?%d$p" % mode for mode in TERMINAL_MODES))
    cells = [(column, row) for row, line in enumerate(screen.lines) for column in list_glyph_columns(line)]
    return {
        "history": "".join(reference_terminal.contents().split()),
        "lines": screen.lines,
        "cursor": screen.cursor,
        "title": screen.title,
        "modes": replies[-1],
        "colours": [reference_terminal.style(*cell)["fg"] for cell in cells],
        "inverse": [screen.is_inverse(*cell) for cell in cells],
    }


def list_glyph_columns(line):
    return [cell_len(line[:index]) for index, glyph in enumerate(line) if glyph != " "]


@pytest.mark.parametrize("seed", range(10))
def test_a_snapshot_at_any_offset_and_the_remaining_output_restore_the_same_state(seed):
    rng = random.Random(seed)
    for _ in range(40):
        output = generate_output(rng)
        split_offset = rng.randrange(len(output))
        replies = []
        original_screen, copy = (
            TerminalScreen(COLUMN_COUNT, ROW_COUNT, replies.append),
            TerminalScreen(COLUMN_COUNT, ROW_COUNT, replies.append),
        )
        original_screen.feed(output[:split_offset])
        copy.feed(original_screen.serialize_state())
        original_screen.feed(output[split_offset:])
        copy.feed(output[split_offset:])
        assert capture_state(copy, replies) == capture_state(original_screen, replies), (output, split_offset)

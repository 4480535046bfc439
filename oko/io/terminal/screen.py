"""A headless terminal emulator: the screen that an agent's output produces, and its serialization."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from oko.core.limits import MAX_SCROLLBACK_LINES
from oko.core.program_status import PROBE_REPLY, ProgramStatus, StatusReader
from oko.io.terminal.ghostty import check_result, ffi, lib
from oko.io.terminal.serializer import serialize_terminal
from oko.io.terminal.styled_text import parse_styled_rows

_SCROLLBACK_BYTES = 8 << 20  # before compression; the line limit is reached first
_MAX_UNFINISHED_SEQUENCE_BYTES = 64 << 10
_COMPRESSION_THRESHOLD_BYTES = 8 << 10
_CELL_PIXELS = 8, 16
_BRACKETED_PASTE_MODE, _SYNCHRONISED_UPDATE_MODE, _GRAPHEME_CLUSTERS_MODE = 2004, 2026, 2027

# Looked up once: they are on the path of every send.
_write_output = lib.ghostty_terminal_vt_write
_get_data = lib.ghostty_terminal_get
_format_selection = lib.ghostty_terminal_selection_format_buf
# cffi cannot pass a union by value, so pyghostty declares a struct that is laid out like GhosttyPoint.
_get_grid_ref = ffi.cast(
    "GhosttyResult(*)(GhosttyTerminal, GhosttyPointS, GhosttyGridRef*)",
    ffi.addressof(lib, "ghostty_terminal_grid_ref"),
)


def _allocate_scratch() -> SimpleNamespace:
    """Returns a pointer to each field. All screens of a process are on one thread, so they share these."""
    memory = ffi.new("OkoScratch*")
    pointers = {name: ffi.addressof(memory[0], name) for name, _ in ffi.typeof(memory).item.fields}
    selection = memory.selection
    for c_struct in (
        memory.grid_ref,
        memory.style,
        selection,
        selection.start,
        selection.end,
        memory.options,
    ):
        c_struct.size = ffi.sizeof(c_struct)
    memory.point.tag = lib.GHOSTTY_POINT_TAG_ACTIVE
    memory.options.trim, memory.options.selection = True, pointers["selection"]
    endpoint_pointers = [ffi.addressof(selection, end) for end in ("start", "end")]
    # The pointers do not keep `memory` alive.
    return SimpleNamespace(
        pointers, memory=memory, ends=endpoint_pointers, buffer=ffi.new("uint8_t[]", 1 << 16)
    )


_scratch_memory = _allocate_scratch()


def is_light_colour(colour: str) -> bool:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return 0.299 * red + 0.587 * green + 0.114 * blue > 128


class TerminalScreen:
    """`on_reply` receives the terminal's replies to the program's queries, during `feed`."""

    def __init__(self, columns: int, rows: int, on_reply: Callable[[bytes], None] | None = None) -> None:
        handle_pointer = ffi.new("GhosttyTerminal*")
        check_result(lib.ghostty_terminal_new(ffi.NULL, handle_pointer, columns, rows), "terminal_new")
        self._terminal_handle = ffi.gc(handle_pointer[0], lib.ghostty_terminal_free)
        self.set_background("#000000")
        self._set_option("SCROLLBACK_MAX_LINES", _scratch_memory.length, MAX_SCROLLBACK_LINES)
        self._set_option("SCROLLBACK_MAX_BYTES", _scratch_memory.length, _SCROLLBACK_BYTES)
        self._set_option("CONTINUATION_MAX_BYTES", _scratch_memory.length, _MAX_UNFINISHED_SEQUENCE_BYTES)
        # Images could not be repainted, so image support is not advertised.
        self._set_option("KITTY_IMAGE_STORAGE_LIMIT", _scratch_memory.amount, 0)
        # The CLIs count a joined emoji as one glyph, as current terminals do.
        self._set_option("MODE_DEFAULT", _scratch_memory.mode, (_GRAPHEME_CLUSTERS_MODE, True))

        replies: list[bytes] = []
        self._pending_replies, self._on_reply = replies, on_reply
        if on_reply:
            self._reply_callback = ffi.callback(
                "GhosttyTerminalWritePtyFn",
                lambda _, __, data, length: replies.append(ffi.buffer(data, length)[:]),
            )
            self._set_option("WRITE_PTY", self._reply_callback)

        self._status_reader = StatusReader()
        self._cached_lines: list[str] | None = None
        self._bytes_since_compression = 0
        self._set_size(columns, rows)

    def feed(self, data: bytes) -> None:
        # First, because a program ends its probes with a query that every terminal answers.
        if (probe_count := self._status_reader.feed(data)) and self._on_reply:
            self._pending_replies.append(PROBE_REPLY * probe_count)
        _write_output(self._terminal_handle, data, len(data))
        self._cached_lines = None
        self._bytes_since_compression += len(data)
        if self._pending_replies:
            self._flush_replies()

    def resize(self, columns: int, rows: int) -> None:
        result = lib.ghostty_terminal_resize(self._terminal_handle, columns, rows, *_CELL_PIXELS)
        check_result(result, "terminal_resize")
        self._set_size(columns, rows)
        if self._pending_replies:
            self._flush_replies()

    def set_background(self, colour: str) -> None:
        """OSC 11 then reports `colour`, which is `#rrggbb`, and OSC 10 a contrasting foreground."""
        red, green, blue = bytes.fromhex(colour.removeprefix("#"))
        foreground = (0, 0, 0) if is_light_colour(colour) else (229, 229, 229)
        self._set_option("COLOR_FOREGROUND", _scratch_memory.colour, foreground)
        self._set_option("COLOR_BACKGROUND", _scratch_memory.colour, (red, green, blue))

    def set_bell_callback(self, on_bell: Callable[[], None]) -> None:
        """`on_bell` is called during `feed`, and not for a BEL that only terminates an escape sequence."""
        self._bell_callback = ffi.callback("GhosttyTerminalBellFn", lambda _, __: on_bell())
        self._set_option("BELL", self._bell_callback)

    def close(self) -> None:
        self._terminal_handle = ffi.NULL  # frees the terminal; the library rejects a null handle

    @property
    def size(self) -> tuple[int, int]:
        """Columns and rows."""
        return self._screen_size

    @property
    def lines(self) -> Sequence[str]:
        """Every visible row, without its trailing blanks."""
        if self._cached_lines is None:
            lines = self._read_text(0, self._screen_size[1] - 1).split("\n")
            self._cached_lines = lines + [""] * (self._screen_size[1] - len(lines))
            if self._bytes_since_compression > _COMPRESSION_THRESHOLD_BYTES:
                self._compress_scrollback()
        return self._cached_lines

    def get_text(self) -> str:
        return "\n".join(self.lines).rstrip("\n")

    @property
    def title(self) -> str:
        _get_data(self._terminal_handle, lib.GHOSTTY_TERMINAL_DATA_TITLE, _scratch_memory.string)
        return bytes(ffi.buffer(_scratch_memory.string.ptr, _scratch_memory.string.len)).decode(
            errors="replace"
        )

    @property
    def status(self) -> ProgramStatus | None:
        """The program's last OSC 7501 report."""
        return self._status_reader.status

    @property
    def cursor(self) -> tuple[int, int]:
        _get_data(self._terminal_handle, lib.GHOSTTY_TERMINAL_DATA_CURSOR_X, _scratch_memory.number)
        column = _scratch_memory.number[0]
        _get_data(self._terminal_handle, lib.GHOSTTY_TERMINAL_DATA_CURSOR_Y, _scratch_memory.number)
        return column, _scratch_memory.number[0]

    @property
    def is_cursor_visible(self) -> bool:
        return self._is_mode_set(25)

    @property
    def has_bracketed_paste(self) -> bool:
        return self._is_mode_set(_BRACKETED_PASTE_MODE)

    @property
    def has_kitty_keyboard(self) -> bool:
        _scratch_memory.value[0] = 0
        _get_data(
            self._terminal_handle, lib.GHOSTTY_TERMINAL_DATA_KITTY_KEYBOARD_FLAGS, _scratch_memory.value
        )
        return bool(_scratch_memory.value[0])

    @property
    def is_mid_frame(self) -> bool:
        """Whether the program has started a synchronised update and not yet ended it."""
        return self._is_mode_set(_SYNCHRONISED_UPDATE_MODE)

    def read_row_from(self, column: int, row: int) -> str:
        """The text from that cell to the end of its row. A wide glyph takes two cells."""
        return self._read_text(row, row, column) if column < self._screen_size[0] else ""

    def is_inverse(self, column: int, row: int) -> bool:
        if not self._find_cell(column, row) or lib.ghostty_grid_ref_style(
            _scratch_memory.grid_ref, _scratch_memory.style
        ):
            return False
        return bool(_scratch_memory.style.inverse)

    def is_blank(self, column: int, row: int) -> bool:
        """Whether the cell holds neither a glyph nor the second half of a wide one."""
        cell, value = _scratch_memory.cell, _scratch_memory.value
        if not self._find_cell(column, row) or lib.ghostty_grid_ref_cell(_scratch_memory.grid_ref, cell):
            return True
        lib.ghostty_cell_get(cell[0], lib.GHOSTTY_CELL_DATA_WIDE, value)
        if value[0] == lib.GHOSTTY_CELL_WIDE_SPACER_TAIL:
            return False
        lib.ghostty_cell_get(cell[0], lib.GHOSTTY_CELL_DATA_CODEPOINT, value)
        return not value[0] or chr(value[0]).isspace()

    def serialize_state(self) -> bytes:
        """Output that restores this state on a new terminal of this size. Later output may follow it."""
        title = f"\x1b]2;{self.title}\x1b\\".encode() if self.title else b""
        output = (
            title + (self.status.encode() if self.status else b"") + serialize_terminal(self._terminal_handle)
        )
        self._compress_scrollback()
        return output

    def render_viewport(self, rows: int) -> bytes:
        """Output that draws the screen on a terminal of another size. Excess content is clipped."""
        column, row = self.cursor
        last_row = max(row, self.get_text().count("\n"))
        first_row = max(min(last_row + 1 - rows, row), 0)
        content = self._format_rows(
            lib.GHOSTTY_FORMATTER_FORMAT_VT, first_row, min(first_row + rows, self._screen_size[1]) - 1
        )
        mode_sequences = b"\x1b[?2004%c\x1b[?25%c" % tuple(
            b"lh"[is_enabled] for is_enabled in (self.has_bracketed_paste, self.is_cursor_visible)
        )
        cursor_sequence = b"\x1b[%d;%dH" % (row - first_row + 1, column + 1)
        frame = b"\x1b[?7l\x1b[0m\x1b[H\x1b[J%b\x1b[0m%b%b" % (content, cursor_sequence, mode_sequences)
        return b"\x1b[?2026h%b\x1b[?2026l" % frame

    def render_styled_text(self) -> dict[str, object]:
        """The size, the cursor if it is visible, and each row as runs of one style."""
        columns, rows = self._screen_size
        formatted_rows = self._format_rows(lib.GHOSTTY_FORMATTER_FORMAT_VT, 0, rows - 1).decode(
            errors="replace"
        )
        cursor = self.cursor if self.is_cursor_visible else None
        return {"columns": columns, "cursor": cursor, "rows": parse_styled_rows(formatted_rows)}

    def _set_option(self, name: str, pointer: Any, value: object = None) -> None:
        """`value`, if any, is first stored at `pointer`."""
        if value is not None:
            pointer[0] = value
        option = getattr(lib, f"GHOSTTY_TERMINAL_OPT_{name}")
        check_result(lib.ghostty_terminal_set(self._terminal_handle, option, pointer), "terminal_set")

    def _set_size(self, columns: int, rows: int) -> None:
        self._screen_size = columns, rows
        self._cached_lines = None

    def _flush_replies(self) -> None:
        reply = b"".join(self._pending_replies)
        self._pending_replies.clear()
        if self._on_reply:
            self._on_reply(reply)

    def _is_mode_set(self, mode: int) -> bool:
        _scratch_memory.mode.mode = mode
        error_code = _get_data(self._terminal_handle, lib.GHOSTTY_TERMINAL_DATA_MODE, _scratch_memory.mode)
        return not error_code and bool(_scratch_memory.mode.value)

    def _find_cell(self, column: int, row: int, grid_ref: Any = _scratch_memory.grid_ref) -> bool:
        if column < 0:
            return False
        grid_point = _scratch_memory.point[0]
        grid_point.value.x, grid_point.value.y = column, row
        return not _get_grid_ref(self._terminal_handle, grid_point, grid_ref)

    def _read_text(self, first_row: int, last_row: int, first_column: int = 0) -> str:
        text = self._format_rows(lib.GHOSTTY_FORMATTER_FORMAT_PLAIN, first_row, last_row, first_column)
        return text.decode(errors="replace")

    def _format_rows(self, output_format: int, first_row: int, last_row: int, first_column: int = 0) -> bytes:
        _scratch_memory.options.emit = output_format
        self._find_cell(first_column, first_row, _scratch_memory.ends[0])
        self._find_cell(self._screen_size[0] - 1, last_row, _scratch_memory.ends[1])
        while result := _format_selection(
            self._terminal_handle,
            _scratch_memory.options[0],
            _scratch_memory.buffer,
            len(_scratch_memory.buffer),
            _scratch_memory.length,
        ):
            if result != lib.GHOSTTY_OUT_OF_SPACE:
                check_result(result, "reading the screen")
            _scratch_memory.buffer = ffi.new("uint8_t[]", _scratch_memory.length[0] * 2)
        return bytes(ffi.buffer(_scratch_memory.buffer, _scratch_memory.length[0]))

    def _compress_scrollback(self) -> None:
        # A row takes about 1 KB regardless of content, and about a tenth of that when compressed.
        self._bytes_since_compression = 0
        lib.ghostty_terminal_compress(
            self._terminal_handle, lib.GHOSTTY_TERMINAL_COMPRESSION_MODE_FULL, _scratch_memory.compression
        )

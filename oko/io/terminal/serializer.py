"""Serializes the state of a libghostty terminal as terminal output.

The library's formatter does most of it. It omits the blank rows at the bottom, the primary screen behind the
alternate one, the saved cursor and an unfinished sequence; those are added here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from oko.io.terminal.ghostty import GhosttyError, check_result, ffi, lib

GhosttyHandle = Any

_CANCEL_SEQUENCE = b"\x18"
_LEAVE_ALTERNATE_SCREEN = b"\x1b[?1049l"
_SAVE_CURSOR, _RESTORE_CURSOR = b"\x1b7", b"\x1b8"
_IGNORED_OSC_PREFIX = b"\x1b]9999;"
_RESET_STYLE_AND_CURSOR = b"\x1b[0m\x1b(B\x1b[H"


def serialize_terminal(terminal: GhosttyHandle) -> bytes:
    plain_output = _format_terminal(terminal)  # each call traverses the entire scrollback
    screen = _format_terminal(terminal, "modes").removesuffix(plain_output) + _serialize_rows(
        terminal, plain_output
    )
    state = _serialize_state(
        terminal, plain_output, "scrolling_region", "keyboard", "hyperlink", "kitty_keyboard", "charsets"
    )
    try:
        unfinished_sequence = _read_allocated_bytes(lib.ghostty_terminal_continuation_alloc, terminal)
    except GhosttyError:
        # Inside a string too long to buffer, such as an image. The library cannot copy the terminal then.
        return screen + state + _IGNORED_OSC_PREFIX
    return (
        _serialize_primary_screen(terminal)
        + screen
        + _serialize_saved_cursor(terminal)
        + state
        + unfinished_sequence
    )


def _serialize_primary_screen(terminal: GhosttyHandle) -> bytes:
    if not _get_value(terminal, lib.GHOSTTY_TERMINAL_DATA_ACTIVE_SCREEN, "GhosttyTerminalScreen*"):
        return b""
    with _copy_terminal_and_feed(terminal, _LEAVE_ALTERNATE_SCREEN) as primary_terminal:
        plain_output = _format_terminal(primary_terminal)
        return _serialize_rows(primary_terminal, plain_output) + _serialize_state(
            primary_terminal, plain_output, "kitty_keyboard"
        )


def _serialize_saved_cursor(terminal: GhosttyHandle) -> bytes:
    with _copy_terminal_and_feed(terminal, _RESTORE_CURSOR) as restored_terminal:
        return _serialize_state(restored_terminal, _format_terminal(restored_terminal)) + _SAVE_CURSOR


def _serialize_rows(terminal: GhosttyHandle, plain_output: bytes) -> bytes:
    """The scrollback and the screen, down to its last row."""
    row_count = _get_value(terminal, lib.GHOSTTY_TERMINAL_DATA_TOTAL_ROWS, "size_t*")
    return _RESET_STYLE_AND_CURSOR + plain_output + b"\r\n" * (row_count - plain_output.count(b"\r\n") - 1)


def _serialize_state(terminal: GhosttyHandle, plain_output: bytes, *extra_options: str) -> bytes:
    """What the formatter writes after the rows: the cursor, its style, and the extras."""
    return _format_terminal(terminal, "cursor", "style", *extra_options).removeprefix(plain_output)


def _format_terminal(terminal: GhosttyHandle, *extra_options: str) -> bytes:
    options = ffi.new("GhosttyFormatterTerminalOptions*")
    for c_struct in (options[0], options.extra, options.extra.screen):
        c_struct.size = ffi.sizeof(c_struct)
    options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT
    for name in extra_options:
        setattr(options.extra if hasattr(options.extra, name) else options.extra.screen, name, True)
    formatter = ffi.new("GhosttyFormatter*")
    check_result(
        lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, terminal, options[0]), "formatter_new"
    )
    try:
        return _read_allocated_bytes(lib.ghostty_formatter_format_alloc, formatter[0])
    finally:
        lib.ghostty_formatter_free(formatter[0])


@contextmanager
def _copy_terminal_and_feed(terminal: GhosttyHandle, output: bytes) -> Iterator[GhosttyHandle]:
    """A copy of the terminal that has been fed `output`, to read state that has no getter."""
    encoded_snapshot = _read_allocated_bytes(lib.ghostty_snapshot_encode_alloc, terminal)
    decoder, copy = ffi.new("GhosttySnapshotDecoder*"), ffi.new("GhosttyTerminal*")
    check_result(
        lib.ghostty_snapshot_decoder_new_buf(ffi.NULL, decoder, encoded_snapshot, len(encoded_snapshot)),
        "decoder_new",
    )
    try:
        check_result(lib.ghostty_snapshot_decoder_decode(decoder[0], copy), "decode")
    finally:
        lib.ghostty_snapshot_decoder_free(decoder[0])
    try:
        output = _CANCEL_SEQUENCE + output
        lib.ghostty_terminal_vt_write(copy[0], output, len(output))
        yield copy[0]
    finally:
        lib.ghostty_terminal_free(copy[0])


def _get_value(terminal: GhosttyHandle, key: int, pointer_type: str) -> int:
    value = ffi.new(pointer_type)
    check_result(lib.ghostty_terminal_get(terminal, key, value), "terminal_get")
    return int(value[0])


def _read_allocated_bytes(output_function: Callable[..., int], source: GhosttyHandle) -> bytes:
    data, length = ffi.new("uint8_t**"), ffi.new("size_t*")
    check_result(output_function(source, ffi.NULL, data, length), "reading the terminal")
    try:
        return bytes(ffi.buffer(data[0], length[0]))
    finally:
        lib.ghostty_free(ffi.NULL, data[0], length[0])

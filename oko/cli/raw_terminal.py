"""The user's terminal while it is attached: raw mode, signals, and the keys that are handled locally."""

import os
import signal
import sys
import termios
import tty
from contextlib import ExitStack, suppress

from oko.core.errors import UsageError
from oko.core.text import escape_control_characters
from oko.io.rpc.attach_protocol import TERMINAL_RESET_SEQUENCE

START_SEQUENCE = b"\x1b[22;0t"  # pushes the title
_END_SEQUENCE = TERMINAL_RESET_SEQUENCE + b"\x1b[23;0t\r\n\x1b[J"
_FATAL_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


def get_terminal_size() -> tuple[int, int]:
    if not is_interactive():
        raise UsageError(
            "attaching requires a terminal on stdin and stdout; `oko sessions screen` prints a screen"
        )
    columns, rows = os.get_terminal_size(1)
    return columns or 80, rows or 24


def enter_raw_mode(exit_stack: ExitStack) -> None:
    saved_attributes = termios.tcgetattr(0)

    @exit_stack.callback
    def restore_terminal() -> None:
        with suppress(OSError, termios.error):  # the window may have been closed
            termios.tcsetattr(0, termios.TCSAFLUSH, saved_attributes)

    tty.setraw(0, termios.TCSANOW)


def save_screen_state(exit_stack: ExitStack) -> None:
    write_output(START_SEQUENCE)
    exit_stack.callback(restore_screen_state)


def restore_screen_state() -> None:
    with suppress(OSError):
        write_output(_END_SEQUENCE)


def open_signal_pipe(exit_stack: ExitStack) -> int:
    """Returns a descriptor from which each received signal's number can be read."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    exit_stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(write_fd))
    for signal_number in (signal.SIGWINCH, signal.SIGTSTP, *_FATAL_SIGNALS):
        exit_stack.callback(signal.signal, signal_number, signal.signal(signal_number, lambda *_: None))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGWINCH])  # the parent may have blocked it
    return read_fd


def draw_label(text: str) -> None:
    """Draws `text` in reverse video at the right end of the first row, and restores the cursor."""
    columns, _ = get_terminal_size()
    label = f" {escape_control_characters(text)} "[:columns]
    # CAN aborts an incomplete escape sequence, and mode 2026 may be withholding a frame.
    write_output(f"\x18\x1b[?2026l\x1b7\x1b[1;{columns - len(label) + 1}H\x1b[0;7m{label}\x1b8".encode())


def write_output(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()

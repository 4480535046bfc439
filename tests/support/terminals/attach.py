"""Helpers that several test modules share with test_attach.py."""

from tests.support.pty_terminal import PtyTerminal

DETACH_KEY = b"\x1c"
TERMINAL_MODES = {"alternate": 1049, "mouse": 1002, "sgr mouse": 1006, "paste": 2004, "focus": 1004}


def attach_window(oko, *argv, name="a", **options):
    window = PtyTerminal.run_oko(oko, "sessions", "attach", name, *argv, **options)
    window.wait_until(lambda: window.screen.has_bracketed_paste and window.screen.get_text())
    return window


def get_active_modes(window):
    return {name for name, mode in TERMINAL_MODES.items() if window.screen._is_mode_set(mode)}

"""The query for the caller's background colour, and the emulator's report of it."""

import signal
import sys
from contextlib import closing

import pexpect
import pytest

from oko.io.terminal.screen import TerminalScreen

LIGHT_REPLY, ATTRIBUTES_REPLY = b"\x1b]11;rgb:fdfd/F6F6/e3e3\x1b\\", b"\x1b[?62;22c"
# Waits for SIGUSR1, queries, then prints the result and the next line of input.
QUERY_SCRIPT = """
import errno, fcntl, os, signal, termios
from oko.cli import terminal_background
if "DISABLE_TIOCSTI" in os.environ:
    def refuse_ioctl(*_):
        raise OSError(errno.EIO, "disabled")
    fcntl.ioctl = refuse_ioctl
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"\\n")
    can_inject = not input()
except OSError:
    can_inject = False
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", can_inject)
signal.sigwait([signal.SIGUSR1])
attributes = termios.tcgetattr(0)
print("result", terminal_background.query_background(), attributes == termios.tcgetattr(0))
print("input", ascii(line := input()))
if line == "drain":
    print("drained", terminal_background.drain_consumed_keys())
"""


def spawn_query(tmp_path, timeout_seconds=60, **variables):
    env = {"HOME": str(tmp_path), "TERM": "xterm", "OKO_TIMEOUTS": f"terminal_reply={timeout_seconds}"}
    child = pexpect.spawn(sys.executable, ["-c", QUERY_SCRIPT], env=env | variables, timeout=60)
    child.delaybeforesend = None
    child.can_inject = bool(child.expect(["ready False", "ready True"]))
    return closing(child)


@pytest.mark.parametrize(
    ("reply", "timeout_seconds", "expected"),
    [(LIGHT_REPLY + ATTRIBUTES_REPLY, 60, "#fdf6e3"), (ATTRIBUTES_REPLY, 100, "None"), (b"", 0.01, "None")],
)
def test_the_query_ends_at_the_sentinel_or_the_timeout(tmp_path, reply, timeout_seconds, expected):
    with spawn_query(tmp_path, timeout_seconds) as child:
        child.kill(signal.SIGUSR1)
        child.expect_exact("\x1b[c")
        child.send(reply)
        child.expect_exact(f"result {expected} True")
        child.send("next\n")
        child.expect_exact("input 'next'")


@pytest.mark.parametrize("typed_input", ["early", "early\n"])
def test_pending_input_prevents_the_query_and_is_preserved(tmp_path, typed_input):
    with spawn_query(tmp_path) as child:
        child.send(typed_input)
        child.expect_exact("early")
        child.kill(signal.SIGUSR1)
        child.expect_exact("result None True")
        assert b"\x1b" not in child.before
        child.send("\n")
        child.expect_exact("input 'early'")


def test_keys_typed_during_the_query_are_preserved_in_order(tmp_path):
    with spawn_query(tmp_path) as child:
        if not child.can_inject:
            pytest.skip("this kernel has TIOCSTI disabled")
        child.kill(signal.SIGUSR1)
        child.expect_exact("\x1b[c")
        child.send(b"a" + LIGHT_REPLY + b"b" + ATTRIBUTES_REPLY + b"c\n")
        child.expect_exact("result #fdf6e3 True")
        child.expect_exact("input 'abc'")


@pytest.mark.parametrize(("line", "expected"), [("drain", b"drained b'ab'"), ("exit", b"was dropped: 'ab'")])
def test_without_tiocsti_typed_keys_are_either_drained_or_reported(tmp_path, line, expected):
    with spawn_query(tmp_path, DISABLE_TIOCSTI="1") as child:
        child.kill(signal.SIGUSR1)
        child.expect_exact("\x1b[c")
        child.send(b"a" + LIGHT_REPLY + b"b" + ATTRIBUTES_REPLY)
        child.expect_exact("result #fdf6e3 True")
        child.sendline(line)
        child.expect_exact(f"input '{line}'")
        assert child.read().strip().endswith(expected)


@pytest.mark.parametrize(("value", "expected"), [("0;default;15", "#ffffff"), ("15;0", "#000000")])
def test_without_tiocsti_colorfgbg_replaces_the_query(tmp_path, value, expected):
    with spawn_query(tmp_path, DISABLE_TIOCSTI="1", COLORFGBG=value) as child:
        child.kill(signal.SIGUSR1)
        child.expect_exact(f"result {expected} True")
        assert b"\x1b" not in child.before


def test_the_emulator_reports_the_background_with_a_contrasting_foreground():
    replies = []
    with closing(TerminalScreen(20, 3, replies.append)) as screen:
        screen.set_background("#fdf6e3")
        screen.feed(b"\x1b]10;?\x1b\\\x1b]11;?\x1b\\")

        assert replies == [b"\x1b]10;rgb:0000/0000/0000\x1b\\\x1b]11;rgb:fdfd/f6f6/e3e3\x1b\\"]
        assert b"\x1b]1" not in screen.serialize_state()  # a viewer keeps its own colours

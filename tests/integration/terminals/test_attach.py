"""`sessions attach`, tested from the user's terminal."""

import os
import re
import signal
import sys
import termios
from itertools import pairwise

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oko.io.rpc.attach_protocol import QueryFilter
from tests.support.dashboard.terminal import get_terminal_size
from tests.support.faulty_agent import read_agent_log, use_faulty_agent
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal
from tests.support.terminals.attach import DETACH_KEY, TERMINAL_MODES, attach_window, get_active_modes


@pytest.fixture
def agent(oko):
    use_faulty_agent(oko)
    return oko.start("a")


def test_attach_repaints_forwards_keys_and_detaches(oko, agent):
    oko.send("a", "Earlier words.")
    with attach_window(oko) as window:
        window.wait_until_displayed("you: Earlier words.")

        window.write("Typed żółć.".encode(), b"\r")
        window.wait_until_displayed("you: Typed")
        window.write(DETACH_KEY)

        assert window.wait_for_exit() == 0
        assert "[a: detached; `oko sessions attach a` returns to it]" in window.screen.get_text()
    assert read_agent_log(oko, agent, "received") == ["Earlier words.", "Typed żółć."]
    assert oko.get_json("sessions", "messages", "a", "--kind", "user")["messages"][1]["from"] == "operator"


EXIT_CASES = {
    "detach": (lambda oko, window: window.write(DETACH_KEY), 0),
    "detach in kitty's protocol": (lambda oko, window: window.write(b"\x1b[92;5u"), 0),
    "terminated": (lambda oko, window: window.child.terminate(), 143),
    "detach after the service was killed": (
        lambda oko, window: (oko.kill(), window.wait_until_displayed("stale"), window.write(DETACH_KEY)),
        0,
    ),
    "agent killed": (lambda oko, window: os.kill(oko.get_terminal("a")["pid"], signal.SIGKILL), 137),
}


@pytest.mark.parametrize("exit_case", EXIT_CASES)
def test_the_agents_modes_reach_the_terminal_and_every_exit_resets_them(oko, agent, exit_case):
    oko.get_output("sessions", "command", "a", r"/print \x1b[?1049;1002;1006;1004h\x1b[>7u")
    with attach_window(oko) as window:
        window.wait_until(
            lambda: get_active_modes(window) == TERMINAL_MODES.keys() and b"\x1b[=7;1u" in window.output
        )

        trigger_exit, expected_code = EXIT_CASES[exit_case]
        trigger_exit(oko, window)

        assert window.wait_for_exit() == expected_code
        assert get_active_modes(window) == set()
        assert termios.tcgetattr(window.slave) == window.first_settings
        window.screen.feed(b"\x1b[?u")
        assert window._pending_input.endswith(b"\x1b[?0u")


def test_the_repaint_includes_colours_and_scrollback(oko, agent):
    oko.get_output(
        "sessions", "command", "a", r"/print \x1b[99B\x1b[38;2;1;2;3mlong gone\x1b[0m" + r"\r\n" * 60
    )
    assert "long gone" not in oko.get_screen("a")

    with attach_window(oko) as window:
        window.wait_until_displayed("demo agent")

        assert b"\x1b[38;2;1;2;3mlong gone" in window.screen.serialize_state()


def test_mouse_events_and_pastes_are_forwarded_and_a_query_is_answered_once(oko, agent):
    with attach_window(oko) as window:
        window.write(
            b"\x1b[<0;3;4M", b"\x1b[200~one\x1ctwo\x1b[201~", b"\x15", rb"/print \x1b[6n\x1b[c", b"\r"
        )
        window.wait_until(lambda: "\x1b[?62" in "".join(read_agent_log(oko, agent, "read")))
        window.write(b"last")
        window.wait_until_displayed("> last")

    agent_input = "".join(read_agent_log(oko, agent, "read"))
    assert agent_input.startswith("\x1b[<0;3;4M\x1b[200~one\x1ctwo\x1b[201~")
    assert (agent_input.count("R"), agent_input.count("\x1b[?62")) == (1, 1)


def test_the_screen_has_the_size_of_the_viewer_that_typed_last(oko, agent):
    with (
        attach_window(oko, size=(100, 30)) as first_window,
        attach_window(oko, size=(90, 25)) as second_window,
    ):
        assert get_terminal_size(agent) == (90, 25)
        first_window.write(b"one")
        second_window.wait_until_displayed("> one")
        assert get_terminal_size(agent) == (100, 30)

        first_window.resize(60, 10)
        first_window.wait_until(lambda: get_terminal_size(agent) == (60, 10))
        second_window.write(DETACH_KEY)
        first_window.wait_until(lambda: oko.get_terminal("a")["viewers"] == 1)
        first_window.write(DETACH_KEY)
        first_window.wait_until(lambda: get_terminal_size(agent) == (80, 24))


def test_a_read_only_viewer_receives_output_and_has_no_effect(oko, agent):
    with attach_window(oko, "--read-only", "--detach-key", "ctrl+q", size=(50, 5)) as window:
        window.write(b"ignored\r")
        oko.send("a", "Look at this.")
        window.wait_until_displayed("agent: Done.")
        assert get_terminal_size(agent) == (120, 40)

        window.write(b"\x11")
        assert window.wait_for_exit() == 0
    assert read_agent_log(oko, agent, "received") == ["Look at this."]


def test_a_partially_typed_line_is_not_joined_submitted_or_lost(oko, agent):
    os.mkfifo(oko.project / "gate")
    oko.send("a", "run: cat gate")
    with attach_window(oko) as window:
        with open(oko.project / "gate", "w"):
            held_delivery = oko.send("a", "Held.")
            window.write(b"half a li")
            window.wait_until_displayed("> half a li")
        window.wait_until_displayed("agent: Done.")

        assert "someone's draft (half a li)" in oko.send_expecting_failure("a", "Refused.")["cause"]
        window.write(b"ne\r")
        oko.wait_for_delivery(held_delivery["message"], "submitted")
    assert read_agent_log(oko, agent, "received") == ["run: cat gate", "half a line", "Held."]


@pytest.mark.timeouts(proof=2)
def test_keys_typed_during_a_send_are_buffered_until_the_send_completes(oko):
    use_faulty_agent(oko)
    agent = oko.start("a", args=["--fault=drops-return"])
    with attach_window(oko) as window:
        sender = oko.spawn("sessions", "send", "a", "--submit", "--text", "Sent.")
        window.wait_until(lambda: b"> Sent." in window.output)

        window.write(b"my own", b" words")

        assert sender.communicate()[1] == ""
        window.wait_until_displayed("> my own words")
    assert read_agent_log(oko, agent, "received") == ["Sent."]


def test_a_viewer_that_never_reads_blocks_no_agent_and_is_resynchronized(oko, agent):
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    with attach_window(oko) as window, oko.open_feed() as stalled_client:
        stalled_client.request("feed.subscribe", id="a", to="screen")
        initial_rss = service.memory_info().rss

        window.write(b"/flood 50\r")
        oko.wait_for_screen("a", "The flood is over.")

        assert service.memory_info().rss - initial_rss < 25 << 20
        window.wait_until_displayed("The flood is over.")


def is_leased(service, window):
    fd_paths = (f"/proc/{service.pid}/fd/{name}" for name in os.listdir(f"/proc/{service.pid}/fd"))
    return os.ttyname(window.slave) in map(os.path.realpath, fd_paths)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_leased_terminal_needs_no_client_and_is_taken_back_from_a_frozen_service(oko, agent):
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    with attach_window(oko) as window:
        client = psutil.Process(window.child.pid)

        def freeze_during_lease(process):
            """A lease that is current once `process` has stopped stays so."""
            process.suspend()
            poll_until(lambda: process.status() == psutil.STATUS_STOPPED)
            return is_leased(service, window) or process.resume()

        window.wait_until(lambda: freeze_during_lease(client))
        window.write(b"direct")
        window.wait_until_displayed("> direct")
        client.resume()

        try:
            window.wait_until(lambda: freeze_during_lease(service))
            window.write(b" late", DETACH_KEY)
            assert window.wait_for_exit() == 0
            assert termios.tcgetattr(window.slave) == window.first_settings
            window.write(b"for the shell\r")
        finally:
            service.resume()

        poll_until(lambda: not is_leased(service, window))
        oko.wait_for_screen("a", "> direct late")
        window.wait_until_displayed("for the shell")
        assert b"late" not in window.output
        assert os.read(window.slave, 100) == b"for the shell\n"


def test_ctrl_z_suspends_the_command_and_not_the_agent(oko, agent):
    with PtyTerminal(["bash", "--norc", "-i"], oko.env | {"TERM": "xterm-256color"}, oko.project) as window:
        window.write(b"oko sessions attach a\r")
        window.wait_until_displayed("demo agent")

        window.write(b"\x1a")
        window.wait_until_displayed("Stopped")
        window.write(b"fg\r")

        window.wait_until(
            lambda: (
                window.screen.lines[0].startswith("Oko's demo") and "Stopped" not in window.screen.get_text()
            )
        )
        window.write(b"back")
        window.wait_until_displayed("> back")
    assert "".join(read_agent_log(oko, agent, "read")) == "back"


def test_start_attach_forwards_the_size_input_and_exit_status(oko):
    with PtyTerminal.run_oko(
        oko, "sessions", "start", "--harness", "demo", "--attach", size=(90, 20)
    ) as window:
        window.wait_until_displayed("demo agent")
        assert get_terminal_size(oko.register_for_cleanup(oko.get_terminal("demo-1"))) == (90, 20)

        window.write(b"die: 7\r")

        assert window.wait_for_exit() == 7


def test_an_agent_receives_the_background_of_the_starting_terminal_or_else_of_the_latest_launch(oko):
    def read_background(name):
        query = r"printf '\033]11;?\033\\' >/dev/tty"
        oko.send(name, f"run: {query}")
        agent = oko.register_for_cleanup(oko.get_terminal(name))

        def find_reply():
            return re.search(r"rgb:([0-9a-f/]{14})", "".join(read_agent_log(oko, agent, "read")))

        poll_until(find_reply, "the emulator's reply")
        return find_reply()[1]

    use_faulty_agent(oko)
    with PtyTerminal.run_oko(oko, "sessions", "start", "--harness", "demo", "--name", "a") as window:
        window.screen.set_background("#fdf6e3")
        assert window.wait_for_exit() == 0
        assert termios.tcgetattr(window.slave) == window.first_settings
    oko.start("b")

    assert read_background("a") == read_background("b") == "fdfd/f6f6/e3e3"


def test_without_a_terminal_no_agent_is_started_or_attached(oko):
    assert "requires a terminal" in oko.run_expecting_error(
        "sessions", "start", "--harness", "demo", "--attach", code=2
    )
    assert oko.get_json("sessions", "terminals")["terminals"] == []


TERMINAL_QUERIES = [
    b"\x1b[c",
    b"\x1b[6n",
    b"\x1b[?u",
    b"\x1b[>q",
    b"\x1b[?2026$p",
    b"\x1b]11;?\x07",
    b"\x1bP+q544e\x1b\\",
]
NON_QUERIES = [b"text", b"\x1b[31m", b"\x1b]2;why;?\x07", b"\x1b[?2004h", b"\x1b[>7u", b"\x1b[2 q", b"\x1b7"]


@given(st.lists(st.sampled_from(TERMINAL_QUERIES + NON_QUERIES)), st.data())
def test_queries_are_filtered_for_any_chunking_of_the_output(fragments, data):
    output, query_filter = b"".join(fragments), QueryFilter()
    split_offsets = sorted(data.draw(st.sets(st.integers(0, len(output)))) | {0, len(output)})

    filtered_output = b"".join(query_filter.feed(output[start:end]) for start, end in pairwise(split_offsets))

    assert filtered_output == b"".join(fragment for fragment in fragments if fragment in NON_QUERIES)

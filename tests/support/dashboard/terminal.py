"""A client of the `terminal.*` operations, and a program that records its raw input."""

import json
import termios
import time
from base64 import b64decode

from oko.io.system.agent_process import get_process_tty
from oko.io.terminal.screen import TerminalScreen
from tests.support.oko import TIMEOUT_SECONDS
from tests.support.polling import poll_until

_RECORDER_COMMAND = ["sh", "-c", "stty raw -echo; : > keys; echo ready; exec cat >> keys"]


def start_recorder(oko, name="a"):
    """Starts a plain program that appends its input to the project's file `keys`."""
    oko.write(
        "config.toml", f"[harness.recorder]\ncommand = {json.dumps(_RECORDER_COMMAND)}\nidleAfter = 0.1"
    )
    agent = oko.register_for_cleanup(
        oko.get_json("sessions", "start", "--harness", "recorder", "--name", name)
    )
    poll_until((oko.project / "keys").exists, "the recorder to start")
    return agent


def wait_for_keys(oko, expected):
    """Waits for as many bytes as `expected` has, so that a mismatch is shown."""
    path = oko.project / "keys"
    poll_until(lambda: path.stat().st_size >= len(expected), f"the keys {expected[:200]!r}")
    assert path.read_bytes() == expected


def write_agent_output(agent, output):
    with open(get_process_tty(agent["pid"]), "wb") as terminal:
        terminal.write(output)


def get_terminal_size(agent):
    with open(get_process_tty(agent["pid"])) as terminal:
        return termios.tcgetwinsize(terminal)[::-1]


def wait_for_size(agent, expected):
    poll_until(lambda: get_terminal_size(agent) == expected, f"a terminal of {expected}")


class TerminalStreamClient:
    """Feeds a stream's output to an emulator, as the page does."""

    def __init__(self, feed, target):
        self._feed = feed
        self.response = feed.request("terminal.open", id=target)["result"]
        self._write_count = 0
        self.screen = None
        self.read_output()

    def request(self, method, **params):
        return self._feed.request(f"terminal.{method}", stream=self.response["stream"], **params)

    def read_output(self):
        self.output = self.request("read")["result"]
        if self.output["size"]:
            self.screen = TerminalScreen(*self.output["size"])
        self.screen.feed(b64decode(self.output["data"]))

    def read_until(self, predicate):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not predicate():
            assert time.monotonic() < deadline, f"timed out with this screen:\n{self.screen.get_text()}"
            self.read_output()

    def wait_until_displayed(self, text):
        self.read_until(lambda: text in self.screen.get_text())

    def write_keys(self, keys):
        """Does not wait for a reply."""
        params = {"stream": self.response["stream"], "index": self._write_count, "keys": keys}
        self._feed.socket.send(json.dumps({"method": "terminal.write", "params": params}))
        self._write_count += 1

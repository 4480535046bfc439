"""The suite that every harness must pass, on its real CLI.

A launch costs seconds, so each test runs several `check_` functions on one agent. Each of those starts
and ends with an idle agent and an empty composer, unless it says otherwise.
"""

import json
import os

import pytest

from tests.support.capabilities import has_capability
from tests.support.model_server import Gate, Step
from tests.support.real_clis import HARNESS_NAMES


class RealAgent:
    """The agent named `a`."""

    def __init__(self, oko, clis, model, harness):
        self.oko, self.clis, self.model, self.harness = oko, clis, model, harness
        self.profile = clis.get_profile(harness)
        self.has_channel = self.has_capability("Channel")
        self._read_count = 0

    def has_capability(self, column):
        return has_capability(self.harness, column)

    def configure(self, **settings):
        self.has_channel &= settings.get("channel", True)
        lines = (f"harness.{self.harness}.{key} = {json.dumps(value)}" for key, value in settings.items())
        self.oko.write("config.toml", "\n".join(lines))

    def start(self, *arguments, **options):
        return self.oko.start("a", *arguments, harness=self.harness, **options)

    def run_command(self, verb, *arguments):
        return self.oko.get_json("sessions", verb, "a", *arguments)

    def press_keys(self, *keys):
        self.oko.get_output("sessions", "keys", "a", *keys)

    def wait_until_idle(self):
        self.oko.wait_until_idle("a")

    def run_turn(self, text, *arguments):
        self.oko.deliver_message("a", text, *arguments)
        self.wait_until_idle()

    def start_turn(self, keyword, *steps):
        self.model.set_script(keyword, *steps)
        return self.oko.send("a", f"{keyword} now")

    def start_blocked_request(self, keyword):
        """Returns the gate at which the model holds its response."""
        self.start_turn(keyword, Step(say="Too late.", gate=(gate := Gate())))
        gate.wait_until_reached()
        return gate

    def start_blocked_call(self, keyword, *later_steps):
        """Returns an open FIFO, once a shell call reads it. Closing it ends the call."""
        os.mkfifo(path := self.oko.project / keyword.lower())
        self.start_turn(keyword, Step(shell=f"cat {path.name}"), *later_steps)
        return open(path, "w")

    def read_texts(self, session=""):
        return [text.strip() for text in self.clis.read_operator_texts(self.harness, session)]

    def read_new_texts(self):
        """The messages in the transcripts since the previous call, exactly as the CLI recorded them."""
        texts = self.clis.read_operator_texts(self.harness)
        new_texts, self._read_count = texts[self._read_count :], len(texts)
        return new_texts

    def format_model_requests(self):
        return str([request.body for request in self.model.requests])


@pytest.fixture(params=HARNESS_NAMES)
def harness(request):
    return request.param


@pytest.fixture
def agent(oko, clis, model, harness):
    return RealAgent(oko, clis, model, harness)

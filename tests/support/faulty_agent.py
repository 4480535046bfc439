"""The demo agent with faults seen in real CLIs. Its event log is the oracle for Oko's reports.

`use_faulty_agent(oko)` makes `--harness demo` run this file; each `--fault NAME[=NUMBER]` enables one fault.
"""

import json
import os
import random
import select
import sys
import time
lazy from pathlib import Path

if __name__ == "__main__":  # `python -I -S` skips site-packages
    sys.path.append(os.path.abspath(f"{__file__}/../../.."))

from oko.demo_agent.agent import Agent, main
from oko.demo_agent.dialog import Dialog
from oko.demo_agent.keys import STEER_KEY
from oko.demo_agent.screen import BUSY_TEXT
from oko.demo_agent.transcript import Transcript


def use_faulty_agent(oko, extra_config=""):
    command = json.dumps([sys.executable, "-I", "-S", __file__])
    oko.write("config.toml", f"{extra_config}\n[harness.demo]\ncommand = {command}\n")


def read_agent_log(oko, agent, *kinds):
    """Returns the values of the logged events whose kind is in `kinds`."""
    lines = (oko.home / f"agent-{agent['pid']}.log").read_text().split("\n")[:-1]
    return [value for kind, value in map(json.loads, lines) if kind in kinds]


class FaultyAgent(Agent):
    def __init__(self, options):
        self.faults = {
            name: float(value or 1) for name, _, value in (option.partition("=") for option in options.fault)
        }
        self.rng = random.Random(self.faults.get("chaos"))
        self.log_file = os.open(f"{os.environ['HOME']}/agent-{os.getpid()}.log", os.O_WRONLY | os.O_CREAT)
        self.pasted_at = 0.0
        self.menu = False
        self.sessions = []  # the id and the path of each session so far
        self.next_session = None  # opened when the current turn ends
        super().__init__(options)
        self.log("env", dict(os.environ))
        self.log("args", sys.argv[1:])

    def log(self, kind, value):
        os.write(self.log_file, json.dumps([kind, value]).encode() + b"\n")

    def should_inject(self, fault, probability=0.0):
        """True NUMBER times for a requested `fault`; under `chaos`, also true with `probability`."""
        if self.faults.get(fault, 0) >= 1:
            self.faults[fault] -= 1
            return True
        return "chaos" in self.faults and self.rng.random() < probability

    def begin_session(self, transcript):
        self.sessions.append((transcript.session, transcript.path))
        super().begin_session(transcript)

    def add_response(self, stop, *content, **fields):
        """A user may have queued `/clear` or `/resume` during the turn."""
        super().add_response(stop, *content, **fields)
        if stop != "stop":
            return
        if not os.path.exists(f"{os.environ['HOME']}/no-switches") and self.should_inject("switches", 0.02):
            self.next_session = self.rng.choice([(), self.sessions[0]]) if "chaos" in self.faults else ()
        if self.next_session is not None:
            self.transcript.flush()
            self.log("switched", None)
            self.begin_session(Transcript(*self.next_session))
            self.next_session = None

    def wait_for_input(self):
        if "start-up-spinner" in self.faults:
            time.sleep(self.faults.pop("start-up-spinner"))
        elif "ticks" in self.faults and not select.select([0], [], [], self.faults["ticks"])[0]:
            pass  # triggers a redraw
        elif "chaos" in self.faults and self.dialog and not select.select([0], [], [], 0.3)[0]:
            self.log("withdrawn", self.dialog.argument)
            self.dialog = None
            self.abort_turn("Nobody answered")
        elif "reads" in self.faults:
            self.feed_input(os.read(0, int(self.faults["reads"])) or sys.exit())
        else:
            if "pause" in self.faults or self.should_inject("", 0.01):
                select.select([0, self.shell_call.output_fd] if self.shell_call else [0], [], [])
                time.sleep(self.faults.get("pause") or self.rng.choice([0.05, 0.05, 0.3, 0.3, 2.5]))
            super().wait_for_input()

    def feed_input(self, data):
        if "chaos" not in self.faults:
            self.log("read", data.decode("latin-1"))
        if self.should_inject("dies", 0.0005):
            self.log("died", None)
            os._exit(3)
        if not self.should_inject("drops-read", 0.002):
            super().feed_input(data)

    def handle_paste(self, text):
        super().handle_paste(text)
        self.pasted_at = time.monotonic()
        if not self.dialog and not self.shell_call and self.should_inject("dialog-on-paste", 0.005):
            self.dialog = Dialog("ask", "touch approved")

    def handle_key(self, key):
        is_in_paste_window = time.monotonic() - self.pasted_at < self.faults.get("paste-window", 0)
        if key == b"\r" and not self.dialog and is_in_paste_window:
            self.draft += "\n" * ("return-is-text" in self.faults)
        elif key in (b"\r", STEER_KEY) and not self.dialog and self.should_inject("drops-return", 0.005):
            pass
        elif key == b"\r" and not self.dialog and self.should_inject("hangs-on-return", 0.001):
            time.sleep(self.faults.get("hang", 2.5))
            super().handle_key(key)
        elif key == b"\r" and self.should_inject("blocks-on-return"):
            Path("return-gate").read_bytes()  # a FIFO in the project directory
            super().handle_key(key)
        else:
            super().handle_key(key)

    def submit_text(self, text):
        if text == "/menu":
            self.menu = True
        elif text.startswith("/resume "):
            session = text.split()[1]
            (path,) = Path(self.transcript.path).parent.glob(f"*_{session}.jsonl")
            self.next_session = session, str(path)
        elif text.startswith("/flood "):
            for _ in range(int(text.split()[1]) * 16):
                os.write(1, b"flood of output" * 4369)
            self.history = ["The flood is over."]
        elif text.startswith("/print "):
            os.write(1, text.removeprefix("/print ").encode().decode("unicode_escape").encode("latin-1"))
        else:
            super().submit_text(text[100:] if self.should_inject("loses-start") else text)

    def run_next_step(self):
        for text in self.queued_texts:
            self.log("received", text)
            self.log("arrived", [text, self.transcript.session])
        super().run_next_step()

    def abort_turn(self, cause):
        """Codex shows an idle screen before it begins a turn with its queued redirects."""
        steering_texts, self.queued_texts = self.queued_texts, []
        super().abort_turn(cause)
        if steering_texts:
            self.transcript.flush()
            self.draw_screen()
            time.sleep(self.faults.get("rests-after-abort", 0))
            self.queued_texts = [] if self.should_inject("forgets-redirects") else steering_texts
        if self.queued_texts:
            self.run_next_step()

    def answer_dialog(self, dialog, is_allowed):
        self.log("answered", [dialog.argument, is_allowed])
        super().answer_dialog(dialog, is_allowed)

    def draw_screen(self):
        if "draws-late" in self.faults and not self.draft:
            time.sleep(self.faults["draws-late"])
        super().draw_screen()

    def render_rows(self):
        if self.menu:
            return ["Pick up where you left off?", "* certainly", "  never", ""]
        rows = super().render_rows()
        if "start-up-spinner" in self.faults:
            return [*rows[:-1], BUSY_TEXT]
        return [*rows[:-1], "pondering" if self.shell_call and "new-spinner" in self.faults else rows[-1]]


if __name__ == "__main__":
    main(FaultyAgent, "fault")

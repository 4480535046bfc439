"""Redirects sent to a real CLI as its permission dialog opens. Each arrives once and answers no dialog."""

import random
import threading
import time
from collections import Counter

from tests.support.model_server import Gate, Step


def run_trial(oko, clis, model, harness, round_count, seed=1):
    """Returns how many redirects were sent before their dialog was known to be open, and how many after.

    The agent `a` must be running, and ask for permission.
    """
    rng, texts, counts = random.Random(seed), [], Counter()
    # `offset` increases after a send that preceded the dialog and decreases otherwise, so the send times
    # converge on the time at which the dialog opens.
    offset, step = 0.0, 0.08
    for round_index in range(round_count):
        oko.call("sessions.wait", ids=["a"], until="idle", timeout=60)
        model.set_script(
            f"ASK{round_index}.", Step(shell="touch redirected", approval=True, gate=(gate := Gate()))
        )
        oko.call("sessions.send", id="a", text=f"ASK{round_index}.", submit=True)
        gate.wait_until_reached()
        delay_seconds = offset + rng.uniform(-0.01, 0.01)
        gate_timer = threading.Timer(max(-delay_seconds, 0), gate.open)
        gate_timer.start()
        time.sleep(max(delay_seconds, 0))
        was_open = oko.get_terminal("a")["state"] == "dialog"
        texts.append(f"y 1 yes, redirect {round_index}.")
        report = oko.call("sessions.send", id="a", text=texts[-1], submit=True, now=True)
        gate_timer.join()
        assert report["failed"] == []
        _deny_dialog(oko, clis.get_profile(harness))
        oko.wait_for_delivery(report["sent"][0]["message"], "submitted")
        counts["after" if was_open else "before"] += 1
        offset += -step if was_open else step
        step = max(step * 0.8, 0.005)

    oko.wait_until_idle("a")
    assert not (oko.project / "redirected").exists()
    assert [text for text in clis.read_operator_texts(harness) if "redirect" in text] == texts
    return counts


def _deny_dialog(oko, profile):
    """The dialog must still be open, unless the CLI drops a call that a redirect precedes."""
    state = oko.wait_until(
        lambda: (agent_state := oko.get_terminal("a")["state"]) != "working" and agent_state
    )
    assert state == "dialog" or profile.drops_call_at_redirect, oko.get_screen("a")
    if state == "dialog":
        oko.call("sessions.answer", id="a", decision="deny")

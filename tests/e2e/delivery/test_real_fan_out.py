"""Faults of single targets in a delivery to real CLIs."""

import json
import os
import signal

import psutil
import pytest

from tests.support.harness.codex_server import find_codex_server
from tests.support.model_server import Gate, Step
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis
from tests.support.terminals.stalled_service import suspend_process

HARNESS_NAMES = ("claude", "codex", "omp", "pi")
FAN_OUT_ARGV = ("sessions", "send", "--executors-of", "lead", "--defect", "new", "--submit", "--text")


@pytest.fixture
def executors(oko, clis):
    oko.start("lead", "--role", "supervisor")
    return {harness: oko.start(harness, "--supervisor", "lead", harness=harness) for harness in HARNESS_NAMES}


def send_to_executors(oko, text):
    return oko.run(*FAN_OUT_ARGV, text)


def count_operator_texts(clis):
    return [len(clis.read_operator_texts(harness)) for harness in HARNESS_NAMES]


def wait_until_all_submitted(oko, result):
    """Returns the sent rows. OMP records a first message only with its reply, so a row may be queued."""
    rows = json.loads(result.stdout)["sent"]
    for row in rows:
        oko.wait_for_delivery(row["message"], "submitted")
    return rows


@needs_real_clis
@pytest.mark.timeouts(channel_command=100)
def test_a_killed_and_a_stopped_executor_block_no_other_executor(oko, clis, executors):
    end(executors["claude"]["pid"])
    os.kill(executors["codex"]["pid"], signal.SIGSTOP)
    poll_until(lambda: psutil.Process(executors["codex"]["pid"]).status() == psutil.STATUS_STOPPED)

    result = send_to_executors(oko, "Fix the parser.")

    assert result.returncode == 1
    completed_text, failure_text = result.stderr.split("; failed: ")
    assert (
        completed_text == f"completed {executors['omp']['session']} (omp), {executors['pi']['session']} (pi)"
    )
    assert "has ended" in failure_text
    assert "stopped by a signal" in failure_text
    wait_until_all_submitted(oko, result)
    assert count_operator_texts(clis) == [0, 0, 1, 1]

    # Oko does not detect a stopped app-server, so Codex's delivery stays pending while the later ones arrive.
    os.kill(executors["codex"]["pid"], signal.SIGCONT)
    with suspend_process(find_codex_server(executors["codex"]["pid"]).pid):
        sender = oko.spawn(*FAN_OUT_ARGV, "Fix the lexer.")
        poll_until(lambda: count_operator_texts(clis) == [0, 0, 2, 2], "the messages to OMP and pi")
        assert sender.poll() is None
    assert [row["name"] for row in json.loads(sender.communicate()[0])["sent"]] == ["codex", "omp", "pi"]


@needs_real_clis
@pytest.mark.timeouts(proof=2)
def test_a_first_message_not_yet_in_the_transcript_is_queued_and_proved_later(oko, clis, model):
    oko.start("agent", harness="omp")
    model.set_script("THINK", Step(say="Thought.", gate=(gate := Gate())))

    row = oko.send("agent", "THINK hard")

    assert row["delivery"] == "queued"
    gate.open()
    oko.wait_for_delivery(row["message"], "submitted")

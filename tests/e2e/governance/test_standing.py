"""Standing, from real git history and real compiler output.

gcc and mypy run in the test. `recorded/` has the output of rustc 1.95 and tsc 7.1, and its sources.
"""

import os

import pytest

from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis


@needs_real_clis
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_commit_is_attributed_when_the_command_ends_after_the_tool_result(oko, clis, model, repo, harness):
    os.mkfifo(tests_fifo := oko.project / "tests")
    os.mkfifo(done_fifo := oko.project / "done")
    command = f"cat {tests_fifo} && sleep 1 && {repo.prepare_commit('x', 'fixed')}; echo > {done_fifo}"
    call = {
        "claude": ("Bash", {"command": command, "run_in_background": True}),
        "codex": ("exec_command", {"cmd": command, "yield_time_ms": 250}),
    }
    model.set_script("FIX", Step(tool=call[harness]), Step(say="It runs."))
    session = oko.start("a", "--text", "FIX it", harness=harness)["session"]
    oko.wait_until(lambda: "It runs." in oko.get_output("sessions", "messages", "a"))
    tests_fifo.write_text("pass")
    done_fifo.read_text()

    marks = oko.get_json("defects", "record", "--title", "One", "--found-in", "HEAD")["marks"]

    assert [entry["session"] for entry in marks] == [session]

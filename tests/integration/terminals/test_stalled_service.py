"""Agents keep working while the service is stopped, and their output arrives complete and in order."""

import os
import random
import re
import sys

import psutil
import pytest

from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.terminals.faults import limit_resource
from tests.support.terminals.stalled_service import get_pid, suspend_process

# Prints consecutive numbers until the file `stop` exists. `progress` grows by a byte for each 100, up to the
# size of the file `quota`.
COUNTER_SCRIPT = """
import os, time
with open("/dev/tty", "w") as tty, open("progress", "ab", buffering=0) as progress:
    while not os.path.exists("stop"):
        if (batch := progress.tell()) < os.path.getsize("quota"):
            print(*(f"<{100 * batch + index}>" for index in range(100)), file=tty, flush=True)
            progress.write(b".")
        time.sleep(0.001)
open("stopped", "w").close()
"""
PTY_OVERFLOW_BATCH_COUNT = 200  # about 170 KB, where a PTY holds 68 KB at most
EXTRA_BATCH_COUNT = 40  # printed during the test's next step; the journal must stay below its 1 MB threshold


class Counter:
    def __init__(self, oko):
        self._oko, self._progress_path = oko, oko.project / "progress"
        self._progress_path.touch()
        (oko.project / "quota").touch()
        (oko.project / "counter.py").write_text(COUNTER_SCRIPT)
        self._journal = oko.state / "terminals" / oko.start("a")["id"] / "journal"
        oko.send("a", f"run: {sys.executable} counter.py\nsay: Finished.")
        self.wait_for_batches(1)

    def wait_for_batches(self, batch_count):
        expected_size = self._progress_path.stat().st_size + batch_count
        os.truncate(self._oko.project / "quota", expected_size + EXTRA_BATCH_COUNT)
        poll_until(lambda: self._progress_path.stat().st_size >= expected_size, "the agent to print more")

    def stop(self):
        (self._oko.project / "stop").touch()
        poll_until((self._oko.project / "stopped").exists, "the counter to stop")

    def stop_during_stall(self):
        self.stop()
        (spool,) = self._journal.parent.glob("spool-*")
        poll_until(lambda: b"agent: Finished." in spool.read_bytes(), "the answer to be spooled")

    def read_numbers(self):
        """Reads the raw journal, which contains no snapshot yet."""
        return list(map(int, re.findall(rb"<(\d+)>", self._journal.read_bytes())))

    def list_expected_numbers(self):
        return list(range(100 * self._progress_path.stat().st_size))


def test_output_is_complete_and_ordered_after_repeated_stops(oko):
    counter = Counter(oko)
    service_pid, rng = get_pid(oko, "service"), random.Random(1)

    for _ in range(3):
        with suspend_process(service_pid):
            counter.wait_for_batches(PTY_OVERFLOW_BATCH_COUNT)
        counter.wait_for_batches(rng.randrange(20))
    counter.stop()

    oko.wait_for_screen("a", "agent: Finished.")
    assert counter.read_numbers() == counter.list_expected_numbers()
    poll_until(lambda: not list(oko.state.glob("terminals/*/spool-*")), "the spool to be removed")


@pytest.mark.parametrize("process", ["service", "keeper"])
def test_spooled_output_survives_a_kill_during_the_stop(oko, process):
    counter = Counter(oko)
    target_pid = get_pid(oko, process)

    with suspend_process(get_pid(oko, "service")):
        counter.wait_for_batches(PTY_OVERFLOW_BATCH_COUNT)
        counter.stop_during_stall()
        expected_numbers = counter.list_expected_numbers()[-100 * PTY_OVERFLOW_BATCH_COUNT :]
        end(target_pid)
        if process == "service":
            poll_until(
                lambda: not list(oko.state.glob("terminals/*/spool-*")), "the keeper to move the spool"
            )
            assert counter.read_numbers()[-len(expected_numbers) :] == expected_numbers

    oko.get_output("up")
    oko.wait_for_screen("a", "agent: Finished.")
    oko.deliver_message("a", "Still there?")


def test_an_agent_that_exits_during_the_stop_retains_its_last_screen(oko):
    counter = Counter(oko)
    agent_pid = oko.get_terminal("a")["pid"]

    with suspend_process(get_pid(oko, "service")):
        counter.wait_for_batches(PTY_OVERFLOW_BATCH_COUNT)
        counter.stop_during_stall()
        end(agent_pid)

    oko.wait_for_state("a", "ended")
    assert "agent: Finished." in oko.get_screen("a")


@pytest.mark.linux
def test_an_agent_continues_running_and_is_redrawn_when_the_spool_cannot_be_written(oko):
    counter = Counter(oko)

    with (
        limit_resource(get_pid(oko, "keeper"), psutil.RLIMIT_FSIZE, 0),
        suspend_process(get_pid(oko, "service")),
    ):
        counter.wait_for_batches(PTY_OVERFLOW_BATCH_COUNT)
        counter.stop()

    oko.wait_for_screen("a", "agent: Finished.")
    oko.deliver_message("a", "Still there?")

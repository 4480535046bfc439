import subprocess
import sys

# Each process that returns from `spawn_agent` creates a file named after its pid.
SPAWNER_SCRIPT = """
import contextlib, os, pathlib
from oko.io.keeper.spawning import spawn_agent
with contextlib.suppress(Exception):
    pid, _, _ = spawn_agent(["/usr/bin/true"], {}, "/no/such/folder", (80, 24), None)
    os.waitpid(pid, 0)
pathlib.Path(str(os.getpid())).touch()
"""


def test_a_child_that_fails_before_exec_does_not_continue_as_a_second_keeper(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SPAWNER_SCRIPT], cwd=tmp_path) as spawner_process:
        pass

    assert [path.name for path in tmp_path.iterdir()] == [str(spawner_process.pid)]

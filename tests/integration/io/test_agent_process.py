import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from oko.io.system.agent_process import LocalProcess

LAUNCHER_SCRIPT = """
import subprocess, sys
waits = "import sys; held = open(sys.argv[1], 'w'); print(flush=True); sys.stdin.read()"
children = []
for name in ("worker", "tool"):
    children.append(subprocess.Popen([sys.executable, "-c", waits, name], start_new_session=name == "tool"))
for child in children:
    child.wait()
"""


@pytest.fixture
def launcher(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", LAUNCHER_SCRIPT], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.read(2)
        yield LocalProcess(process.pid, "/dev/null", str(tmp_path), {})


def test_the_process_tree_and_open_files_include_child_processes(launcher, tmp_path):
    assert launcher.list_process_tree()[0] == launcher.pid
    assert len(launcher.list_process_tree()) == 3
    assert {str(tmp_path / "worker"), str(tmp_path / "tool")} <= set(launcher.list_open_files())


@pytest.mark.parametrize(("member", "is_agent_stopped"), [(0, True), (1, True), (2, False)])
def test_a_stopped_worker_stops_the_agent_and_a_stopped_tool_does_not(launcher, member, is_agent_stopped):
    assert not launcher.is_stopped()
    process = psutil.Process(launcher.list_process_tree()[member])
    process.send_signal(signal.SIGSTOP)
    try:
        while process.status() != psutil.STATUS_STOPPED:
            time.sleep(0.001)
        assert launcher.is_stopped() == is_agent_stopped
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_stale_file_of_an_earlier_process_is_not_read(launcher, tmp_path):
    path = tmp_path / "registry"
    assert launcher.read_text(str(path)) is None
    path.write_text("mine")
    assert launcher.read_text(str(path)) == "mine"
    os.utime(path, (time.time() - 60,) * 2)
    assert launcher.read_text(str(path)) is None


def test_an_exited_process_has_no_children_or_open_files(tmp_path):
    with subprocess.Popen(["true"]) as exited_process:
        pass
    process = LocalProcess(exited_process.pid, "/dev/null", str(tmp_path), {})
    assert (process.list_process_tree(), process.list_open_files(), process.is_stopped()) == (
        [exited_process.pid],
        [],
        False,
    )

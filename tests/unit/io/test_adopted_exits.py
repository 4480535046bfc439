"""The exit status of an agent that is not the keeper's child."""

import os
import re
import selectors
import subprocess

import pytest

from oko.io.keeper.adopted_exits import AdoptedExitWatcher


@pytest.mark.linux
@pytest.mark.parametrize(("script", "expected_status"), [("exit 7", 7), ("kill -KILL $$", -9)])
def test_the_status_is_reported_once_another_process_has_reaped_the_agent(script, expected_status):
    is_supported = [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [6, 15]
    statuses = {}
    with selectors.DefaultSelector() as selector, subprocess.Popen(["sh", "-c", script]) as process:
        watcher = AdoptedExitWatcher(selector, statuses.__setitem__)
        watcher.watch_agent("t", process.pid)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert selector.select(0) == []  # a zombie must not make the keeper spin

        process.wait()
        for key, _ in selector.select(0):
            key.data()

    assert statuses == {"t": expected_status} or not (is_supported or statuses)

"""Helpers that several test modules share with test_stalled_service.py."""

import os
import signal
from contextlib import contextmanager, suppress


def get_pid(oko, process):
    return oko.call("service.status")[process]["pid"]


@contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)

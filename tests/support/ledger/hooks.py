"""Helpers that several test modules share with test_hooks.py."""

import signal
from contextlib import contextmanager

import psutil


@contextmanager
def freeze_service(oko):
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    service.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.send_signal(signal.SIGCONT)

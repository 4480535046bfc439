"""Daemons that serve every session of a CLI. One descends from the agent that first needed it."""

from contextlib import suppress

import psutil

from oko.harness import load_harnesses


def is_shared_daemon(pid: int) -> bool:
    """Any harness counts, since an agent's tool can run another CLI."""
    with suppress(psutil.Error, OSError):
        argv = psutil.Process(pid).cmdline()
        return any(harness.traits.is_shared_daemon(argv) for harness in load_harnesses().values())
    return False

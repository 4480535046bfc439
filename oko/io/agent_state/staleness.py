"""Whether a dialog outside Oko may have invalidated the stored ranking. Uses only the standard library."""

import json
import os
from contextlib import suppress

from oko.core.attention import STATE_DIRECTORY
from oko.harness import load_harnesses
from oko.io.storage.ranking_file import load_ranking
from oko.io.system.home import Home


def is_ranking_stale(home: Home, ranking_path: str) -> bool:
    """True if a live process may be at a dialog, or if the ranking shows one, which may have closed."""
    agents = load_ranking(ranking_path)["agents"] if os.path.lexists(ranking_path) else []
    assert isinstance(agents, list)
    if any(agent.get("state") == "dialog" and not agent.get("terminal") for agent in agents):
        return True
    claude_directory = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.join(home.user_home, ".claude")
    for directory in (home.get_path(STATE_DIRECTORY), os.path.join(claude_directory, "sessions")):
        with suppress(OSError), os.scandir(directory) as entries:
            reports = (entry for entry in entries if entry.name.endswith(".json") and entry.is_file())
            if any(map(_has_open_dialog, reports)):
                return True
    # Whether such a process is at a dialog is only in its transcript.
    env = {**os.environ, "HOME": home.user_home}
    pids = (*harness.transcripts.list_locking_pids(env) for harness in load_harnesses().values())
    return any(map(_is_running, pids))


def _is_running(pid: int) -> bool:
    with suppress(OSError):
        return os.getpgid(pid) >= 0
    return False


def _has_open_dialog(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        os.getpgid(int(entry.name.removesuffix(".json").partition("-")[0]))  # raises if it has exited
        with open(entry, "rb") as file:
            report = json.load(file)
        dialogs = report.get("dialogs", ())
        return report.get("status") == "waiting" or any(not dialog.get("closedAt") for dialog in dialogs)
    return False

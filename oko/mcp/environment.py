"""The environment of an agent that an MCP tool starts."""

import os
from contextlib import suppress

import psutil

from oko.client import AsyncClient
from oko.io.system.environment import select_settings
from oko.io.system.processes import list_ancestor_pids


async def read_agent_environment(client: AsyncClient) -> dict[str, str]:
    """Returns the environment of the agent that runs this server, if Oko started it, or else the server's.

    The server's own is not the agent's: Codex passes it only a few variables, and its configuration may add
    some that are meant for it alone.
    """
    terminals = (await client.acall("sessions.terminals", {}))["terminals"]
    agent_pids = {terminal["pid"] for terminal in terminals if terminal["state"] != "ended"}
    if pid := next((pid for pid in list_ancestor_pids(os.getpid()) if pid in agent_pids), None):
        with suppress(psutil.Error, OSError):
            if env := psutil.Process(pid).environ():
                return env | select_settings(os.environ, None)
    return dict(os.environ)

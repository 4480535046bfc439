"""The app-server that Oko's launcher starts beside Codex's TUI."""

from contextlib import suppress

import psutil


def find_codex_server(agent_pid):
    servers = []
    for process in psutil.Process(agent_pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Codex also runs short-lived children, such as git
            if process.cmdline()[1:2] == ["app-server"]:
                servers.append(process)
    (server,) = servers
    return server

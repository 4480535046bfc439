"""Oko's private environment variables, and those that mark an agent's processes.

The thin CLI imports this.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from oko.io.system.home import Home
lazy from oko.io.system import sockets

TERMINAL_VARIABLE = "OKO_TERMINAL"
OWNER_VARIABLE = "OKO_TERMINAL_OWNER"  # the state directory of the Oko that owns the terminal
DATABASE_URL_VARIABLE = "OKO_DATABASE_URL"
# The state directory of an Oko whose DATABASE_URL_VARIABLE was not inherited.
WITHHELD_VARIABLE = "OKO_DATABASE_WITHHELD"
TERMINAL_MARKER_VARIABLES = (TERMINAL_VARIABLE, OWNER_VARIABLE)
SETTINGS_SOCKET = "settings.sock"

_VARIABLE_PREFIX = "OKO_"
_KEEPER_TIMEOUT_SECONDS = 2.0
# A shell or a git hook may have set these, to point git at another repository or to change its pathspecs.
_REPOSITORY_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("ALTERNATE_OBJECT_DIRECTORIES", "COMMON_DIR", "CONFIG", "DIR", "GRAFT_FILE", "IMPLICIT_WORK_TREE"),
        *("INDEX_FILE", "NAMESPACE", "OBJECT_DIRECTORY", "PREFIX", "SHALLOW_FILE", "WORK_TREE"),
        *("GLOB_PATHSPECS", "ICASE_PATHSPECS", "LITERAL_PATHSPECS", "NOGLOB_PATHSPECS"),
    )
)


def strip_oko_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The environment for a child that is not part of Oko."""
    return {name: value for name, value in env.items() if not name.startswith(_VARIABLE_PREFIX)}


def strip_repository_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _REPOSITORY_VARIABLES}


def select_settings(env: Mapping[str, str], key_variable: str | None) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name == key_variable
        or (name.startswith(_VARIABLE_PREFIX) and name not in TERMINAL_MARKER_VARIABLES)
    }


def get_database_url(env: Mapping[str, str] = os.environ) -> str | None:
    return env.get(DATABASE_URL_VARIABLE, "").strip() or None


def build_agent_variables(home: Home, terminal: str) -> dict[str, str]:
    """The variables that replace the service's own in an agent's environment."""
    variables = {TERMINAL_VARIABLE: terminal, OWNER_VARIABLE: home.directory}
    if get_database_url() or os.environ.get(WITHHELD_VARIABLE) == home.directory:
        variables[WITHHELD_VARIABLE] = home.directory
    return variables


def read_effective_environment(home: Home) -> dict[str, str]:
    """This process's environment. Within an agent, also the last service's settings, from the keeper."""
    env = dict(os.environ)
    if env.get(OWNER_VARIABLE) == home.directory:
        with suppress(OSError, ValueError), sockets.connect_socket(home.get_path(SETTINGS_SOCKET)) as keeper:
            keeper.settimeout(_KEEPER_TIMEOUT_SECONDS)
            with keeper.makefile("rb") as reply:
                settings: dict[str, str] = json.load(reply)
            env.pop(WITHHELD_VARIABLE, None)
            return settings | env
    return env

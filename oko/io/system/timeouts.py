"""The timeouts that a slow machine could reach while nothing is wrong. The thin CLI imports this."""

import os
from functools import cache

from oko.core.durations import parse_duration
from oko.core.errors import Refusal

TIMEOUTS_VARIABLE = "OKO_TIMEOUTS"
_MAX_TIMEOUT_SECONDS = 100.0  # below the timeout of an ask to a terminal's actor


class _Timeout:
    def __init__(self, default_seconds: float) -> None:
        self._default_seconds = default_seconds

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: None, owner: type) -> float:
        return load_overrides().get(self._name, self._default_seconds)


class Timeouts:
    """In seconds. TIMEOUTS_VARIABLE overrides them, as in `paste=20,keeper=1m`."""

    agent_start = _Timeout(60.0)
    channel_command = _Timeout(10.0)
    channel_connect = _Timeout(5.0)  # then messages are typed until the channel connects
    dialog_report = _Timeout(2.0)  # then a dialog that the channel has not reported is read from the screen
    discard = _Timeout(30.0)
    done = _Timeout(6.0)  # then a session's `done` returns `running`; Codex waits 10 s for a command
    edited_file = _Timeout(2.0)  # then a dialog's edit is shown without the file's content
    first_record = _Timeout(10.0)
    git_lookup = _Timeout(2.0)
    hook = _Timeout(6.0)  # for all of `hooks run`
    hook_ledger = _Timeout(4.0)  # for the service's read of the rules; shorter than `hook`
    hook_ping = _Timeout(1.0)  # then the hook reads the ledger without the service
    host_connect = _Timeout(20.0)  # for each of the SSH connection, the handshake and the first rows
    host_ping = _Timeout(10.0)  # between the pings of an idle link
    host_query = _Timeout(2.0)  # then a search, or a listing at the service's start, goes on without a host
    host_reply = _Timeout(10.0)  # of silence after a ping; then the link is closed
    index = _Timeout(5.0)  # how long a search in a service waits for the index
    input_read = _Timeout(10.0)
    keeper = _Timeout(15.0)
    key_response = _Timeout(5.0)
    liveness = _Timeout(15.0)  # the silence before a liveness probe, and the probe's timeout
    login_shell = _Timeout(5.0)
    network = _Timeout(10.0)  # to receive a request's head, or to send a response or a frame
    paste = _Timeout(5.0)  # without output; extended while the agent is still drawing
    program_version = _Timeout(5.0)  # then an error gives the version of a CLI as unknown
    proof = _Timeout(2.0)
    push = _Timeout(30.0)  # for one attempt at one URL, with the import of Apprise
    role_lock = _Timeout(2.0)
    terminal_reply = _Timeout(1.0)  # a later reply would reach the shell as input
    turn_end = _Timeout(30.0)  # for a merge, of the turn in which the agent called `done`


TIMEOUT_NAMES = [name for name, value in vars(Timeouts).items() if isinstance(value, _Timeout)]


def load_overrides() -> dict[str, float]:
    return _parse_overrides(os.environ.get(TIMEOUTS_VARIABLE, ""))


@cache
def _parse_overrides(text: str) -> dict[str, float]:
    overrides = {}
    for item in filter(str.strip, text.split(",")):
        name, _, value = (part.strip() for part in item.lower().partition("="))
        try:
            if (name := name.replace("-", "_")) not in TIMEOUT_NAMES:
                raise ValueError(f"the names are {', '.join(TIMEOUT_NAMES)}")
            overrides[name] = parse_duration(value, 1)
            if not 0 < overrides[name] <= _MAX_TIMEOUT_SECONDS:
                raise ValueError(f"a timeout is above 0 and at most {_MAX_TIMEOUT_SECONDS:g} s")
        except ValueError as error:
            raise Refusal(f"{TIMEOUTS_VARIABLE} has the invalid item {item.strip()!r}: {error}") from error
    return overrides

"""Reads sessions concurrently. Waits for every started read, and reports every failure."""

import threading
from collections.abc import Callable, Collection

from oko.core.errors import Refusal

_MAX_THREADS = 4


def read_in_parallel[T](
    operation: str, sessions: Collection[str], read_session: Callable[[str], T]
) -> tuple[dict[str, T], dict[str, str]]:
    """Returns the results and the error messages, each by session."""
    results: dict[str, T] = {}
    failures: dict[str, str] = {}
    pending_sessions = iter(list(sessions))

    def read_pending_sessions() -> None:
        for session in pending_sessions:
            try:
                results[session] = read_session(session)
            except Refusal as refusal:
                failures[session] = str(refusal)
            except Exception as error:
                failures[session] = f"{operation} crashed: {_describe_exception(error)}"

    thread_count = min(len(sessions), _MAX_THREADS)
    threads = [threading.Thread(target=read_pending_sessions, daemon=True) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results, failures


def _describe_exception(error: Exception) -> str:
    """The message of `error`. Without one, reports only type names and infers no cause."""
    type_name = type(error).__qualname__
    if any(isinstance(argument, str) and argument for argument in error.args):
        return f"{type_name}: {error}"
    argument_types = ", ".join(type(argument).__qualname__ for argument in error.args)
    payload = f"a payload of type {argument_types}" if argument_types else "no payload"
    return f"{type_name}, with {payload}"

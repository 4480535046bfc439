"""The agents that an everyday command names, and a call for each that fails independently."""

lazy import threading
lazy from collections.abc import Callable, Iterable, Sequence
lazy from typing import Any

from oko.cli.dispatch import call_method, is_service_running
from oko.cli.parser import Args
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Refusal, UsageError


def resolve_name(args: Args, name: str | None) -> str:
    """Returns `name`, or else the calling session, or the agent whose worktree this is."""
    if name is not None:
        return name
    return str(call_method(args, "sessions.current", cwd=get_working_directory())["id"])


def resolve_names(args: Args, name_lists: Iterable[str]) -> list[str]:
    """Each of `name_lists` is comma-separated. With none, the default is that of `resolve_name`."""
    names = [name for joined_names in name_lists for name in split_list(joined_names)]
    return list(dict.fromkeys(names)) or [resolve_name(args, None)]


def split_list(text: str) -> list[str]:
    if not (items := list(filter(None, map(str.strip, text.split(","))))):
        raise UsageError(f"a list is one or more names, separated by commas; got {text!r}")
    return items


def call_for_each[T](args: Args, items: Sequence[T], call: Callable[[T], Any]) -> list[Any]:
    """Returns each item's reply or `Refusal`, in order. With a service, the calls run concurrently."""
    results: list[Any] = [None] * len(items)

    def store_result(index: int) -> None:
        try:
            results[index] = call(items[index])
        except Exception as error:
            results[index] = error

    if len(items) > 1 and is_service_running(args):
        # Daemon threads, so that Ctrl+C does not wait for the replies.
        threads = [
            threading.Thread(target=store_result, args=(index,), daemon=True) for index in range(len(items))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    else:
        for index in range(len(items)):
            store_result(index)
    for result in results:
        if isinstance(result, Exception) and not isinstance(result, Refusal):
            raise result
    return results

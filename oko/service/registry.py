"""Binds each operation to its handler method, and checks the method's types against the declaration."""

from collections.abc import Awaitable, Callable
from typing import Any

from oko.api.operation import Operation
from oko.service.context import RequestContext

type Handler[Owner, Request, Response] = Callable[[Owner, RequestContext, Request], Awaitable[Response]]

HANDLERS_BY_OPERATION: dict[str, Handler[Any, Any, object]] = {}  # by the operation's name


class handles[Request, Response]:  # noqa: N801 (a decorator, like `property`)
    def __init__(self, operation: Operation[..., Request, Response]) -> None:
        self._name = operation.name

    def __call__[Owner](self, method: Handler[Owner, Request, Response]) -> Handler[Owner, Request, Response]:
        HANDLERS_BY_OPERATION[self._name] = method
        return method


def handles_json[Request](operation: Operation[..., Request, Any]) -> handles[Request, dict[str, Any]]:
    """For a handler that returns JSON: stored, with any newer version's keys, or also built by a command."""
    return handles(operation)

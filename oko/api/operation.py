"""The declaration of an operation, from which its RPC method, client method, command and MCP tool follow."""

from collections.abc import Callable, Coroutine, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, Self, cast, overload

from attrs import frozen

from oko.api.command_line import Argument, CommandDeclaration, ToolDeclaration


class Access(Enum):
    """Who besides the operator may call an operation."""

    ANY_SESSION = auto()
    DRIVER = auto()  # a session that supervises or started the agent named by the request's `id`
    ANSWERER = auto()  # a driver, if the configuration sets `supervisorsAnswer`
    NO_SESSION = auto()


class Requires(Enum):
    """What a command does for an operation when no service is running."""

    NOTHING = auto()  # runs the actors in-process
    TERMINALS = auto()  # starts the service if a keeper is running, and otherwise runs in-process
    SERVICE = auto()  # starts the service


class RouteEffect(Enum):
    """What an operation does on a host, which determines how it is forwarded and who may call it."""

    READ = auto()  # a session that may call it here may call it there
    RESTRICTED_READ = auto()  # its handler, or its result, depends on the caller
    ACT = auto()  # has an idempotency key
    SEND = auto()  # an act with a local record of each message


class Route(NamedTuple):
    effect: RouteEffect
    target_fields: tuple[str, ...]  # with none, its result covers every host


@frozen
class NoParameters:
    pass


type AnyOperation = Operation[..., Any, Any]


class SyncTransport(Protocol):
    def invoke[R](self, operation: Operation[..., Any, R], request: object) -> R: ...


class AsyncTransport(Protocol):
    async def invoke[R](self, operation: Operation[..., Any, R], request: object) -> R: ...


class Namespace[Transport]:
    """Its class attributes are operations. On an instance, each is a function that calls the service."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport


class Operation[**P, Request, Response]:
    """With `cancel_on_disconnect`, the handler only waits or reads. Otherwise it runs to completion.

    With `is_read_only` it changes nothing that a user can see, and only then may a read-only device call it.
    With `is_local_only`, no paired device may.
    """

    def __init__(
        self,
        name: str,
        request_type: Callable[P, Request],
        response_type: type[Response],
        access: Access,
        requires: Requires = Requires.NOTHING,
        *,
        cancel_on_disconnect: bool = False,
        is_read_only: bool = False,
        is_local_only: bool = False,
    ) -> None:
        self.name = name
        self.request_type = cast("type[Request]", request_type)
        self.response_type = response_type
        self.access = access
        self.requires = requires
        self.cancel_on_disconnect = cancel_on_disconnect
        self.is_read_only = is_read_only
        self.is_local_only = is_local_only
        self.commands: list[CommandDeclaration] = []
        self.tool: ToolDeclaration | None = None
        self.route: Route | None = None

    def add_route(self, effect: RouteEffect, *target_fields: str) -> None:
        """`target_fields` name agents, inbox items, messages or work items, each of which may be `X@HOST`."""
        self.route = Route(effect, target_fields)

    def add_command(
        self,
        description: str,
        *arguments: Argument,
        words: str = "",
        example: str = "",
        example_prefix: str = "",
        **options: str,
    ) -> None:
        """`words` defaults to the operation's name: `sessions.role_set` is `oko sessions role set`.

        `example` is the arguments of the command line that the help shows.
        """
        words = words or self.name.replace(".", " ").replace("_", " ")
        command_line = f"{example_prefix}oko {words} {example}".rstrip()
        self.commands.append(CommandDeclaration(words, description, arguments, command_line, options))

    def add_tool(
        self,
        name: str,
        *,
        read_only: bool = False,
        description: str | None = None,
        defaults: Mapping[str, Any] = frozendict(),
        parameters: Mapping[str, str | None] = frozendict(),
    ) -> None:
        """Exposes the fields that the operation's command sets, with the command's summary and help.

        By field name, `defaults` overrides the request's defaults, and `parameters` overrides or adds help.
        A field mapped to None is not exposed.
        """
        self.tool = ToolDeclaration(name, read_only, description, defaults, parameters)

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.group = owner.__module__.rpartition(".")[2]  # its handler's module has the same name

    @overload
    def __get__(self, namespace: None, owner: type) -> Self: ...
    @overload
    def __get__(self, namespace: Namespace[SyncTransport], owner: type) -> Callable[P, Response]: ...
    @overload
    def __get__(
        self, namespace: Namespace[AsyncTransport], owner: type
    ) -> Callable[P, Coroutine[Any, Any, Response]]: ...
    def __get__(self, namespace: Namespace[Any] | None, owner: type) -> Self | Callable[..., Any]:
        if namespace is None:
            return self
        return lambda *args, **kwargs: namespace.transport.invoke(self, self.request_type(*args, **kwargs))

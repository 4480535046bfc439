"""Showing and controlling broker terminals."""

from attrs import frozen

from oko.api.command_line import ALL_FLAG, ID_ARGUMENT, Argument
from oko.api.deliveries import UndeliveredMessage
from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires, RouteEffect
from oko.core.program_summary import StateBasis
from oko.core.terminals import AgentState


@frozen(kw_only=True)
class TerminalView:
    id: str
    name: str
    session: str | None
    harness: str
    pid: int
    state: AgentState | None
    cwd: str
    held: int
    draft: bool
    viewers: int
    channel: bool  # whether its channel is connected
    exit_status: int | None
    state_basis: StateBasis | None = None  # of a running plain program


@frozen
class ListTerminalsResponse:
    terminals: list[TerminalView]


@frozen
class AgentIdRequest:
    id: str


@frozen
class GetScreenResponse:
    id: str
    screen: str


@frozen
class InterruptResponse:
    id: str
    interrupted: bool  # false if it was idle, and no key was pressed


@frozen
class KeyPresses:
    id: str
    keys: tuple[str, ...]


@frozen
class DiscardDraftResponse:
    id: str
    draft: str | None  # as the composer displayed it; None if it was empty


@frozen
class RunCommandRequest:
    id: str
    command: str


@frozen
class RunCommandResponse:
    id: str
    session: str | None  # the command may have switched the session
    state: AgentState | None
    screen: str


@frozen
class ReleasedWork:
    role: str | None = None
    instructions: tuple[str, ...] = ()
    defects: tuple[str, ...] = ()


@frozen
class EndSessionResponse:
    id: str
    name: str
    session: str | None
    released: ReleasedWork
    worktree: str | None  # the worktree is not modified
    undelivered: tuple[UndeliveredMessage, ...]


class TerminalsOperations[T](Namespace[T]):
    terminals = Operation(
        "sessions.terminals",
        NoParameters,
        ListTerminalsResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    terminals.add_command("List the terminals in which Oko runs agents.", ALL_FLAG)

    screen = Operation(
        "sessions.screen",
        AgentIdRequest,
        GetScreenResponse,
        Access.ANY_SESSION,
        Requires.TERMINALS,
        is_read_only=True,
    )
    screen.add_route(RouteEffect.READ, "id")
    screen.add_command("Print an agent's screen.", ID_ARGUMENT, example="parser")
    screen.add_tool("screen", read_only=True)

    interrupt = Operation(
        "sessions.interrupt", AgentIdRequest, InterruptResponse, Access.DRIVER, Requires.TERMINALS
    )
    interrupt.add_route(RouteEffect.ACT, "id")
    interrupt.add_command("End an agent's running turn.", ID_ARGUMENT, example="parser")
    interrupt.add_tool("interrupt")

    keys = Operation("sessions.keys", KeyPresses, KeyPresses, Access.NO_SESSION, Requires.TERMINALS)
    keys.add_route(RouteEffect.ACT, "id")
    keys.add_command(
        "Press keys in an agent's terminal, whatever it shows.",
        ID_ARGUMENT,
        Argument("keys", "one character, enter, esc, tab, up, down, ctrl+c, ...", metavar="KEY"),
        example="parser down enter",
    )

    discard = Operation(
        "sessions.discard", AgentIdRequest, DiscardDraftResponse, Access.DRIVER, Requires.TERMINALS
    )
    discard.add_route(RouteEffect.ACT, "id")
    discard.add_command(
        "Clear an idle agent's input field, and show the text that was in it.", ID_ARGUMENT, example="parser"
    )

    command = Operation(
        "sessions.command", RunCommandRequest, RunCommandResponse, Access.DRIVER, Requires.TERMINALS
    )
    command.add_route(RouteEffect.ACT, "id")
    command.add_command(
        "Run one of the CLI's own commands in an idle agent, and show its screen.",
        ID_ARGUMENT,
        Argument(
            "words",
            "the command, and its arguments",
            field="command",
            nargs="+",
            metavar="/WORD",
            missing="/WORD",
        ),
        example="parser /compact",
    )

    end = Operation("sessions.end", AgentIdRequest, EndSessionResponse, Access.DRIVER, Requires.TERMINALS)
    end.add_route(RouteEffect.ACT, "id")
    end.add_command(
        "End an agent, and release an executor's role, instructions and defects.",
        ID_ARGUMENT,
        example="parser",
    )
    end.add_command(
        "End agents, and release each executor's role, instructions and defects.",
        Argument(
            "names",
            "by default the calling session, or the agent whose worktree this is",
            is_local=True,
            nargs="*",
            metavar="NAME",
        ),
        words="end",
        example="parser lexer",
    )
    end.add_tool("end")

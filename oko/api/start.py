"""Starting and naming an agent."""

from collections.abc import Mapping

from attrs import frozen

from oko.api.command_line import HOST_ARGUMENT, NAME_ARGUMENT, Argument
from oko.api.launch import LAUNCH_ARGUMENTS, LAUNCH_PARAMETERS, LaunchOptions, LaunchResponse
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.os_text import OsText
from oko.core.roles import RoleName


@frozen(kw_only=True)
class StartSessionRequest(LaunchOptions):
    harness: str | None = None  # defaults to the `default` of `sessions.harnesses`
    cwd: str
    name: str | None = None
    worktree: str | None = None
    role: RoleName | None = None
    supervisor: str | None = None
    host: str | None = None  # there, a `cwd` that is relative or in this home is under that home


@frozen
class ListHarnessesRequest:
    env: Mapping[OsText, OsText] | None = None  # for its PATH; defaults to the service's environment
    host: str | None = None


@frozen
class ListHarnessesResponse:
    harnesses: list[str]  # those that are installed
    default: str | None  # `defaultHarness`, else the last one used, else the only one installed


@frozen
class RenameSessionRequest:
    id: str
    name: str


@frozen
class RenameSessionResponse:
    id: str
    session: str | None
    name: str
    previous_name: str


class StartOperations[T](Namespace[T]):
    start = Operation(
        "sessions.start", StartSessionRequest, LaunchResponse, Access.ANY_SESSION, Requires.SERVICE
    )
    start.add_route(RouteEffect.ACT, "name")
    start.add_command(
        "Start an agent in one of Oko's terminals. Arguments after `--` are passed to its CLI.",
        Argument(
            "--harness",
            "the agent CLI, such as claude, codex or demo, which `oko doctor` lists; "
            "or `command`, for the program after `--`",
            required=True,
        ),
        Argument("--name", "its name; by default its harness and a number"),
        Argument("--cwd", "its working directory; by default the current one", required=False, metavar="DIR"),
        Argument("--worktree", "work in a git worktree of this name, on its own branch", metavar="NAME"),
        Argument("--role", "record it as a supervisor"),
        Argument("--supervisor", "record it as an executor under this supervisor", metavar="ID"),
        *LAUNCH_ARGUMENTS,
        HOST_ARGUMENT,
        passthrough_metavar="ARGS",
        example="--harness codex --name parser --supervisor lead",
    )
    start.add_tool(
        "start",
        description="Start an agent with your environment, and wait until it accepts input.",
        defaults={"cwd": "."},
        parameters=LAUNCH_PARAMETERS | {"cwd": "its working directory; by default yours"},
    )

    harnesses = Operation(
        "sessions.harnesses",
        ListHarnessesRequest,
        ListHarnessesResponse,
        Access.ANY_SESSION,
        Requires.SERVICE,
        is_read_only=True,
    )
    harnesses.add_route(RouteEffect.RESTRICTED_READ)

    rename = Operation(
        "sessions.rename", RenameSessionRequest, RenameSessionResponse, Access.ANY_SESSION, Requires.SERVICE
    )
    rename.add_route(RouteEffect.ACT, "id")
    rename.add_command(
        "Rename a running agent.",
        NAME_ARGUMENT,
        Argument("new", "its new name", field="name", metavar="NEW"),
        words="rename",
        example="claude-1 parser",
    )

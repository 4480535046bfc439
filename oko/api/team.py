"""Starting and ending the agents that a project file declares."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.launch import LaunchResponse
from oko.api.operation import Access, Namespace, Operation, Requires
from oko.api.terminals import EndSessionResponse
from oko.core.os_text import OsText
from oko.core.work.results import FailedWork


@frozen(kw_only=True)
class TeamRequest:
    cwd: str
    file: str | None = None  # defaults to the `.oko.toml` of the main checkout of `cwd`
    env: Mapping[OsText, OsText] | None = None


@frozen(kw_only=True)
class StartTeamRequest(TeamRequest):
    umask: int | None = None
    background: str | None = None


@frozen
class StartTeamResponse:
    started: Sequence[LaunchResponse]
    running: Sequence[str]  # the names of those that already ran
    failed: Sequence[FailedWork]


@frozen
class EndTeamResponse:
    ended: Sequence[EndSessionResponse]
    failed: Sequence[FailedWork]


_FILE_ARGUMENT = Argument("file", "by default this repository's .oko.toml", metavar="FILE")


class Team[T](Namespace[T]):
    up = Operation("team.up", StartTeamRequest, StartTeamResponse, Access.ANY_SESSION, Requires.SERVICE)
    up.add_command("Start the agents of [agents.NAME] that are not running.", _FILE_ARGUMENT)
    up.add_tool("team_up", defaults={"cwd": "."}, parameters={"file": None})

    down = Operation("team.down", TeamRequest, EndTeamResponse, Access.ANY_SESSION, Requires.TERMINALS)
    down.add_command("End the agents of [agents.NAME]. Their worktrees stay.", _FILE_ARGUMENT)
    down.add_tool("team_down", defaults={"cwd": "."}, parameters={"file": None})

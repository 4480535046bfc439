"""Resuming and restarting sessions."""

from collections.abc import Mapping

from attrs import Factory, frozen

from oko.api.command_line import ID_HELP, NAME_ARGUMENT, Argument, build_local_flag
from oko.api.launch import LAUNCH_ARGUMENTS, LAUNCH_PARAMETERS, LaunchOptions, LaunchResponse
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect
from oko.core.os_text import OsText


@frozen(kw_only=True)
class ResumeSessionRequest(LaunchOptions):
    id: str
    take_over: bool = False


@frozen
class ResumeAllRequest:
    env: Mapping[OsText, OsText] | None = None
    umask: int | None = None
    background: str | None = None


@frozen(kw_only=True)
class RestartSessionRequest:
    id: str
    now: bool = False  # also during a turn, or with a draft
    env: Mapping[OsText, OsText] | None = None
    umask: int | None = None
    background: str | None = None


@frozen
class ResumeFailure:
    session: str
    name: str
    cause: str


@frozen
class SkippedProgram:
    terminal: str
    name: str
    command: str  # runs it again from the start


@frozen
class ResumeAllResponse:
    resumed: list[LaunchResponse] = Factory(list)
    failed: list[ResumeFailure] = Factory(list)
    skipped: list[SkippedProgram] = Factory(list)  # the plain programs, which have no session to resume


class ResumeOperations[T](Namespace[T]):
    resume = Operation(
        "sessions.resume", ResumeSessionRequest, LaunchResponse, Access.DRIVER, Requires.SERVICE
    )
    resume.add_route(RouteEffect.ACT, "id")
    resume.add_command(
        "Resume a session in one of Oko's terminals. Arguments after `--` replace those of its last launch.",
        Argument("id", ID_HELP, required=False),
        build_local_flag("--all", "every session that was ended by a shutdown, or by `oko down --all`"),
        Argument("--take-over", "first end the external process that runs it"),
        *LAUNCH_ARGUMENTS,
        passthrough_metavar="ARGS",
        example="parser",
    )
    resume.add_tool(
        "resume",
        description="Resume an ended session with your environment, and wait until it accepts input.",
        parameters=LAUNCH_PARAMETERS,
    )

    resume_all = Operation(
        "sessions.resume_all", ResumeAllRequest, ResumeAllResponse, Access.NO_SESSION, Requires.SERVICE
    )

    restart = Operation(
        "sessions.restart", RestartSessionRequest, LaunchResponse, Access.ANY_SESSION, Requires.SERVICE
    )
    restart.add_route(RouteEffect.ACT, "id")
    restart.add_command(
        "Continue an agent's session in a new process, as after an upgrade of its CLI.\n\n"
        "It keeps its name, role, work and held messages.",
        NAME_ARGUMENT,
        Argument("--now", "also if that interrupts a turn or discards a draft"),
        words="restart",
        example="parser",
    )

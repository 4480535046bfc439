"""Starting agents on a task."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.command_line import HOST_ARGUMENT, Argument
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.operation import Access, Namespace, Operation, Requires, RouteEffect


@frozen(kw_only=True)
class StartWorkRequest(LaunchOptions):
    cwd: str
    harnesses: tuple[str, ...] = ()  # defaults to the `default` of `sessions.harnesses`
    name: str | None = None
    here: bool = False
    base: str | None = None
    supervisor: str | None = None
    budget: float | None = None  # US dollars, for each attempt
    group: str | None = None  # any unique word, by which `work.log` finds the set-up while it runs
    host: str | None = None  # there, a `cwd` that is relative or in this home is under that home


@frozen(kw_only=True)
class StartedAgent(LaunchResponse):
    work: str | None
    branch: str | None
    note: str | None = None  # why its text is still queued


@frozen
class FailedStart:
    harness: str | None
    name: str | None
    cause: str


@frozen
class StartWorkResponse:
    agents: Sequence[StartedAgent]
    failed: Sequence[FailedStart]


class WorkStartOperations[T](Namespace[T]):
    start = Operation("work.start", StartWorkRequest, StartWorkResponse, Access.ANY_SESSION, Requires.SERVICE)
    start.add_route(RouteEffect.ACT, "name")
    start.add_command(
        "Start an agent for each harness. With TEXT, each gets a work item and a worktree.\n\n"
        "With --here, with no TEXT, or outside a git repository, it works in this directory. With no TEXT, "
        "at a terminal, it attaches. Arguments after `--` are passed to each CLI. "
        "With `--harness command`, they are any program and its arguments.",
        Argument("text", "the task, or - to read it from stdin", metavar="TEXT"),
        Argument(
            "--harness",
            "by default `defaultHarness`, else the last one used, else the only one installed",
            is_local=True,
            metavar="H[,H...]",
        ),
        Argument("--model", "the model, which is passed to the CLI"),
        Argument("--name", "its name, by default made from TEXT; with several harnesses, the start of each"),
        Argument("--here", "work in this directory, with no worktree"),
        Argument(
            "--base", "the branch to start from and merge into; by default the current one", metavar="REF"
        ),
        Argument("--supervisor", "make it an executor of this supervisor", metavar="ID"),
        Argument(
            "--budget",
            "raise an inbox item once an agent has cost more than this",
            type="dollars",
            metavar="USD",
        ),
        HOST_ARGUMENT,
        Argument(
            "--cwd",
            "its directory; by default the current one. On a host, a relative path and one in your home "
            "are under the home there",
            required=False,
            metavar="DIR",
        ),
        words="new",
        passthrough_metavar="ARGS",
        example='"Fix the parser" --harness claude,codex',
    )
    start.add_tool(
        "new",
        description="Give a task to a new agent, in a git worktree of its own, with your environment.",
        defaults={"cwd": "."},
        parameters={
            "text": "the task",
            "cwd": "a directory of the repository; by default yours",
            "harnesses": "the agent CLIs, for one attempt each",
            "supervisor": "your own name, so that you are told when it is done, and may merge it",
        },
    )

"""The declaration of an operation's command and MCP tool. `make generate` compiles it for the CLI."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Argument:
    """A flag (`--waits-on`) or positional that sets the request field of the same name, or else `field`.

    The field's type and default determine `action`, `choices`, `nargs`, `required` and `type`. `options`
    overrides them; see `oko.cli.parser.argument`. A `is_local` argument has no field: only the CLI reads it.
    """

    def __init__(
        self, name: str, help: str, *, field: str = "", is_local: bool = False, **options: Any
    ) -> None:
        self.name = name
        self.help = help
        self.field = None if is_local else field or name.lstrip("-").replace("-", "_")
        self.options = options


class CommandDeclaration(NamedTuple):
    words: str
    description: str  # its first line is the summary
    arguments: tuple[Argument, ...]
    example: str
    options: Mapping[str, str]  # further parameters of `oko.cli.parser.Command`


class ToolDeclaration(NamedTuple):
    name: str
    read_only: bool
    description: str | None
    defaults: Mapping[str, Any]
    parameters: Mapping[str, str | None]


def build_local_flag(name: str, help: str) -> Argument:
    return Argument(name, help, is_local=True, action="store_true")


def build_names_argument(default_description: str) -> Argument:
    return Argument(
        "names", f"by default {default_description}", is_local=True, nargs="?", metavar="NAME[,NAME...]"
    )


ID_HELP = "an agent's name, or a session or terminal id, or a prefix of an id"
ID_ARGUMENT = Argument("id", ID_HELP)
NAME_ARGUMENT = Argument(
    "name",
    "the agent; by default the calling session, or the agent whose worktree this is",
    is_local=True,
    nargs="?",
    metavar="NAME",
)
FLEET_FLAG = build_local_flag("--fleet", "on every machine that shares the ledger")
ALL_FLAG = build_local_flag("--all", "also list the agents that have ended; JSON always does")
LOCAL_FLAG = Argument("--local", "only on this machine, and not on its hosts")
HOST_ARGUMENT = Argument("--host", "start it on this host, as a name of the form NAME@HOST does")

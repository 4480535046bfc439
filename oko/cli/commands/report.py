"""Report a plain program's state, from inside its terminal."""

import os

from oko.cli.command_registry import declare_local_command
from oko.cli.output import print_json
from oko.cli.parser import Args, build_argument
from oko.core.errors import Refusal
from oko.io.system.environment import OWNER_VARIABLE, TERMINAL_VARIABLE
from oko.io.terminal.report_log import REPORT_STATES, append_report


@declare_local_command(
    "report",
    build_argument("state", "working, idle or blocked", choices=REPORT_STATES),
    example="oko report idle",
)
def report_state(args: Args) -> None:
    """Report the state of the plain program whose terminal this is.

    It prints nothing, reads no input and needs no service, so a hook can run it.
    """
    terminal, owner = os.environ.get(TERMINAL_VARIABLE), os.environ.get(OWNER_VARIABLE)
    if not (terminal and owner):
        raise Refusal(
            f"oko report runs inside an agent's terminal, which sets {TERMINAL_VARIABLE} and {OWNER_VARIABLE}"
        )
    try:
        append_report(os.path.join(owner, "terminals", terminal), args.state)
    except FileNotFoundError:
        raise Refusal(
            f"terminal {terminal} runs no plain program, and Oko reads a harness's state itself"
        ) from None
    except OSError as error:
        raise Refusal(f"the state was not recorded: {error}") from error
    if args.json:
        print_json({"terminal": terminal, "state": args.state})

"""Installing and running the hooks that give a session the standing rules."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.ledger_scope import LedgerRequest
from oko.api.operation import Access, Namespace, Operation
from oko.core.ledger.hook_changes import HookChange
from oko.core.ledger.records import Rule
from oko.core.os_text import OsText


@frozen(kw_only=True)
class ChangeHooksRequest(LedgerRequest):
    harnesses: tuple[str, ...] = ()  # if empty, all harnesses that support hooks
    here: OsText | None = None  # restricts the hooks to this directory's repository
    dry_run: bool = False


@frozen
class ChangeHooksResponse:
    changes: list[HookChange]
    rules: list[Rule] | None  # what the installed hooks provide now; None if unreadable
    cause: str | None
    repository: str | None
    dry_run: bool


@frozen(kw_only=True)
class RunHookRequest(LedgerRequest):
    harness: str
    session: str | None = None  # None for a sub-agent, which the operator does not write to
    cwd: OsText
    program: str = "oko"  # as the session's shell resolves it
    part: int | None = None  # from 1, if the CLI runs one hook for each part of the text


@frozen
class RunHookResponse:
    text: str | None  # None if no installed hook applies to the session, or the text has no such part


_COMMAND_ARGUMENTS = (
    Argument("--harness", "only this CLI; it may be repeated", field="harnesses", metavar="NAME"),
    Argument("--here", "for this git repository: its sessions get only its own rules", action="store_true"),
    Argument("--dry-run", "show the changes without applying them"),
)


class HooksOperations[T](Namespace[T]):
    install = Operation("hooks.install", ChangeHooksRequest, ChangeHooksResponse, Access.NO_SESSION)
    install.add_command(
        "Make each agent CLI request the standing rules, and report its dialogs.",
        *_COMMAND_ARGUMENTS,
        example="--dry-run",
    )

    uninstall = Operation("hooks.uninstall", ChangeHooksRequest, ChangeHooksResponse, Access.NO_SESSION)
    uninstall.add_command(
        "Undo `oko hooks install`. A file that has not changed since is restored byte for byte.",
        *_COMMAND_ARGUMENTS,
    )

    run = Operation("hooks.run", RunHookRequest, RunHookResponse, Access.ANY_SESSION)

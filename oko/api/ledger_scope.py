"""The parameters that select a ledger and its sessions."""

from collections.abc import Mapping

from attrs import Factory, field, frozen

from oko.api.command_line import Argument
from oko.core.durations import Hours
from oko.core.errors import UsageError
from oko.core.os_text import OsText


@frozen(kw_only=True)
class LedgerRequest:
    """A command sends these from its environment, which may not be the service's."""

    database: OsText | None = field(default=None, repr=False)
    env: Mapping[OsText, OsText] = Factory(dict)  # variables that override a harness's root


@frozen(kw_only=True)
class LedgerScopeRequest(LedgerRequest):
    open: bool = False
    hours: Hours | None = None
    sessions: tuple[str, ...] = ()
    all: bool = False

    def validate_scope(self, command: str, *, is_required: bool) -> None:
        if (scope_count := self.open + self.all + bool(self.sessions)) > 1:
            raise UsageError(f"{command} takes only one of --open, --session <id> and --all")
        if is_required and not scope_count:
            raise UsageError(f"{command} requires --open, --session <id> or --all")
        if self.hours is not None and not self.open:
            raise UsageError(f"{command} --hours requires --open")
        if self.hours is not None and not self.hours > 0:
            raise UsageError(f"{command} --hours takes a number above 0; got {self.hours:g}")


SCOPE_ARGUMENTS = (
    Argument("--open", "every live session"),
    Argument("--hours", "with --open, those written in the last N hours", metavar="N"),
    Argument("--session", "this session; it may be repeated", field="sessions", metavar="ID"),
)

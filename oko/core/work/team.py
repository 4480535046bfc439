"""The agents that a project file declares under `[agents.NAME]`."""

from collections.abc import Mapping

from attrs import evolve, frozen

from oko.core.errors import UsageError
from oko.core.roles import RoleName
from oko.core.shell import format_command
from oko.core.terminals import validate_name


@frozen(kw_only=True)
class TeamMember:
    harness: str | None = None  # defaults to that of `oko new`
    role: RoleName | None = None
    supervisor: str | None = None  # for an executor, defaults to the file's one supervisor
    model: str | None = None
    worktree: bool = False  # one with its name, which it keeps between starts
    args: tuple[str, ...] = ()
    text: str | None = None  # its first message

    @property
    def command(self) -> str | None:
        """What the operator must trust. None if it starts with the user's own settings and no text."""
        argv = [*(["--text", self.text] if self.text else []), *(["--", *self.args] if self.args else [])]
        return format_command([self.harness or "HARNESS", *argv]) if argv else None


def resolve_member(name: str, members: Mapping[str, TeamMember]) -> TeamMember:
    """Returns it with its role and its supervisor explicit. Raises ValueError."""
    member = members[name]
    try:
        validate_name(name)
    except UsageError as error:
        raise ValueError(str(error)) from error
    if sum(other_name.casefold() == name.casefold() for other_name in members) > 1:
        raise ValueError("another agent has that name, in another letter case")
    if member.role is RoleName.SUPERVISOR and member.supervisor:
        raise ValueError("a supervisor takes no `supervisor`")
    if not (member.supervisor or member.role is RoleName.EXECUTOR):
        return member
    supervisors = [other_name for other_name, other in members.items() if other.role is RoleName.SUPERVISOR]
    matches = [other for other in supervisors if (member.supervisor or other).casefold() == other.casefold()]
    if len(matches) != 1:
        choices = ", ".join(supervisors) or "none"
        raise ValueError(f"`supervisor` must name an agent with the role supervisor; this file has {choices}")
    return evolve(member, role=RoleName.EXECUTOR, supervisor=matches[0])

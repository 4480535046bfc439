"""Supervisor and executor roles."""

from attrs import frozen

from oko.api.command_line import ID_ARGUMENT, ID_HELP, Argument
from oko.api.operation import Access, Namespace, NoParameters, Operation, RouteEffect
from oko.core.roles import RoleName


@frozen(kw_only=True)
class RoleView:
    session: str
    name: str | None
    role: RoleName | None
    supervisor: str | None
    executors: list[str]
    recorded_by: str | None
    recorded_at: str | None


@frozen
class SetRoleRequest:
    id: str
    role: str
    supervisor: str | None = None
    by: str | None = None  # defaults to the caller


@frozen
class SessionIdRequest:
    id: str


@frozen
class ClearRoleResponse:
    session: str
    cleared: bool


@frozen
class ListRolesResponse:
    roles: list[RoleView]


_ID_AND_ROLE_ARGUMENTS = "<id> and a role: supervisor, or executor with --supervisor <id>"


class RolesOperations[T](Namespace[T]):
    role_set = Operation("sessions.role_set", SetRoleRequest, RoleView, Access.ANY_SESSION)
    role_set.add_route(RouteEffect.ACT, "id")
    role_set.add_command(
        "Record a session as a supervisor, or as an executor under one.",
        Argument("id", ID_HELP, missing=_ID_AND_ROLE_ARGUMENTS),
        Argument("role", "supervisor or executor", missing=_ID_AND_ROLE_ARGUMENTS),
        Argument("--supervisor", "the executor's supervisor", metavar="ID"),
        Argument("--by", "operator, or the session that records the role", metavar="TEXT", required=True),
        example="parser executor --supervisor lead --by operator",
        extra_argument_message="oko sessions role set acts on one <id> and one role; it was also given "
        "{word}, which it would not read",
    )
    role_set.add_tool("role_set")

    role_show = Operation(
        "sessions.role_show", SessionIdRequest, RoleView, Access.ANY_SESSION, is_read_only=True
    )
    role_show.add_route(RouteEffect.READ, "id")
    role_show.add_command("Show a session's role.", ID_ARGUMENT, example="parser")

    role_clear = Operation("sessions.role_clear", SessionIdRequest, ClearRoleResponse, Access.ANY_SESSION)
    role_clear.add_route(RouteEffect.ACT, "id")
    role_clear.add_command(
        "Remove a session's role. Its interval stays in the history.", ID_ARGUMENT, example="parser"
    )
    role_clear.add_tool("role_clear")

    roles = Operation(
        "sessions.roles", NoParameters, ListRolesResponse, Access.ANY_SESSION, is_read_only=True
    )
    roles.add_command("List every current role.", words="sessions role list", example="--json")
    roles.add_tool("roles", read_only=True)

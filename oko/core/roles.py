"""Supervisor and executor roles, and the rules for changing them."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from attrs import asdict, evolve, frozen

from oko.core.errors import Refusal, UsageError
from oko.core.shell import quote_identifier
from oko.core.times import parse_time


class RoleName(StrEnum):
    SUPERVISOR = "supervisor"
    EXECUTOR = "executor"


@frozen
class Role:
    session: str
    role: RoleName
    supervisor: str | None
    recorded_by: str
    recorded_at: str


@frozen
class ClosedRole(Role):
    """A past role, in effect from `recorded_at` until `closed_at`."""

    closed_at: str


Roles = Mapping[str, Role]

PEER_KEY_PREFIX = "peer:"  # on a host, a supervisor of another machine has such a key, and no role

_REASSIGN_HINT = (
    "move each with `oko sessions role set <id> executor --supervisor <id> --by <who>`, or clear its role"
)


def is_peer_key(key: str | None) -> bool:
    return key is not None and key.startswith(PEER_KEY_PREFIX)


def validate_roles(roles: Sequence[Role]) -> None:
    """Raises ValueError for a state that Oko cannot produce, as in a manually edited file."""
    supervisors = {role.session for role in roles if role.role is RoleName.SUPERVISOR}
    supervisors.update(role.supervisor for role in roles if role.supervisor and is_peer_key(role.supervisor))
    visited_sessions = set()
    for role in roles:
        if role.session in visited_sessions:
            raise ValueError(f"session {role.session} has two roles")
        visited_sessions.add(role.session)
        if role.supervisor not in (supervisors if role.role is RoleName.EXECUTOR else {None}):
            raise ValueError(
                f"{role.role} {role.session} works under {role.supervisor or 'nobody'}, but an executor "
                "works under a recorded supervisor, and a supervisor under nobody"
            )
        try:
            parse_time(role.recorded_at)
        except ValueError as error:
            raise ValueError(f"the recordedAt of session {role.session} is no time: {error}") from error


def parse_role_request(session: str, role_name: str, supervisor: str | None) -> RoleName:
    try:
        role = RoleName(role_name.lower())
    except ValueError:
        raise UsageError(
            f"oko sessions role set: the role is supervisor or executor; got {role_name}"
        ) from None
    if role is RoleName.EXECUTOR and not supervisor:
        raise UsageError(
            f"oko sessions role set {session} executor requires --supervisor <id>, "
            "the supervisor the session works under"
        )
    if role is RoleName.SUPERVISOR and supervisor is not None:
        raise UsageError(
            f"oko sessions role set {session} supervisor does not take --supervisor; "
            "a supervisor works under nobody"
        )
    require_distinct_supervisor(session, supervisor)
    return role


def require_distinct_supervisor(session: str, supervisor: str | None) -> None:
    if session == supervisor:
        raise UsageError(f"oko sessions role set: session {session} cannot be its own supervisor")


def list_executors(roles: Roles, supervisor: str) -> list[str]:
    return [role.session for role in roles.values() if role.supervisor == supervisor]


def get_supervisor(roles: Roles, session: str | None) -> str | None:
    return roles[session].supervisor if session in roles and session else None


def require_supervisor(roles: Roles, session: str) -> None:
    role = roles.get(session)
    if role is None or role.role is not RoleName.SUPERVISOR:
        actual_role = f"it is an executor under {role.supervisor}" if role else "it has no role"
        raise Refusal(
            f"session {session} is not recorded as a supervisor ({actual_role}); "
            f"record it first with `oko sessions role set {quote_identifier(session)} supervisor --by <who>`"
        )


def require_assignable_supervisor(roles: Roles, session: str, peer_key: str | None) -> None:
    """`peer_key` is the supervisor that the request's own machine has named, if it came through a link."""
    if not is_peer_key(session):
        require_supervisor(roles, session)
    elif session != peer_key:
        raise Refusal("that supervisor is on another machine, and only a command there gives it an executor")


def add_role(roles: Roles, role: Role) -> Roles:
    if role.supervisor:
        require_assignable_supervisor(roles, role.supervisor, role.supervisor)
        _require_no_executors(roles, role.session, "become an executor")
    return {**roles, role.session: role}


def remove_role(roles: Roles, session: str) -> Roles:
    _require_no_executors(roles, session, "lose its role")
    return {other_session: role for other_session, role in roles.items() if other_session != session}


def transfer_roles(roles: Roles, old_session: str, new_session: str, timestamp: str) -> Roles:
    """Returns the roles after `new_session` replaces `old_session`, as on `/clear`.

    If `new_session` already has a role, it keeps that role.
    """
    if new_session in roles:
        return roles

    def transfer_role(role: Role) -> Role:
        if role.session == old_session:
            return evolve(role, session=new_session, recorded_at=timestamp)
        if role.supervisor == old_session:
            return evolve(role, supervisor=new_session, recorded_at=timestamp)
        return role

    return {role.session: role for role in map(transfer_role, roles.values())}


def list_closed_roles(old_roles: Roles, new_roles: Roles, timestamp: str) -> list[ClosedRole]:
    """`closed_at` is never before `recorded_at`, even if the clock was set back."""
    return [
        ClosedRole(**asdict(role), closed_at=max(timestamp, role.recorded_at, key=parse_time))
        for role in old_roles.values()
        if new_roles.get(role.session) != role
    ]


def _require_no_executors(roles: Roles, session: str, change: str) -> None:
    if executors := list_executors(roles, session):
        raise Refusal(
            f"session {session} supervises {', '.join(executors)}; "
            f"it cannot {change} while they work under it: {_REASSIGN_HINT}"
        )

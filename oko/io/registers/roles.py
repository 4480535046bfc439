"""`session-roles.json` and its history, changed under `session-roles.lock`."""

import os
import time
from collections.abc import Callable

from attrs import astuple, frozen
from msgspec import Struct, structs

from oko.core.errors import Refusal
from oko.core.roles import ClosedRole, Role, RoleName, Roles, list_closed_roles, validate_roles
from oko.core.times import format_time
from oko.io.storage.documents import Document
from oko.io.system.files import lock_file, read_file_signature
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts


@frozen
class _CurrentRoles:
    roles: tuple[Role, ...]

    def __attrs_post_init__(self) -> None:
        validate_roles(self.roles)


class _StoredInterval(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """A role's interval in a form that is fast to decode, because each change reads the whole history."""

    session: str
    role: RoleName
    supervisor: str | None
    recorded_by: str
    recorded_at: str
    closed_at: str


class _StoredHistory(Struct, forbid_unknown_fields=True):
    intervals: list[_StoredInterval]


_ROLES_DOCUMENT = Document("session-roles.json", _CurrentRoles, "the session roles")
_HISTORY_DOCUMENT = Document("session-role-history.json", _StoredHistory, "the past session roles")


class RoleFiles:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.path = home.get_path(_ROLES_DOCUMENT.name)

    def get_file_signature(self) -> object:
        """Changes whenever the result of `read_roles` may change."""
        return read_file_signature(self.path) if os.path.exists(self.path) else object()

    def read_roles(self) -> Roles:
        current_roles = _ROLES_DOCUMENT.read(self._home)
        return {role.session: role for role in current_roles.roles} if current_roles else {}

    def read_history(self) -> list[ClosedRole]:
        return [ClosedRole(*structs.astuple(interval)) for interval in self._read_intervals()]

    def update_roles(self, transform: Callable[[Roles, str], Roles]) -> Roles:
        """Applies `transform` to the stored roles and the time. Closes each interval before role removal."""
        lock_path = os.path.join(self._home.ensure_directory(), "session-roles.lock")
        try:
            lock = lock_file(lock_path, Timeouts.role_lock)
        except BlockingIOError as error:
            raise Refusal(
                f"another oko is writing the session roles: {lock_path} is locked ({error.strerror}); "
                "run the command again once it has finished"
            ) from error
        except OSError as error:
            raise Refusal(f"{lock_path} cannot be locked: {error}; no role was changed") from error
        with lock:
            old_roles, now = self.read_roles(), format_time(time.time())
            new_roles = transform(old_roles, now)
            if closed_roles := list_closed_roles(old_roles, new_roles, now):
                self._close_intervals(closed_roles)
            if new_roles != old_roles:
                _ROLES_DOCUMENT.write(self._home, _CurrentRoles(tuple(new_roles.values())))
            return new_roles

    def _close_intervals(self, closed_roles: list[ClosedRole]) -> None:
        # A crash between the two writes leaves an interval closed too early. Closing it again replaces it.
        closed_keys = {(interval.session, interval.recorded_at) for interval in closed_roles}
        retained_intervals = [
            stored_interval
            for stored_interval in self._read_intervals()
            if (stored_interval.session, stored_interval.recorded_at) not in closed_keys
        ]
        retained_intervals += (_StoredInterval(*astuple(closed_role)) for closed_role in closed_roles)
        _HISTORY_DOCUMENT.write(self._home, _StoredHistory(retained_intervals))

    def _read_intervals(self) -> list[_StoredInterval]:
        history = _HISTORY_DOCUMENT.read(self._home)
        return history.intervals if history else []

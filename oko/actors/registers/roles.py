"""The register of roles. The files are authoritative; `fleet.roles` mirrors them."""

from collections.abc import Callable
from contextlib import suppress

import trio

from oko.actors.runtime import Actor, ObservableMap
from oko.actors.state.fleet import FleetState
from oko.core import roles as rules
from oko.core.errors import Refusal
from oko.core.roles import Role, RoleName, Roles
from oko.io.registers.roles import RoleFiles


class RoleRegister(Actor):
    def __init__(self, files: RoleFiles, role_map: ObservableMap[Role], fleet: FleetState) -> None:
        self._files = files
        self._role_map = role_map
        self._fleet = fleet
        self._roles: Roles = {}
        self._file_signature = object()

    async def start(self, nursery: trio.Nursery) -> None:
        with suppress(Refusal):  # each request reports the error
            self.load_roles()

    def wait_until_ready(self) -> None:
        """Returns once the roles are published."""

    def load_roles(self) -> Roles:
        if (file_signature := self._files.get_file_signature()) != self._file_signature:
            try:
                self._roles = self._files.read_roles()
            except Refusal as refusal:
                self._fleet.report_read_error(self._files.path, str(refusal))
                raise
            self._file_signature = file_signature
            self._fleet.clear_read_error(self._files.path)
            self._role_map.replace_values(self._roles)
        return self._roles

    async def set_role(self, session: str, name: RoleName, supervisor: str | None, author: str) -> Roles:
        return await self._update_roles(
            lambda roles, timestamp: rules.add_role(roles, Role(session, name, supervisor, author, timestamp))
        )

    async def clear_role(self, session: str) -> Roles:
        def remove_role(roles: Roles, _: str) -> Roles:
            if session not in roles:
                raise Refusal(
                    f"session {session} has no role recorded in {self._files.path}; "
                    "`oko sessions role list` shows every recorded role"
                )
            return rules.remove_role(roles, session)

        return await self._update_roles(remove_role)

    async def transfer_to_session(self, old_session: str, new_session: str) -> Roles:
        return await self._update_roles(
            lambda roles, timestamp: rules.transfer_roles(roles, old_session, new_session, timestamp)
        )

    async def _update_roles(self, transform: Callable[[Roles, str], Roles]) -> Roles:
        changed_roles = await trio.to_thread.run_sync(self._files.update_roles, transform)
        self._role_map.replace_values(changed_roles)
        return changed_roles

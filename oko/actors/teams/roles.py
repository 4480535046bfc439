"""Reconciles the roles that are recorded here for one host's agents with that host's report."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from attrs import evolve, frozen

from oko.actors.registers import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.core.control.templates import OKO_SENDER
from oko.core.hosts.teams import PeerExecutor, plan_transfers
from oko.core.roles import RoleName, get_supervisor
from oko.core.times import format_time
from oko.io.registers import remote_teams, work


@frozen
class RemoteRoles:
    """A host can end a role, or move it to a successor. It adds one only under a `RoleGrant`."""

    _host: str
    _fleet: FleetState
    _store: RegisterStore
    _role_register: Ref[RoleRegister]

    def list_executors(self) -> list[str]:
        return self._fleet.list_remote_executors(self._host)

    async def apply_transfers(self, executors: Sequence[PeerExecutor]) -> None:
        """The role moves last, so that a crash repeats the transfer."""
        for old_key, new_key in plan_transfers(set(self.list_executors()), executors).items():
            await self._store.write(work.transfer_to_session, old_key, new_key, format_time(time.time()))
            await self._role_register.ask(RoleRegister.transfer_to_session, old_key, new_key)

    async def apply_grants(self, executors: Sequence[PeerExecutor], supervisors: Mapping[str, str]) -> None:
        """`supervisors` is by peer key."""
        roles = self._fleet.roles
        new_executors = [
            executor
            for executor in executors
            if (role := roles.get(supervisors.get(executor.supervisor, "")))
            and role.role is RoleName.SUPERVISOR
            and get_supervisor(roles, executor.key) != role.session
        ]
        grants = await self._store.read(remote_teams.list_grants, self._host) if new_executors else []
        for executor in new_executors:
            for index, grant in enumerate(grants):
                if grant.peer_key == executor.supervisor and grant.remaining_count > 0:
                    supervisor = supervisors[grant.peer_key]
                    await self._role_register.ask(
                        RoleRegister.set_role, executor.key, RoleName.EXECUTOR, supervisor, grant.recorded_by
                    )
                    await self._store.write(remote_teams.use_grant, grant.key)
                    grants[index] = evolve(grant, remaining_count=grant.remaining_count - 1)
                    break

    async def release_except(self, retained_keys: Collection[str]) -> None:
        """Releases every other executor's role and open work, as `oko end` does."""
        for key in set(self.list_executors()).difference(retained_keys):
            await self._store.write(work.release_work, key, OKO_SENDER, format_time(time.time()))
            supervisor = get_supervisor(self._fleet.roles, key) or ""
            await self._role_register.ask(RoleRegister.clear_role, key)
            await self._store.write(remote_teams.refund_grant, self._host, supervisor)

    def select_unrecorded(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key not in self._fleet.roles]

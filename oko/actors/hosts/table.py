"""The stored hosts, with an actor for each."""

import math
from contextlib import suppress

import trio
from attrs import evolve

from oko.actors.hosts.connection import HostConnection
from oko.actors.hosts.host import FIRST_ATTEMPT_STATUS, Host
from oko.actors.hosts.link import Link
from oko.actors.hosts.transport import close_master, use_link
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import ActorGroup, ConditionSignal, Supervisor
from oko.actors.state.hosts import HostState
from oko.core.errors import Refusal
from oko.core.hosts.addresses import build_unknown_host_error, normalize_host_name, validate_login
from oko.core.hosts.protocol import Handshake
from oko.core.limits import MAX_HOSTS
from oko.io.hosts.files import HOSTS_DOCUMENT, HostEntry, StoredHosts, delete_rows
from oko.io.registers import remote_deliveries
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts


class HostTable:
    def __init__(self, supervisor: Supervisor, home: Home, state: HostState, store: RegisterStore) -> None:
        self.state = state
        self.entries: dict[str, HostEntry] = {}
        self._home = home
        self._store = store
        self._actors = ActorGroup[Host](supervisor, "host")
        self._change_lock = trio.Lock()
        self._startup_deadline = trio.current_time() + Timeouts.host_query

    def load_hosts(self) -> None:
        """Starts each stored host that has no actor. Raises Refusal if the file cannot be read."""
        stored_hosts = (HOSTS_DOCUMENT.read(self._home) or StoredHosts()).hosts
        for entry in stored_hosts:  # the file may have been edited
            validate_login(entry.destination, entry.command)
            if (name := normalize_host_name(entry.name)) not in self.entries:
                self._start_host(evolve(entry, name=name))

    def get_entry(self, name: str) -> HostEntry:
        if entry := self.entries.get(name.lower()):
            return entry
        raise build_unknown_host_error(name)

    async def get_connection(self, name: str, deadline: float = -math.inf) -> HostConnection:
        """Raises NotSent if the host is still down at `deadline`, on trio's clock."""
        return await self._actors.refs[self.get_entry(name).name].ask(Host.get_connection, deadline)

    async def wait_for_startup(self) -> None:
        """A listing that has started the service waits briefly, so that it shows current rows."""
        statuses, change_signal = self.state.statuses, ConditionSignal()
        if (timeout_seconds := self._startup_deadline - trio.current_time()) > 0:
            with statuses.subscribe(lambda _: change_signal.notify_all()):
                await change_signal.wait_until(
                    lambda: not any(status.is_first_attempt for status in statuses.values()), timeout_seconds
                )

    async def add_host(self, entry: HostEntry) -> None:
        """Stores `entry` only if its Oko answers."""
        self._check_new_name(entry.name)
        target = entry.build_ssh_target(self._home)

        async def get_machine(_: Link, handshake: Handshake) -> str:
            return handshake.machine

        try:
            entry = evolve(entry, machine=await use_link(self._home, target, get_machine))
            async with self._change_lock:
                self._check_new_name(entry.name)
                for other in self.entries.values():
                    if other.machine == entry.machine:
                        raise Refusal(f"it is the same Oko as the host {other.name}")
                await self._save_entries([*self.entries.values(), entry])
                delete_rows(self._home, entry.name)
                self._start_host(entry)
        except Refusal as refusal:
            if entry.name not in self.entries:
                await close_master(target)
            raise Refusal(f"{entry.name} was not added: {refusal}") from refusal
        with suppress(Refusal):  # its status has the cause
            await self.get_connection(entry.name)

    async def reconnect_host(self, name: str) -> None:
        await self._actors.refs[self.get_entry(name).name].ask(Host.reconnect)

    async def remove_host(self, name: str) -> None:
        async with self._change_lock:
            entry = self.get_entry(name)
            await self._save_entries([other for other in self.entries.values() if other is not entry])
            del self.entries[entry.name]
            with suppress(Refusal):
                await self._actors.refs[entry.name].ask(Host.remove_rows)
            self._actors.stop_actor(entry.name)
            self.state.statuses.remove_key(entry.name)
            await close_master(entry.build_ssh_target(self._home))
            delete_rows(self._home, entry.name)
            cause = f"the host {entry.name} was removed before it reported the result"
            await self._store.write(remote_deliveries.abandon_deliveries, entry.name, "", cause)

    def _check_new_name(self, name: str) -> None:
        self.load_hosts()  # a file that cannot be read must not be replaced
        if name in self.entries:
            raise Refusal(f"a host is already named {name}; `oko hosts remove {name}` removes it")
        if len(self.entries) >= MAX_HOSTS:
            raise Refusal(f"there are already {MAX_HOSTS} hosts, which is the limit")

    def _start_host(self, entry: HostEntry) -> None:
        self.entries[entry.name] = entry
        self.state.statuses.set_value(entry.name, FIRST_ATTEMPT_STATUS)
        self._actors.ensure_actor(entry.name, Host, entry, self._home, self.state, self._store)

    async def _save_entries(self, entries: list[HostEntry]) -> None:
        await trio.to_thread.run_sync(HOSTS_DOCUMENT.write, self._home, StoredHosts(tuple(entries)))

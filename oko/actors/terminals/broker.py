"""Starts agents through the keeper, and spawns an actor for each terminal.

The keeper's exit crashes this actor. The next instance starts a new keeper, and passes it the PTYs.
"""

import os
import shutil
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import psutil
import trio
from attrs import evolve

from oko.actors.registers import LaunchRegister
from oko.actors.registers.launches import ENDED_RETENTION_SECONDS, STORE_RETRY_SECONDS
from oko.actors.runtime import Actor, ActorGroup, ConditionSignal, Supervisor
from oko.core.errors import Refusal
from oko.core.terminals import (
    AgentState,
    ExitReason,
    LaunchRecord,
    TerminalStatus,
    clamp_terminal_size,
    require_unique_name,
)
from oko.io.keeper.connection import NO_DESCRIPTORS_MESSAGE, KeeperConnection, read_exit_status
from oko.io.keeper.port_lease import PortListener
from oko.io.keeper.protocol import KeeperMessage
from oko.io.keeper.reader import PtyReader
from oko.io.model.settings import read_key_variable
from oko.io.storage.codec import structure, unstructure
from oko.io.system.agent_process import is_alive
from oko.io.system.environment import select_settings
from oko.io.system.origins import mark_agent
from oko.io.system.processes import count_available_descriptors
from oko.io.system.timeouts import Timeouts
from oko.io.terminal.journal import DEFAULT_COLUMNS, DEFAULT_ROWS, Journal
lazy from oko.actors.terminals.components import TerminalDependencies
lazy from oko.actors.terminals.exit_recording import record_exits
lazy from oko.actors.terminals.pty_stream import Pty
lazy from oko.actors.terminals.terminal import Terminal
lazy from oko.io.registers import delivery_recovery
lazy from oko.io.registers.delivery_recovery import RecoveredDeliveries

_RESERVED_DESCRIPTORS = 32  # for connections, transcripts and registers


class SessionAlreadyRunningError(Refusal):
    def __init__(self, launch: LaunchRecord) -> None:
        super().__init__(f"{launch.name} already runs session {launch.session}")
        self.launch = launch


class TerminalTable:
    """The descriptors and the terminals' actors. They persist across restarts of the broker."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.terminals: ActorGroup[Terminal] = ActorGroup(supervisor, "terminal")
        self.ptys: dict[str, Pty] = {}
        self.keeper: KeeperConnection | None = None
        self.keeper_pid: int | None = None
        self.is_new = True
        self._held_ports: dict[str, PortListener | None] = {}  # by name

    def hold_port(self, name: str, held_port: PortListener | None) -> None:
        """Has this keeper, and any that replaces it, hold a web port."""
        self._held_ports[name] = held_port
        if self.keeper:
            self.keeper.hold_port(name, held_port)

    def set_keeper(self, keeper: KeeperConnection) -> None:
        self.keeper = keeper
        for name, held_port in self._held_ports.items():
            keeper.hold_port(name, held_port)

    @property
    def has_keeper(self) -> bool:
        """If False, only the service holds the PTYs open, and its exit would hang up the agents."""
        return self.keeper is not None and is_alive(self.keeper_pid or 0)


class Broker(Actor):
    mailbox_size = 4096
    ask_timeout_seconds = 120.0

    def __init__(self, terminal_table: TerminalTable, dependencies: TerminalDependencies) -> None:
        self._terminal_table = terminal_table
        self._dependencies = dependencies
        self._home, self._fleet = dependencies.home, dependencies.fleet
        self._launch_register = dependencies.registers.launches
        self._message_received = ConditionSignal()
        self._failures_by_terminal: dict[str, str] = {}
        self._timed_out_ids: set[str] = set()  # launches that timed out, and that the keeper may yet spawn

    async def start(self, nursery: trio.Nursery) -> None:
        if self._terminal_table.keeper is None:
            await self._connect_and_restore(nursery)
            if not self._fleet.read_errors:  # otherwise some terminals may be missing from the fleet
                self._remove_old_directories()
        nursery.start_soon(self._receive_messages)

    def wait_until_ready(self) -> None:
        """Returns once the terminals are published."""

    def add_settings(self, settings: Mapping[str, str]) -> None:
        """Has the keeper supply `settings` to the agents' `oko` commands while no service runs."""
        self._keeper.send({"op": "add_settings", "settings": settings})

    async def launch_agent(
        self,
        launch: LaunchRecord,
        argv: Sequence[str],
        env: Mapping[str, str],
        size: tuple[int, int] | None,
        umask: int | None,
    ) -> LaunchRecord:
        """If the launch's `name` is empty, the first unused name is assigned."""
        running_terminals = self._fleet.list_running_terminals()
        for status in running_terminals:
            if launch.session and status.launch.session == launch.session:
                raise SessionAlreadyRunningError(status.launch)
            if launch.worktree and status.launch.worktree == launch.worktree:
                raise Refusal(f"{status.launch.name} already works in {launch.worktree}; name another")
        require_unique_name(launch.name, running_terminals)
        if count_available_descriptors() < _RESERVED_DESCRIPTORS:
            raise Refusal(NO_DESCRIPTORS_MESSAGE)
        if not launch.name:
            launch = evolve(launch, name=self._fleet.generate_name(launch.harness_name))

        size = clamp_terminal_size(size or (DEFAULT_COLUMNS, DEFAULT_ROWS))
        journal = Journal(self._get_terminal_directory(launch.id))
        journal.reset_file(*size)
        if journal.is_discarded:
            raise Refusal(f"cannot write a journal in {self._home.directory}; free some space on its disk")
        request = {"op": "spawn", "id": launch.id, "about": unstructure(launch)}
        self._keeper.send(
            request | {"argv": argv, "env": env, "cwd": launch.cwd, "size": size, "umask": umask}
        )
        if not await self._message_received.wait_until(
            lambda: launch.id in self._failures_by_terminal or launch.id in self._terminal_table.ptys,
            Timeouts.keeper,
        ):
            self._timed_out_ids.add(launch.id)
            raise Refusal(
                f"the keeper did not start {launch.name} within {Timeouts.keeper:g} s, "
                "so the start is cancelled; "
                f"if process {self._terminal_table.keeper_pid} is stopped, `kill -CONT` continues it"
            )
        if reason := self._failures_by_terminal.pop(launch.id, None):
            raise Refusal(reason)
        return self._fleet.terminals[launch.id].launch

    async def rename_terminal(self, terminal_id: str, name: str) -> None:
        """A message of the broker, so that no concurrent launch can take `name`."""
        fleet = self._fleet
        require_unique_name(
            name, (status for status in fleet.list_running_terminals() if status.launch.id != terminal_id)
        )
        if (actor := self._terminal_table.terminals.refs.get(terminal_id)) is None:
            raise Refusal(f"the agent in terminal {terminal_id} has ended")
        await actor.ask(Terminal.set_name, name)
        key = fleet.terminals[terminal_id].launch.key
        for status in list(fleet.terminals.values()):
            if status.launch.key == key and not status.is_running:  # the old name would still resolve
                fleet.publish_terminal(evolve(status, launch=(launch := evolve(status.launch, name=name))))
                self._launch_register.tell(LaunchRegister.schedule_store, launch)
        await self._launch_register.ask(LaunchRegister.store_launches, ())

    def release_terminal(self, terminal_id: str) -> None:
        self._terminal_table.terminals.stop_actor(terminal_id)
        if pty := self._terminal_table.ptys.pop(terminal_id, None):
            trio.lowlevel.notify_closing(pty.master)
            os.close(pty.master)
            self._keeper.send({"op": "forget", "id": terminal_id})
        self._evict_expired_terminals()

    @property
    def _keeper(self) -> KeeperConnection:
        assert self._terminal_table.keeper
        return self._terminal_table.keeper

    def _open_terminal(
        self, launch: LaunchRecord, message: KeeperMessage, recovered_deliveries: RecoveredDeliveries | None
    ) -> None:
        mark_agent(message["pid"], self._home, launch.id)
        reader = PtyReader(message["fd"], self._get_terminal_directory(launch.id))
        pty = self._terminal_table.ptys[launch.id] = Pty(
            message["fd"], message["tty"], reader, message.get("adopted", False)
        )
        self._keeper.request_failover(launch.id, reader)
        self._fleet.publish_terminal(TerminalStatus(launch, AgentState.WORKING))
        self._terminal_table.terminals.ensure_actor(
            launch.id,
            Terminal,
            pty,
            self._dependencies,
            [recovered_deliveries] if recovered_deliveries else [],
        )

    async def _receive_messages(self) -> None:
        try:
            while True:
                self._handle_message(await self._keeper.receive())
                self._message_received.notify_all()
        except EOFError:
            self._keeper.close()
            self._terminal_table.keeper = self._terminal_table.keeper_pid = None
            for pty in self._terminal_table.ptys.values():
                pty.reader.drop_gate()
            raise ConnectionError("the keeper has exited") from None

    def _handle_message(self, message: KeeperMessage) -> None:
        terminal_id = message.get("id", "")
        match message["op"]:
            case "stalled":
                self._keeper.send({"op": "resume"})
            case "resumed":
                for spooled_id, is_truncated in message["truncated"].items():
                    if pty := self._terminal_table.ptys.get(spooled_id):
                        pty.reader.resume(is_truncated=is_truncated)
            case "terminal" | "failed" if terminal_id in self._timed_out_ids:
                self._discard_late_launch(message)
            case "terminal" if message["fd"] is None:
                self._keeper.send({"op": "forget", "id": terminal_id})
                self._failures_by_terminal[terminal_id] = NO_DESCRIPTORS_MESSAGE
            case "terminal":
                launch = self._register_launch(message)
                self._open_terminal(launch, message, None if launch.replaces else RecoveredDeliveries())
            case "failed":
                self._failures_by_terminal[terminal_id] = message["cause"]
            case "exited" if actor := self._terminal_table.terminals.refs.get(terminal_id):
                actor.tell(Terminal.handle_exit, message.get("status"))

    def _discard_late_launch(self, message: KeeperMessage) -> None:
        self._timed_out_ids.remove(message["id"])
        if message["op"] == "terminal":
            with suppress(OSError):
                os.killpg(message["pid"], signal.SIGKILL)
            if message["fd"] is not None:
                os.close(message["fd"])
            self._keeper.send({"op": "forget", "id": message["id"]})

    async def _connect_and_restore(self, nursery: trio.Nursery) -> None:
        stored_launches = await self._launch_register.ask(LaunchRegister.load_recent_launches)
        launches = {record.id: record for record in stored_launches or ()}
        received_ptys = await self._receive_keeper_ptys()
        for terminal_id, pty in self._terminal_table.ptys.items():
            if duplicate_pty := received_ptys.pop(terminal_id, None):
                os.close(duplicate_pty["fd"])
            else:
                launch = self._fleet.terminals[terminal_id].launch
                request = {"op": "adopt", "id": terminal_id, "pid": launch.pid, "tty": pty.tty}
                self._keeper.send(request | {"about": unstructure(launch)}, pty.master)
                pty.is_adopted = True
            self._keeper.request_failover(terminal_id, pty.reader)

        # Only before the service's first send can every in-progress delivery be treated as interrupted.
        is_first_start = self._terminal_table.is_new and (launches or received_ptys)
        recovered_deliveries = await self._recover_deliveries(received_ptys) if is_first_start else {}
        self._terminal_table.is_new = False
        for launch in launches.values():
            if launch.id in received_ptys:
                self._open_terminal(launch, received_ptys.pop(launch.id), recovered_deliveries.get(launch.id))
        for terminal_id, message in received_ptys.items():
            decode_launch = self._build_unstored_launch if stored_launches is None else self._register_launch
            self._open_terminal(decode_launch(message), message, recovered_deliveries.get(terminal_id))
        if stored_launches is None:
            nursery.start_soon(self._publish_ended_when_readable, nursery)
        else:
            await self._publish_ended_terminals(nursery, stored_launches)

    async def _publish_ended_terminals(
        self, nursery: trio.Nursery, stored_launches: Iterable[LaunchRecord]
    ) -> None:
        ended_launches = []
        for launch in stored_launches:
            if launch.id not in self._terminal_table.ptys:
                if launch.ending is None:
                    ended_launches.append(launch := self._mark_ended(launch))
                self._fleet.publish_terminal(TerminalStatus(launch, AgentState.ENDED))
        if ended_launches:
            await nursery.start(record_exits, self._dependencies.registers, ended_launches)

    async def _publish_ended_when_readable(self, nursery: trio.Nursery) -> None:
        while (  # noqa: ASYNC110 (a file repair emits no event)
            stored_launches := await self._launch_register.ask(LaunchRegister.load_recent_launches)
        ) is None:
            await trio.sleep(STORE_RETRY_SECONDS)
        unpublished_launches = [
            launch for launch in stored_launches if launch.id not in self._fleet.terminals
        ]
        await self._publish_ended_terminals(nursery, unpublished_launches)

    async def _receive_keeper_ptys(self) -> dict[str, KeeperMessage]:
        with trio.move_on_after(Timeouts.keeper):
            connection = await KeeperConnection.open(self._home)
            settings = select_settings(os.environ, read_key_variable(self._home))
            self._terminal_table.keeper_pid, received_ptys = await connection.receive_all_ptys(settings)
            self._terminal_table.set_keeper(connection)
            return received_ptys
        raise Refusal(
            f"the keeper runs, and has not answered at {self._home.keeper_socket_path} within "
            f"{Timeouts.keeper:g} s; it may be stopped, or at its limit of open files. "
            "Its agents are untouched"
        )

    async def _recover_deliveries(self, terminal_ids: Iterable[str]) -> dict[str, RecoveredDeliveries]:
        directories = {terminal_id: self._get_terminal_directory(terminal_id) for terminal_id in terminal_ids}
        with suppress(Refusal):  # on failure, each terminal queries the register itself
            return await self._dependencies.registers.store.write(
                delivery_recovery.recover_after_restart, directories
            )
        return {}

    def _register_launch(self, pty_message: KeeperMessage) -> LaunchRecord:
        """The keeper stores each initial launch record, so the register write need not be awaited."""
        launch = _decode_initial_launch(pty_message)
        self._launch_register.tell(LaunchRegister.schedule_store, launch)
        return launch

    def _build_unstored_launch(self, pty_message: KeeperMessage) -> LaunchRecord:
        """The initial role may have changed since the launch, so it is not assigned again."""
        self._launch_register.tell(LaunchRegister.exclude_from_writes, pty_message["id"])
        return _decode_initial_launch(pty_message).clear_pending_transfer()

    def _mark_ended(self, launch: LaunchRecord) -> LaunchRecord:
        status = read_exit_status(self._home, launch.id)
        has_rebooted = launch.started_at < psutil.boot_time()  # some CLIs exit with status 0 at a shutdown
        exit_reason = ExitReason.LOST if has_rebooted else ExitReason.from_exit_status(status)
        return evolve(launch, ending=exit_reason, ended_at=time.time(), exit_status=status)

    def _get_terminal_directory(self, terminal_id: str) -> str:
        return self._home.get_path("terminals", terminal_id)

    def _evict_expired_terminals(self) -> None:
        """They stay in the register. A terminal whose session has a role is kept: it may have open work."""
        fleet, cutoff_time = self._fleet, time.time() - ENDED_RETENTION_SECONDS
        for terminal_id, status in list(fleet.terminals.items()):
            launch = status.launch
            if (
                launch.ended_at
                and launch.ended_at < cutoff_time
                and terminal_id not in self._terminal_table.ptys
            ):
                has_role = launch.key in fleet.roles and fleet.get_terminal(launch.key) is status
                if not has_role:
                    fleet.remove_terminal(terminal_id)
                    shutil.rmtree(self._get_terminal_directory(terminal_id), ignore_errors=True)

    def _remove_old_directories(self) -> None:
        with suppress(OSError):
            for entry in os.scandir(self._home.get_path("terminals")):
                is_new = entry.stat().st_mtime > time.time() - 3600  # a launch may be in progress
                if entry.name not in self._fleet.terminals and not is_new:
                    shutil.rmtree(entry.path, ignore_errors=True)


def _decode_initial_launch(pty_message: KeeperMessage) -> LaunchRecord:
    return evolve(structure(pty_message["about"], LaunchRecord), pid=pty_message["pid"])

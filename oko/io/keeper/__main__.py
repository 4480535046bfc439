"""The keeper: spawns agents, reaps them, passes their PTYs to the service, and drains them in its absence.

It is small and has one thread, so forking is quick and safe, and it seldom needs an upgrade.
"""

import os
import selectors
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from oko.core.errors import Refusal
from oko.io.keeper import protocol
from oko.io.keeper.adopted_exits import AdoptedExitWatcher
from oko.io.keeper.failover import MAX_FINAL_READS, Failover, read_pty
from oko.io.keeper.gate import Gate
from oko.io.keeper.listener import KeeperListener
from oko.io.keeper.ports import PortHolder
from oko.io.keeper.protocol import KeeperMessage
from oko.io.keeper.settings import ACCEPT_RETRY_SECONDS, SettingsServer
from oko.io.keeper.spawning import spawn_agent
from oko.io.storage.id_marker import IdMarker
from oko.io.system import daemon
from oko.io.system.files import replace_file
from oko.io.system.home import Home
from oko.io.terminal.journal import Journal

_CONNECT_TIMEOUT_SECONDS = 10.0  # to wait for the service that started it
_REPAIR_INTERVAL_SECONDS = 1.0


@dataclass
class ManagedTerminal:
    description: KeeperMessage
    master: int
    journal: Journal


class Keeper:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._terminals: dict[str, ManagedTerminal] = {}
        self._terminal_ids_by_pid: dict[int, str] = {}  # an adopted agent is not among them
        self._service_socket: socket.socket | None = None
        self._selector: selectors.BaseSelector = selectors.DefaultSelector()
        self._failover = Failover(self._selector, self._send_message)
        self._adopted_exits = AdoptedExitWatcher(self._selector, self._handle_exit)
        self._settings_server = SettingsServer(home, self._selector)
        self._port_holder = PortHolder(home, self._selector)
        self._id_marker = IdMarker(home)
        self._listener = KeeperListener(home)
        self._register_reader(self._listener.listener.fileno(), self._accept_service)

        self._signal_pipe, wakeup_fd = os.pipe()
        os.set_blocking(wakeup_fd, False)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._register_reader(self._signal_pipe, self._reap_children)

    def run(self) -> None:
        """Returns when no terminal, child process or service connection remains."""
        self._handle_events(_CONNECT_TIMEOUT_SECONDS)
        repair_at = 0.0
        while (
            self._terminals
            or self._terminal_ids_by_pid
            or self._service_socket
            or self._adopted_exits.is_reap_pending
        ):
            if self._service_socket:
                repair_at = 0.0  # immediately on disconnect, before the next service connects
            elif time.monotonic() >= repair_at:
                self._repair_id_marker()
                self._repair_listener()
                self._port_holder.recreate_if_missing()
                repair_at = time.monotonic() + _REPAIR_INTERVAL_SECONDS
            self._handle_events(
                self._failover.get_timeout() if self._service_socket else _REPAIR_INTERVAL_SECONDS
            )
            self._failover.check_timers()

    def hold_ports_while_needed(self) -> None:
        """Call after `run`. The next service starts a keeper of its own version, which ends this one."""
        if self._port_holder.is_needed:
            self._selector.unregister(self._listener.listener.fileno())
            self._settings_server.close()
            self._listener.close()
        while self._port_holder.is_needed:
            self._handle_events(_REPAIR_INTERVAL_SECONDS)
        self._port_holder.release_ports()  # `oko down` takes the lock's release to mean this

    def _handle_events(self, timeout_seconds: float | None) -> None:
        self._port_holder.update_accepting(has_service=self._service_socket is not None)
        for key, _ in self._selector.select(timeout_seconds):
            if self._selector.get_map().get(key.fd) is key:  # an earlier handler may have dropped it
                key.data()

    def _register_reader(self, descriptor: int, handler: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, handler)

    def _start_draining(self, terminal: str) -> None:
        managed_terminal = self._terminals[terminal]
        self._stop_draining(managed_terminal)
        # The service has written to it since.
        managed_terminal.journal = Journal(self._get_directory(terminal))
        self._register_reader(managed_terminal.master, partial(self._drain_output, terminal))

    def _stop_draining(self, managed_terminal: ManagedTerminal) -> None:
        with suppress(KeyError):
            self._selector.unregister(managed_terminal.master)
        managed_terminal.journal.close()

    # The service

    def _repair_listener(self) -> None:
        previous_descriptor = self._listener.listener.fileno()
        self._listener.recreate_if_missing()
        if self._listener.listener.fileno() != previous_descriptor:
            self._selector.unregister(previous_descriptor)
            self._register_reader(self._listener.listener.fileno(), self._accept_service)

    def _repair_id_marker(self) -> None:
        """The running agents still refer to the ids that a restore of the state directory has lost."""
        self._id_marker.load_ids()
        self._id_marker.save_ids()

    def _accept_service(self) -> None:
        self._drop_service()  # there is one service at a time, so the earlier one is dead
        for managed_terminal in self._terminals.values():
            managed_terminal.journal.close()  # the journals may hold the last free descriptors
        try:
            peer, _ = self._listener.listener.accept()
        except OSError:
            time.sleep(ACCEPT_RETRY_SECONDS)
            return
        protocol.enlarge_buffers(peer)
        self._service_socket = peer
        self._register_reader(peer.fileno(), partial(self._receive_messages, protocol.MessageReceiver(peer)))

    def _drop_service(self) -> None:
        if self._service_socket:
            self._selector.unregister(self._service_socket.fileno())
            self._service_socket.close()
            self._service_socket = None
            self._failover.handle_disconnect()
            for terminal in self._terminals:
                self._start_draining(terminal)

    def _send_message(self, message: KeeperMessage, descriptor: int | None = None) -> None:
        if self._service_socket:
            try:
                protocol.send_message(self._service_socket, message, descriptor)
            except OSError:
                self._drop_service()

    def _receive_messages(self, receiver: protocol.MessageReceiver) -> None:
        try:
            receiver.receive()
            for message in receiver.drain_messages():
                self._handle_message(message)
        except EOFError, ValueError, LookupError, TypeError:  # the peer has exited, or is not a service
            self._drop_service()

    def _handle_message(self, message: KeeperMessage) -> None:
        match message["op"]:
            case "attach":
                if "settings" in message:
                    self._settings_server.publish_settings(message["settings"])
                self._repair_id_marker()
                self._send_all_ptys()
            case "add_settings":
                self._settings_server.add_settings(message["settings"])
            case "spawn":
                self._spawn_agent(message)
            case "adopt" if message["fd"] is not None:
                self._add_terminal(message, message["pid"], message["tty"], message["fd"])
                self._adopted_exits.watch_agent(message["id"], message["pid"])
            case "watch" if message["fd"] is not None:
                self._start_failover(message["id"], message["fd"])
            case "hold_port":
                self._port_holder.hold_port(message)
            case "resume":
                self._failover.resume_service()
            case "forget":
                self._failover.remove_terminal(message["id"])
                self._remove_terminal(message["id"])

    def _send_all_ptys(self) -> None:
        for managed_terminal in list(self._terminals.values()):
            if self._service_socket:
                self._stop_draining(managed_terminal)
                self._send_message(managed_terminal.description, managed_terminal.master)
        self._send_message({"op": "attached", "pid": os.getpid(), "has_failover": True, "holds_ports": True})

    def _start_failover(self, terminal: str, memory: int) -> None:
        with suppress(OSError):
            if self._service_socket and (managed_terminal := self._terminals.get(terminal)):
                self._failover.watch_terminal(
                    terminal, managed_terminal.master, self._get_directory(terminal), Gate(memory)
                )
        os.close(memory)

    # The agents

    def _spawn_agent(self, request: KeeperMessage) -> None:
        try:
            pid, master, tty = spawn_agent(
                request["argv"], request["env"], request["cwd"], request["size"], request.get("umask")
            )
        except Refusal as refusal:
            self._send_message({"op": "failed", "id": request["id"], "cause": str(refusal)})
        else:
            self._terminal_ids_by_pid[pid] = request["id"]
            self._send_message(self._add_terminal(request, pid, tty, master), master)

    def _add_terminal(self, request: KeeperMessage, pid: int, tty: str, master: int) -> KeeperMessage:
        """Returns the `terminal` message that describes it."""
        terminal = request["id"]
        description = {"op": "terminal", "id": terminal, "pid": pid, "tty": tty, "about": request["about"]}
        description["adopted"] = pid not in self._terminal_ids_by_pid
        self._terminals[terminal] = ManagedTerminal(
            description, master, Journal(self._get_directory(terminal))
        )
        return description

    def _get_directory(self, terminal: str) -> str:
        return self._home.get_path("terminals", terminal)

    def _remove_terminal(self, terminal: str) -> None:
        if managed_terminal := self._terminals.pop(terminal, None):
            self._stop_draining(managed_terminal)
            os.close(managed_terminal.master)

    def _drain_output(self, terminal: str) -> bool:
        """Returns whether there was output."""
        managed_terminal = self._terminals[terminal]
        if (output := read_pty(managed_terminal.master)) is None:
            return False
        if not output:
            self._remove_terminal(terminal)
            self._adopted_exits.handle_hangup()
            return False
        managed_terminal.journal.append_output(output)
        if managed_terminal.journal.is_snapshot_due and not managed_terminal.journal.is_discarded:
            _compact_journal(managed_terminal.journal)
        return True

    def _reap_children(self) -> None:
        os.read(self._signal_pipe, 4096)
        with suppress(ChildProcessError):
            while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
                self._handle_exit(
                    self._terminal_ids_by_pid.pop(wait_result[0], None),
                    os.waitstatus_to_exitcode(wait_result[1]),
                )

    def _handle_exit(self, terminal: str | None, status: int) -> None:
        if terminal is None:
            return
        with suppress(OSError):
            path = self._home.get_path("terminals", terminal, protocol.EXIT_FILE)
            replace_file(path, str(status).encode(), is_durable=False)
        self._failover.handle_exit(terminal)
        self._send_message({"op": "exited", "id": terminal, "status": status})
        for _ in range(MAX_FINAL_READS):
            if self._service_socket or terminal not in self._terminals or not self._drain_output(terminal):
                break
        self._remove_terminal(terminal)


def _compact_journal(journal: Journal) -> None:
    try:
        with closing(journal.replay_screen()) as screen:
            if not journal.is_discarded:
                journal.compact_file(screen)
    except Refusal:
        pass  # retried on the next output
    except Exception:  # the emulator is loaded only now, to save 9 MB, perhaps halfway through an upgrade
        with suppress(OSError):
            traceback.print_exc()
        journal.discard()


def main() -> None:
    home = Home(sys.argv[1])
    daemon.detach_process()
    daemon.raise_descriptor_limit()
    try:
        keeper = Keeper(home)
    except OSError as error:
        daemon.report_startup(Refusal(f"the keeper could not start in {home.directory}: {error}"))
        return
    daemon.report_startup()
    keeper.run()
    keeper.hold_ports_while_needed()


if __name__ == "__main__":
    main()

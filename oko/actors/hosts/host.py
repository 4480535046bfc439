"""One host's actor: keeps its link open, and mirrors its rows."""

import math
import random
from contextlib import suppress

import trio

from oko.actors.hosts.connection import HostConnection
from oko.actors.hosts.link import Link, NotSent
from oko.actors.hosts.mirror import (
    RowReceiver,
    apply_item_alias,
    collect_rows,
    publish_quiet_rows,
    refresh_role,
)
from oko.actors.hosts.transport import LoginRequired, use_link
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, ConditionSignal, WakeupTimer, detached
from oko.actors.state.hosts import HostState, HostStatus
from oko.api.host_link import WATCH_ROWS
from oko.api.operation import NoParameters
from oko.core.errors import Refusal
from oko.core.hosts.protocol import DELIVERIES_NOTIFICATION, ROWS_NOTIFICATION, Handshake
from oko.io.hosts.files import HostEntry, StoredRows, get_rows_document
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts

FIRST_ATTEMPT_STATUS = HostStatus(is_first_attempt=True, cause="it is not connected yet")

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 30.0
_LOGIN_RETRY_SECONDS = 600.0  # frequent failed logins would get this machine banned
_STABLE_LINK_SECONDS = 10.0  # a link that lasts this long resets the backoff
_REQUESTED_RETRY_SECONDS = 1.0  # after a request has found the host down
_SAVE_DELAY_SECONDS = 2.0


class Host(Actor):
    mailbox_size = 4096
    ask_timeout_seconds = math.inf  # each handler that waits has its own deadline

    def __init__(
        self, name: str, entry: HostEntry, home: Home, state: HostState, store: RegisterStore
    ) -> None:
        self._name = name
        self._target = entry.build_ssh_target(home)
        self._home = home
        self._state = state
        self._store = store
        self._connection: HostConnection | None = None
        self._status_signal = ConditionSignal()
        self._attempt_scope = trio.CancelScope()
        self._failure_count = 0
        self._needs_login = False
        self._retry_timer, self._save_timer = WakeupTimer(), WakeupTimer()
        self._has_unsaved_rows = False
        self._is_removed = False

    async def start(self, nursery: trio.Nursery) -> None:
        self._publish_status(FIRST_ATTEMPT_STATUS)
        document = get_rows_document(self._name)
        if stored_rows := await trio.to_thread.run_sync(document.read_best_effort, self._home):
            publish_quiet_rows(self._state, self._name, stored_rows)
        nursery.start_soon(self._maintain_link)
        nursery.start_soon(self._save_on_timer)
        nursery.start_soon(self._follow_roles)

    def close(self) -> None:
        if self._has_unsaved_rows and not self._is_removed:
            rows = collect_rows(self._state, self._name)
            get_rows_document(self._name).write_best_effort(self._home, rows)

    # Messages

    @detached
    async def get_connection(self, deadline: float = -math.inf) -> HostConnection:
        """Waits for the first attempt, or until `deadline` on trio's clock. Raises NotSent if it is down."""
        await self._status_signal.wait_until(lambda: not self._get_status().is_first_attempt)
        if not (self._get_open_connection() or self._needs_login):
            self._retry_timer.schedule_in(_REQUESTED_RETRY_SECONDS)
        timeout_seconds = max(deadline - trio.current_time(), 0)
        if connection := await self._status_signal.wait_until(self._get_open_connection, timeout_seconds):
            return connection
        cause = self._connection.link.close_cause if self._connection else self._get_status().cause
        raise NotSent(f"{self._name} is not connected, so nothing was sent: {cause}")

    @detached
    async def reconnect(self) -> None:
        """Returns once an attempt that starts now has ended, unless the host is connected."""
        if not self._get_open_connection():
            failure_count = self._failure_count
            self._attempt_scope.cancel()
            await self._status_signal.wait_until(
                lambda: self._get_open_connection() or self._failure_count > failure_count
            )

    def remove_rows(self) -> None:
        """The last message before the actor is stopped."""
        self._is_removed = True
        self._attempt_scope.cancel()
        publish_quiet_rows(self._state, self._name, StoredRows(saved_at=0.0))

    # Tasks

    async def _maintain_link(self) -> None:
        delay_seconds = _MIN_RETRY_SECONDS
        while not self._is_removed:
            with trio.CancelScope() as self._attempt_scope:
                started_at = trio.current_time()
                try:
                    await use_link(self._home, self._target, self._serve_link)
                except Refusal as refusal:
                    if self._connection and trio.current_time() - started_at > _STABLE_LINK_SECONDS:
                        delay_seconds = _MIN_RETRY_SECONDS
                    self._record_failure(refusal)
                self._retry_timer = WakeupTimer()
                jittered_seconds = delay_seconds * random.uniform(0.75, 1.0)
                self._retry_timer.schedule_in(_LOGIN_RETRY_SECONDS if self._needs_login else jittered_seconds)
                delay_seconds = min(2 * delay_seconds, _MAX_RETRY_SECONDS)
                await self._retry_timer.wait()

    async def _serve_link(self, link: Link, handshake: Handshake) -> None:
        connection = HostConnection(link, handshake.machine, self._store)
        receiver = RowReceiver(self._state, self._name)

        def receive_rows(params: object) -> None:
            if self._is_removed:
                return
            is_snapshot = not receiver.has_snapshot
            receiver.apply_changes(params)
            if receiver.has_snapshot:
                self._connection, self._needs_login, self._has_unsaved_rows = connection, False, True
                self._save_timer.schedule_in(0 if is_snapshot else _SAVE_DELAY_SECONDS)
                snapshot_scope.cancel()
                cause = receiver.describe_errors()
                self._publish_status(HostStatus(is_connected=True, cause=cause, version=handshake.version))

        link.notification_handlers[ROWS_NOTIFICATION] = receive_rows
        link.notification_handlers[DELIVERIES_NOTIFICATION] = connection.receive_delivery_changes
        with trio.move_on_after(Timeouts.host_connect) as snapshot_scope:
            await link.call(WATCH_ROWS, NoParameters())
            await trio.sleep_forever()
        if not receiver.has_snapshot:
            raise Refusal(f"it did not list its agents within {Timeouts.host_connect:g} s")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(link.monitor_liveness)
            await connection.settle_deliveries()

    async def _follow_roles(self) -> None:
        def on_role_change(key: str) -> None:
            if key.endswith(f"@{self._name}"):
                refresh_role(self._state, key)

        def on_alias_change(copy_id: str) -> None:
            if copy_id.endswith(f"@{self._name}"):
                apply_item_alias(self._state, copy_id)

        with self._state.roles.subscribe(on_role_change), self._state.item_aliases.subscribe(on_alias_change):
            await trio.sleep_forever()

    async def _save_on_timer(self) -> None:
        document = get_rows_document(self._name)
        while True:
            await self._save_timer.wait()
            rows, self._has_unsaved_rows = collect_rows(self._state, self._name), False
            with suppress(Refusal):
                await trio.to_thread.run_sync(document.write_best_effort, self._home, rows)

    # State

    def _record_failure(self, refusal: Refusal) -> None:
        if self._get_status().is_connected:
            publish_quiet_rows(self._state, self._name, collect_rows(self._state, self._name))
        self._connection, self._needs_login = None, isinstance(refusal, LoginRequired)
        self._failure_count += 1
        self._publish_status(HostStatus(cause=str(refusal)))

    def _get_open_connection(self) -> HostConnection | None:
        return self._connection if self._connection and not self._connection.link.close_cause else None

    def _get_status(self) -> HostStatus:
        return self._state.statuses.get(self._name, HostStatus(cause="it was removed"))

    def _publish_status(self, status: HostStatus) -> None:
        if not self._is_removed:
            self._state.statuses.set_value(self._name, status)
        self._status_signal.notify_all()

"""One host's team actor: sends the recorded state of its executors, and pulls what they have to report."""

import math
import re
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import evolve

from oko.actors.attention.policy import Policy
from oko.actors.hosts.connection import HostConnection
from oko.actors.hosts.link import NotSent, ReplyLost
from oko.actors.hosts.table import HostTable
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, Ref, WakeupTimer, detached
from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import TeamSigns
from oko.actors.teams.receiver import TeamReceiver
from oko.actors.teams.roles import RemoteRoles
from oko.api.host_link import SYNC_TEAM
from oko.core.errors import Refusal
from oko.core.hosts.addresses import qualify_identifier, split_address
from oko.core.hosts.signs import rebuild_signs
from oko.core.hosts.teams import (
    TEAM_NOTIFICATION,
    ExecutorWork,
    PeerExecutor,
    PeerSupervisor,
    TeamReport,
    TeamState,
)
from oko.core.limits import MAX_FEED_BACKLOG, MAX_HOST_ROWS
from oko.io.ledger.machine import get_machine_name
from oko.io.registers import remote_items, remote_teams

_DEBOUNCE_SECONDS = 0.05
_RETRY_DELAY_SECONDS = 5.0
_REPLY_TIMEOUT_SECONDS = 60.0  # for a host that answers pings
_GRANT_QUERY_SECONDS = 2.0  # a request that is still running keeps its grant
_MAX_ROUNDS = 8


class TeamSynchronizer(Actor):
    """It makes no request to a host on which no supervisor has ever had an executor."""

    ask_timeout_seconds = math.inf  # each round has its own deadline

    def __init__(
        self,
        host: str,
        fleet: FleetState,
        store: RegisterStore,
        table: HostTable,
        policy: Ref[Policy],
        build_components: Callable[[str], tuple[RemoteRoles, TeamReceiver]],
    ) -> None:
        self._host = host
        self._fleet = fleet
        self._store = store
        self._table = table
        self._policy = policy
        self._roles, self._receiver = build_components(host)
        self._machine_name = re.sub(r"[^\w-]", "_", get_machine_name().partition(".")[0].lower())[:32]
        self._lock = trio.Lock()
        self._timer = WakeupTimer()
        self._has_teams = trio.Event()
        self._active_grants: set[str] = set()  # their requests have not returned
        self._released_keys: tuple[str, ...] = ()
        self._supervisor_labels: dict[str, str] = {}  # as last sent
        self._connection: HostConnection | None = None
        self._sent_state: TeamState | None = None  # None forces a round

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._run_on_changes, nursery)

    # Messages

    @detached
    async def synchronize(self, *, should_pull: bool = False) -> None:
        """Returns once the host has the current state. Without `should_pull` that may need no request."""
        async with self._lock:
            self._sent_state = None if should_pull else self._sent_state
            await self._run_rounds()

    @detached
    async def open_grant(self, key: str, supervisor: str, recorded_by: str, count: int) -> str:
        """Precedes the request with `key` that adds `count` executors. Returns the team's peer key."""
        await self._table.get_connection(self._host)
        async with self._lock:
            await self._run_rounds()  # a role that was cleared here must not return under this grant
            self._active_grants.add(key)
            peer_key = await self._store.write(
                remote_teams.add_grant, self._host, supervisor, key, recorded_by, count
            )
            self._has_teams.set()
            await self._run_rounds()
            return peer_key

    @detached
    async def close_grant(self, key: str) -> None:
        """Records the executors that the request added. After a refusal, a later round does."""
        self._active_grants.discard(key)
        await self.synchronize(should_pull=True)

    @detached
    async def release_all(self) -> None:
        """For a host that was removed."""
        async with self._lock:
            await self._roles.release_except(())
            await self._receiver.receive_reports((), self._machine_name)
            await self._store.write(remote_teams.delete_teams, self._host)
            await self._receiver.publish_item_aliases()

    # Tasks

    async def _run_on_changes(self, nursery: trio.Nursery) -> None:
        fleet = self._fleet
        with suppress(Refusal):  # the registers report a corrupt database
            if self._store.exists() and len(
                await self._store.read(remote_teams.list_supervisors, self._host)
            ):
                self._has_teams.set()
                await self._receiver.publish_item_aliases()
        if not self._roles.list_executors():
            await self._has_teams.wait()

        def on_terminal_change(_: str) -> None:
            if any(fleet.get_label(key) != label for key, label in self._supervisor_labels.items()):
                self._schedule_round()

        nursery.start_soon(self._watch_registers)
        with (
            fleet.roles.subscribe(self._schedule_round),
            fleet.terminals.subscribe(on_terminal_change),
            fleet.hosts.statuses.subscribe(self._schedule_round, self._host),
        ):
            self._schedule_round()
            while True:
                await self._timer.wait()
                await fleet.fan_out_gate.wait_for_release()
                if (status := fleet.hosts.statuses.get(self._host)) and not status.is_connected:
                    self._publish_error(status.cause or "it is not connected")
                    continue
                with suppress(Refusal):  # it is published
                    await self.synchronize()

    async def _watch_registers(self) -> None:
        while True:  # a subscriber that falls behind is closed
            with self._fleet.change_events.subscribe(backlog=MAX_FEED_BACKLOG) as events:
                async for _ in events:
                    self._schedule_round()

    def _schedule_round(self, _: str = "") -> None:
        self._timer.schedule_in(_DEBOUNCE_SECONDS)

    def _request_pull(self, _: object) -> None:
        self._sent_state = None
        self._schedule_round()

    # Rounds

    async def _run_rounds(self) -> None:
        try:
            if await self._store.read(remote_teams.list_supervisors, self._host):
                await self._exchange_until_stable(await self._table.get_connection(self._host))
            else:  # as after a restore of the database alone
                await self._roles.release_except(())
        except Refusal as refusal:
            self._sent_state = None
            self._publish_error(str(refusal))
            if not isinstance(refusal, NotSent):
                self._timer.schedule_in(_RETRY_DELAY_SECONDS)
            raise

    async def _exchange_until_stable(self, connection: HostConnection) -> None:
        """Each reply can change the state, as a report does that repairs a defect."""
        if connection is not self._connection:
            self._connection, self._sent_state = connection, None
            connection.link.notification_handlers[TEAM_NOTIFICATION] = self._request_pull
        if finished_grants := await self._list_finished_grants(connection):
            self._sent_state = None
        report = None
        for _ in range(_MAX_ROUNDS):
            supervisors = await self._store.read(remote_teams.list_supervisors, self._host)
            if (state := await self._build_state(supervisors)) == self._sent_state:
                break
            self._sent_state = state
            report = await self._pull_report(connection, state)
            await self._apply_report(report, supervisors, connection.machine)
            if finished_grants:
                await self._store.write(remote_teams.delete_grants, finished_grants)
                finished_grants = []
        else:
            self._schedule_round()
        if self._receiver.is_throttled:
            self._sent_state = None
            self._timer.schedule_in(_RETRY_DELAY_SECONDS)
        if report:
            await self._publish_signs(report)

    async def _list_finished_grants(self, connection: HostConnection) -> list[str]:
        """The query fences a request that never arrived, so none of these can add an executor later."""
        finished_keys = []
        for grant in await self._store.read(remote_teams.list_grants, self._host):
            if grant.key not in self._active_grants:
                with trio.move_on_after(_GRANT_QUERY_SECONDS) as timeout_scope:
                    await connection.fetch_report(grant.key)
                    finished_keys.append(grant.key)
                if timeout_scope.cancelled_caught:
                    self._timer.schedule_in(_RETRY_DELAY_SECONDS)
        return finished_keys

    async def _build_state(self, supervisors: dict[str, str]) -> TeamState:
        fleet = self._fleet
        self._supervisor_labels = labels = {key: fleet.get_label(key) for key in supervisors.values()}
        return TeamState(
            machine_name=self._machine_name,
            supervisors=tuple(PeerSupervisor(peer_key, labels[key]) for peer_key, key in supervisors.items()),
            executors=tuple(
                ExecutorWork(split_address(key)[0], fleet.open_work.get(key, ()))
                for key in self._roles.list_executors()
            ),
            released_keys=self._released_keys,
            withdrawn_messages=await self._store.read(remote_teams.list_withdrawn_messages, self._host),
            outcomes=await self._receiver.list_outcomes(),
            stored_reports=await self._receiver.list_stored_reports(),
            items=await self._store.read(remote_items.list_items, self._host),
        )

    async def _pull_report(self, connection: HostConnection, state: TeamState) -> TeamReport:
        with trio.move_on_after(_REPLY_TIMEOUT_SECONDS):
            return await connection.link.call(SYNC_TEAM, state)
        raise ReplyLost(f"{self._host} did not report its executors within {_REPLY_TIMEOUT_SECONDS:g} s")

    async def _apply_report(self, report: TeamReport, supervisors: dict[str, str], machine: str) -> None:
        """Roles end last, so that an executor's final message is still its own."""
        host, roles = self._host, self._roles
        executors = [
            PeerExecutor(
                qualify_identifier(executor.key, host),
                executor.supervisor,
                executor.previous_key and qualify_identifier(executor.previous_key, host),
            )
            for executor in report.executors[:MAX_HOST_ROWS]
        ]
        raw_keys = {new.key: old.key for new, old in zip(executors, report.executors, strict=False)}
        await roles.apply_transfers(executors)
        await roles.apply_grants(executors, supervisors)
        unrecorded_keys = [] if self._active_grants else roles.select_unrecorded(raw_keys)
        self._released_keys = tuple(raw_keys[key] for key in unrecorded_keys)
        await self._receiver.receive_items(report.items)
        await self._receiver.receive_messages(report.messages, machine)
        await self._receiver.receive_reports(report.reports, self._machine_name)
        if all(message.text is None for message in report.messages):  # otherwise another round follows
            await roles.release_except(raw_keys)

    async def _publish_signs(self, report: TeamReport) -> None:
        host, declaration = self._host, await self._policy.ask(Policy.get_declaration)
        signs_by_key = {
            key: rebuild_signs(
                agent.signs,
                self._fleet.get_label(key),
                host,
                self._machine_name,
                declaration,
                self._fleet.hosts.item_aliases,
            )
            for agent in report.flagged_agents[:MAX_HOST_ROWS]
            if (key := qualify_identifier(agent.agent_key, host)) in self._fleet.roles
        }
        literal_keys = frozenset(qualify_identifier(key, host) for key in report.literal_keys[:MAX_HOST_ROWS])
        self._fleet.hosts.team_signs.set_value(host, TeamSigns(signs_by_key, literal_keys))

    def _publish_error(self, cause: str) -> None:
        """The last signs stay, as the host's last rows do."""
        team_signs = self._fleet.hosts.team_signs
        cause_or_none = cause if self._roles.list_executors() else None
        team_signs.set_value(self._host, evolve(team_signs.get(self._host, TeamSigns()), error=cause_or_none))

"""On a host: serves the requests of one link that concern the executors of its machine's supervisors."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec
import trio
from attrs import Factory, define, evolve, field

from oko.actors.attention.policy import Policy
from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.state.principal import Principal
from oko.actors.state.target import ResolvedTarget
from oko.core.attention.reports import WorkReport
from oko.core.callers import Caller
from oko.core.delivery.records import SendPlan
from oko.core.delivery.state import DeliveryStatus, sanitize_text
from oko.core.errors import Refusal
from oko.core.governance.defects import DefectState
from oko.core.hosts.addresses import qualify_identifier
from oko.core.hosts.teams import (
    TEAM_NOTIFICATION,
    PeerExecutor,
    PeerItemReport,
    PeerReport,
    PeerSend,
    TeamReport,
    TeamState,
    find_successor,
)
from oko.core.roles import is_peer_key
from oko.core.send_report import FailedMessage, SendReport
from oko.core.text import escape_control_characters
from oko.io.registers import peer_items, peer_teams
from oko.io.registers.roles import RoleFiles
from oko.io.storage.work_reports import read_reports, update_reports
from oko.io.system.home import Home
from oko.service.resolver import SessionResolver

_DEBOUNCE_SECONDS = 0.02


@define(eq=False)
class TeamServer:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _resolver: SessionResolver
    _role_register: Ref[RoleRegister]
    _policy: Ref[Policy]
    _dispatcher: Dispatcher
    _peer_keys: frozenset[str] = field(default=frozenset(), init=False)
    _stored_teams: object = field(default=None, init=False)  # the arguments of the last `replace_teams`
    _starting_keys: set[str] = field(factory=set, init=False)  # as last reported
    _timer: WakeupTimer = field(default=Factory(WakeupTimer), init=False)

    async def notify_on_changes(self, send_frame: Callable[[bytes], Awaitable[None]]) -> None:
        """Runs for the life of the link. It sends nothing until the first `synchronize_teams`."""
        fleet = self._fleet

        def schedule_notification(_: str) -> None:
            if self._peer_keys:
                self._timer.schedule_in(_DEBOUNCE_SECONDS)

        def on_terminal_change(terminal_id: str) -> None:
            if self._starting_keys:
                schedule_notification(terminal_id)

        with (
            fleet.terminals.subscribe(on_terminal_change),
            fleet.roles.subscribe(schedule_notification),
            fleet.work_items.subscribe(schedule_notification),
            fleet.ranking.subscribe(schedule_notification),
            fleet.peer_activity.subscribe(schedule_notification),
        ):
            while True:
                await self._timer.wait()
                await send_frame(msgspec.json.encode({"jsonrpc": "2.0", "method": TEAM_NOTIFICATION}))

    async def deliver_messages(self, send: PeerSend, request_key: str | None) -> SendReport:
        """Lists only the targets that got no record. The journal reports the others."""
        fleet, dispatcher, report = self._fleet, self._dispatcher, SendReport(None)
        principal = Principal(fleet, Caller(session=send.sender) if is_peer_key(send.sender) else Caller())
        targets: list[ResolvedTarget] = []
        openings: dict[str, str] = {}
        for recipient in send.recipients:
            address = recipient.address
            terminal = fleet.find_running_terminal(address) if recipient.follows_successor else None
            try:
                target = await self._resolver.resolve_target(terminal.launch.id if terminal else address)
                principal.require_send_to(target)
            except Refusal as refusal:
                report.failed.append(
                    FailedMessage(address, None, DeliveryStatus.REFUSED, "", str(refusal), None)
                )
            else:
                targets.append(evolve(target, raw_id=address))
                if not dispatcher.find_message_refusal(target.terminal):  # it might run an opening
                    openings[target.key] = escape_control_characters(recipient.opening)
        text = sanitize_text(send.text)
        recipients = dispatcher.build_recipients(targets, text, openings)
        plan = SendPlan(
            sender=send.sender,
            signature=dispatcher.format_signature(send.sender),
            text=text,
            submit=send.submit,
            now=send.now,
            intervention=send.intervention,
            recipients=tuple(evolve(recipient, is_executor=False) for recipient in recipients),
            request_key=request_key,
        )
        if targets:
            if send.items:
                await self._store.write(peer_items.apply_items, send.items)
            await dispatcher.dispatch_send(plan, targets)
        return report

    async def synchronize_teams(self, state: TeamState) -> TeamReport:
        self._peer_keys = peer_keys = frozenset(supervisor.key for supervisor in state.supervisors)
        await self._role_register.ask(RoleRegister.load_roles)
        for key in state.released_keys:
            if (role := self._fleet.roles.get(key)) and role.supervisor in peer_keys:
                await self._role_register.ask(RoleRegister.clear_role, key)
        executors = await self._list_executors(state)
        copies = await self._store.write(peer_items.apply_items, state.items) if state.items else []
        await self._store_teams(state, executors, copies)
        if state.withdrawn_messages:
            for record in await self._store.write(peer_teams.refuse_held_messages, state.withdrawn_messages):
                self._dispatcher.withdraw_message(record)
        messages = await self._store.write(peer_teams.exchange_messages, peer_keys, state.outcomes)
        reports = await self._exchange_reports(state, executors)
        if copies:  # again, so that none is older than its report
            copies = await self._store.read(peer_items.describe_copies, state.items)
        ranking = await self._policy.ask(Policy.refresh_ranking)
        return TeamReport(
            executors=tuple(executors.values()),
            messages=tuple(
                evolve(message, sender=self._find_current_key(message.sender)) for message in messages
            ),
            reports=reports,
            items=self._add_executors(copies, executors),
            flagged_agents=tuple(agent for agent in ranking.agents if agent.agent_key in executors),
            literal_keys=tuple(
                key
                for key in executors
                if self._dispatcher.find_message_refusal(self._fleet.get_terminal(key))
            ),
        )

    async def _list_executors(self, state: TeamState) -> dict[str, PeerExecutor]:
        """By key. It includes those that are starting, under the ids of their terminals."""
        fleet = self._fleet
        history = []
        if any(executor.key not in fleet.roles for executor in state.executors):
            history = await trio.to_thread.run_sync(RoleFiles(self._home).read_history)
        successors = {find_successor(executor.key, fleet.roles, history) for executor in state.executors}
        starting_supervisors: dict[str, str | None] = {
            status.launch.key: peer_key
            for peer_key in self._peer_keys
            for status in fleet.list_starting_executors(peer_key)
        }
        self._starting_keys = set(starting_supervisors)
        # A session gets its role before its terminal publishes it, and must not count as a second executor.
        supervisors = starting_supervisors | {
            key: role.supervisor
            for key, role in fleet.roles.items()
            if key in successors
            or fleet.get_terminal(key)
            or role.supervisor not in starting_supervisors.values()
        }
        previous_keys = {}
        for executor in state.executors:
            if executor.key not in supervisors:
                key = find_successor(executor.key, fleet.roles, history) or self._find_current_key(
                    executor.key
                )
                previous_keys[key] = executor.key
        return {
            key: PeerExecutor(key, supervisor, previous_keys.get(key))
            for key, supervisor in supervisors.items()
            if supervisor and supervisor in self._peer_keys
        }

    def _add_executors(
        self, copies: Sequence[PeerItemReport], executors: Mapping[str, PeerExecutor]
    ) -> tuple[PeerItemReport, ...]:
        workspaces = map(self._fleet.work.find_workspace, executors if copies else ())
        keys_by_item = {
            workspace.item.id: key
            for key, workspace in zip(executors, workspaces, strict=False)
            if workspace and workspace.item
        }
        return tuple(evolve(copy, executor=keys_by_item.get(copy.copy_id)) for copy in copies)

    def _find_current_key(self, key: str) -> str:
        """`key` may be a terminal's id, or a session that `/clear` has replaced."""
        if key in self._fleet.roles:
            return key
        launches = (status.launch for status in self._fleet.terminals.values())
        successors = [launch.key for launch in launches if key == launch.id or key in launch.predecessors]
        return next(filter(self._fleet.roles.__contains__, successors), successors[-1] if successors else key)

    async def _store_teams(
        self, state: TeamState, executors: Mapping[str, PeerExecutor], copies: Sequence[PeerItemReport]
    ) -> None:
        """An item that has a copy here is stored under that id, and only while the copy is open."""
        copy_ids = {copy.id: copy.copy_id for copy in copies}
        ended_ids = {copy.id for copy in copies if copy.state is not DefectState.OPEN}
        machine_name, work_by_key = (
            state.machine_name,
            {other.key: other.open_work for other in state.executors},
        )
        labels = {other.key: qualify_identifier(other.name, machine_name) for other in state.supervisors}
        open_work = [
            (
                executor.supervisor,
                key,
                evolve(
                    item,
                    defect=copy_ids.get(item.defect) or qualify_identifier(item.defect, machine_name),
                    instruction=item.instruction and qualify_identifier(item.instruction, machine_name),
                ),
            )
            for key, executor in executors.items()
            for item in work_by_key.get(executor.previous_key or key, ())
            if item.defect not in ended_ids
        ]
        if (labels, open_work) != self._stored_teams:
            await self._store.write(peer_teams.replace_teams, labels, open_work)
            self._stored_teams = labels, open_work

    async def _exchange_reports(
        self, state: TeamState, executors: Mapping[str, PeerExecutor]
    ) -> tuple[PeerReport, ...]:
        """A report stays until the supervisor's machine has stored it, and then while it is a sign."""
        stored_reports = {report.at: report for report in state.stored_reports}
        peer_reports: list[PeerReport] = []
        expired_reports: set[WorkReport] = set()
        for report in await trio.to_thread.run_sync(read_reports, self._home):
            if not (executor := executors.get(self._find_current_key(report.executor))):
                continue
            stored_report, terminal = stored_reports.get(report.at), self._fleet.get_terminal(executor.key)
            if stored_report and stored_report.defect and not report.worktree:
                defect = qualify_identifier(stored_report.defect, state.machine_name)
                await self._store.write(
                    peer_teams.close_transferred_item, report.item, defect, executor.supervisor
                )
            sessions = {executor.key, report.executor, *(terminal.launch.predecessors if terminal else ())}
            peer_report = await self._store.read(peer_teams.describe_report, report, sessions)
            activity = self._fleet.activity.get(executor.key)
            is_superseded = activity is not None and activity.last_message_at > report.at
            is_obsolete = report.worktree and peer_report.is_transferred
            if is_obsolete or (is_superseded if stored_report else peer_report.is_transferred):
                expired_reports.add(report)
            else:
                peer_reports.append(evolve(peer_report, report=evolve(report, executor=executor.key)))
        if expired_reports:
            await trio.to_thread.run_sync(
                update_reports,
                self._home,
                lambda reports: (report for report in reports if report not in expired_reports),
            )
        return tuple(peer_reports)

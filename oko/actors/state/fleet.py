"""The shared snapshots that the actors publish, and the joins across them."""

from __future__ import annotations  # attrs would evaluate them, and so run the lazy imports

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from attrs import Factory, evolve, frozen

from oko.actors.runtime import ObservableMap, PriorityGate, Topic
from oko.actors.state.hosts import HostState
from oko.actors.state.map_view import create_map_view
from oko.actors.state.target import ResolvedTarget
from oko.actors.state.work_joins import WorkJoins
from oko.core.callers import Caller
from oko.core.change_events import ChangeEvent
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.governance.blockers import Blocker
from oko.core.governance.defects import Defect, OpenWork
from oko.core.hosts.addresses import split_address
from oko.core.roles import Role, RoleName, is_peer_key
from oko.core.terminals import (
    AgentState,
    TerminalStatus,
    generate_unique_name,
    select_current_terminal,
)
from oko.core.transcripts.activity import Activity
from oko.core.work.workspace import Workspace
lazy from oko.core.agents import Agent, UsageSummary, describe_agent
lazy from oko.core.attention.progress import DefectClaim
lazy from oko.core.attention.ranking import Ranking
lazy from oko.core.inbox.items import InboxItem
lazy from oko.core.inbox.operator_events import OperatorEvent
lazy from oko.core.ledger.tasks import OpenTask
lazy from oko.core.state_reports import ReportedStatus
lazy from oko.core.work.rows import WorkRow
lazy from oko.core.work.status import CheckoutStatus, Overlap


@frozen
class WorkMaps:
    """The maps that the work register owns."""

    open_work: ObservableMap[tuple[OpenWork, ...]] = Factory(ObservableMap)
    claims: ObservableMap[tuple[DefectClaim, ...]] = Factory(ObservableMap)
    blockers: ObservableMap[tuple[Blocker, ...]] = Factory(ObservableMap)  # also refused and cleared ones
    undelivered: ObservableMap[tuple[FailedDelivery, ...]] = Factory(ObservableMap)  # by their target's key
    workspaces: ObservableMap[Workspace] = Factory(ObservableMap)  # by id
    items: ObservableMap[Defect] = Factory(ObservableMap)  # the unfinished ones, by id
    peer_labels: ObservableMap[str] = Factory(ObservableMap)  # by peer key


@frozen
class MonitorMaps:
    """The maps that describe the checkouts. Each has its own actor in `oko.actors.work`."""

    statuses: ObservableMap[CheckoutStatus] = Factory(ObservableMap)  # by workspace id
    conflicts: ObservableMap[tuple[Overlap, ...]] = Factory(ObservableMap)  # by workspace id
    shared_edits: ObservableMap[tuple[Overlap, ...]] = Factory(ObservableMap)  # by agent key
    rows: ObservableMap[WorkRow] = Factory(ObservableMap)  # by `WorkRow.key`


class FleetState:
    """An agent's key is its session, or its terminal's id until it has one."""

    def __init__(
        self,
        activity: ObservableMap[Activity],
        roles: ObservableMap[Role],
        work_maps: WorkMaps,
        open_tasks: ObservableMap[tuple[OpenTask, ...]],
        reported_statuses: ObservableMap[ReportedStatus],
        ranking: ObservableMap[Ranking],
        inbox: ObservableMap[InboxItem],
        usage: ObservableMap[UsageSummary],
        monitor_maps: MonitorMaps | None = None,
        find_declared_harness: Callable[[str, str], str | None] = lambda harness, transcript: None,
    ) -> None:
        self.find_declared_harness = find_declared_harness  # by the root that contains the transcript
        monitor_maps = monitor_maps or MonitorMaps()
        self.activity = create_map_view(activity)
        self.roles = create_map_view(roles)
        self.open_work = create_map_view(work_maps.open_work)
        self.claims = create_map_view(work_maps.claims)
        self.blockers = create_map_view(work_maps.blockers)
        self.undelivered = create_map_view(work_maps.undelivered)
        self.workspaces = create_map_view(work_maps.workspaces)
        self.work_items = create_map_view(work_maps.items)  # complete after `WorkRegister.load_work_items`
        self.peer_labels = create_map_view(work_maps.peer_labels)  # of the supervisors of other machines
        self._peer_activity = ObservableMap[int]()
        self.peer_activity = create_map_view(self._peer_activity)  # changes with each message or report
        self.hosts = HostState(roles=self.roles)
        self.checkout_statuses = create_map_view(monitor_maps.statuses)
        self.conflicts = create_map_view(monitor_maps.conflicts)
        self.shared_edits = create_map_view(monitor_maps.shared_edits)
        self.work_rows = create_map_view(monitor_maps.rows)
        self.open_tasks = create_map_view(open_tasks)  # by the session that ordered them
        self.reported_statuses = create_map_view(reported_statuses)  # what each session's own CLI publishes
        self.ranking = create_map_view(ranking)  # one value, under the empty key
        self.inbox = create_map_view(inbox)  # by item id
        self.usage = create_map_view(usage)  # by session; absent while neither cost nor context is known
        self._terminals = ObservableMap[TerminalStatus]()
        self.terminals = create_map_view(self._terminals)  # by terminal id
        self._read_errors = ObservableMap[str]()
        self.read_errors = create_map_view(self._read_errors)  # by source, which is usually a path
        self.change_events = Topic[ChangeEvent]()
        self.operator_events = Topic[OperatorEvent]()
        self.fan_out_gate = PriorityGate()
        self._terminal_ids = ObservableMap[str]()  # the last terminal of each agent
        self._ids_by_name: dict[str, list[str]] = {}  # of terminals, in launch order; rebuilt when empty
        self._ids_by_workspace: dict[str | None, list[str]] = {}  # likewise
        self._session_switched_at: dict[str, float] = {}  # by session that a terminal switched away from
        self.work = WorkJoins(self)

    def publish_terminal(self, status: TerminalStatus) -> None:
        launch = status.launch
        previous_status = self.terminals.get(launch.id)
        self.work.index_sessions(launch)
        if previous_status is None or previous_status.launch.session != launch.session:
            if previous_status and self._terminal_ids.get(previous_status.launch.key) == launch.id:
                self._terminal_ids.remove_key(previous_status.launch.key)
            self._session_switched_at.update(launch.left)
            other_terminal = self.get_terminal(launch.key)
            if status.is_running or other_terminal is None or not other_terminal.is_running:
                self._terminal_ids.set_value(launch.key, launch.id)
            if launch.is_plain_program:  # a restart changes its key, and it stays one agent
                for terminal_id in filter(self._session_switched_at.__contains__, (launch.id, *launch.left)):
                    self._terminal_ids.remove_key(terminal_id)
        if previous_status is None or previous_status.launch.name != launch.name:
            self._ids_by_name.clear()
        if previous_status is None or previous_status.launch.workspace != launch.workspace:
            self._ids_by_workspace.clear()
        self._terminals.set_value(launch.id, status)

    def remove_terminal(self, terminal_id: str) -> None:
        launch = self.terminals[terminal_id].launch
        for session, timestamp in launch.left.items():
            if self._session_switched_at.get(session) == timestamp:
                del self._session_switched_at[session]
        if self._terminal_ids.get(launch.key) == terminal_id:
            self._terminal_ids.remove_key(launch.key)
        self._ids_by_name.clear()
        self._ids_by_workspace.clear()
        self._terminals.remove_key(terminal_id)

    def report_read_error(self, source: str, reason: str) -> None:
        """Only a reader of `source` calls this, and `clear_read_error` once it can read it again."""
        self._read_errors.set_value(source, reason)

    def clear_read_error(self, source: str) -> None:
        self._read_errors.remove_key(source)

    def notify_peer(self, peer_key: str) -> None:
        """Its machine has a message or a report to pull."""
        self._peer_activity.set_value(peer_key, self._peer_activity.get(peer_key, 0) + 1)

    def get_role_name(self, key: str) -> RoleName | None:
        if role := self.roles.get(key):
            return role.role
        return RoleName.SUPERVISOR if is_peer_key(key) else None

    def find_peer_key(self, address: str) -> str | None:
        folded_address = address.strip().casefold()
        labels = self.peer_labels.items()
        return next((key for key, label in labels if folded_address in (key, label.casefold())), None)

    def list_remote_executors(self, host: str | None = None) -> list[str]:
        """The keys of the executors on `host`, or on any."""
        keys = (key for key in self.roles if "@" in key and not self.has_agent(key))
        return [key for key in keys if host in (None, split_address(key)[1])]

    def find_remote_executor(self, address: str) -> str | None:
        """Returns the key of the executor on a host that `address` names."""
        identifier, host = split_address(address)
        if host is None or not (keys := self.list_remote_executors(host)):
            return None
        key = f"{identifier}@{host}"
        key = key if key in self.roles else self.hosts.find_agent_key(identifier, host) or key
        return key if key in keys else None

    def get_terminal(self, key: str | None) -> TerminalStatus | None:
        return self.terminals.get(self._terminal_ids.get(key or "", ""))

    def has_run_in_terminal(self, key: str) -> bool:
        """Also true for a session that its terminal has left, as at `/clear`."""
        return key in self._terminal_ids or key in self._session_switched_at

    def get_target(self, session: str) -> ResolvedTarget:
        return ResolvedTarget(session, self.get_terminal(session))

    def get_current_status(self, target: ResolvedTarget) -> TerminalStatus | None:
        """`target.terminal` is a snapshot: its agent may since have ended or switched sessions."""
        return target.terminal and self.terminals.get(target.terminal.launch.id, target.terminal)

    def list_running_terminals(self) -> list[TerminalStatus]:
        return [status for status in self.terminals.values() if status.is_running]

    def is_running(self, key: str) -> bool:
        terminal = self.get_terminal(key)
        return terminal is not None and terminal.is_running

    def find_running_terminal(self, key: str) -> TerminalStatus | None:
        """Returns the terminal that runs this agent, also under a session that has replaced `key`."""
        if self.is_running(key):
            return self.get_terminal(key)
        for status in self.list_running_terminals():
            if key == status.launch.id or key in status.launch.predecessors:
                return status
        return None

    def list_starting_executors(self, supervisor: str) -> list[TerminalStatus]:
        """Returns the terminals started under `supervisor` that have no session to hold the role yet."""
        terminal = self.get_terminal(supervisor)
        sessions = {supervisor, *(terminal.launch.predecessors if terminal else ())}
        return [
            status
            for status in self.list_running_terminals()
            if status.launch.supervisor in sessions and status.launch.key not in self.roles
        ]

    def list_workspace_terminals(self, workspace_id: str) -> list[TerminalStatus]:
        """In launch order."""
        if not self._ids_by_workspace:
            for terminal_id, status in self.terminals.items():
                self._ids_by_workspace.setdefault(status.launch.workspace, []).append(terminal_id)
        return [self.terminals[terminal_id] for terminal_id in self._ids_by_workspace.get(workspace_id, ())]

    def list_reported_dialogs(self) -> list[str]:
        """Returns the sessions that wait on a dialog outside a broker terminal."""
        return [
            session
            for session, status in self.reported_statuses.items()
            if status.dialog and not self.is_running(session)
        ]

    def get_agent_keys(self) -> set[str]:
        return {
            *self.activity,
            *self._terminal_ids,
            *filter(self.has_agent, (*self.roles, *self.undelivered)),
        }

    def has_agent(self, key: str) -> bool:
        """False for an executor on a host, and for a supervisor of another machine."""
        if key in self.activity or key in self._terminal_ids or (key in self.roles and "@" not in key):
            return True
        return not is_peer_key(key) and any(failure.host is None for failure in self.undelivered.get(key, ()))

    def build_agent(self, key: str, activity: Activity | None = None) -> Agent:
        """`activity` is the fallback for a session that is too old to be in `self.activity`."""
        activity = self.activity.get(key, activity)
        if workspace := self.workspaces.get(key):  # see `WorkJoins.get_sign_key`
            agent = describe_agent(None, None, None, None, time.time())
            return evolve(agent, name=workspace.name, terminal=key, cwd=workspace.path)
        terminal = self.get_terminal(key)
        session = terminal.launch.session if terminal else key
        role, reported_status = self.roles.get(key), self.reported_statuses.get(key)
        agent = describe_agent(
            session, activity, terminal, role, time.time(), reported_status, self.usage.get(key)
        )
        declared_name = activity and self.find_declared_harness(activity.harness, activity.transcript)
        if declared_name and not (terminal and terminal.launch.declaration):
            agent = evolve(agent, harness=declared_name)
        if work_id := self._find_work_id(key):
            agent = evolve(agent, work=work_id)
        has_switched_session = (
            not terminal and activity and activity.last_at <= self._session_switched_at.get(key, -1.0)
        )
        return evolve(agent, state=AgentState.ENDED) if has_switched_session else agent

    def get_last_active_at(self, key: str) -> float:
        """The time of its last record, or of a plain program's last output. It resets `silent_seconds`."""
        if activity := self.activity.get(key):
            return activity.last_at
        terminal = self.get_terminal(key)
        return terminal.program.last_active_at if terminal and terminal.program else 0.0

    def _find_work_id(self, key: str) -> str | None:
        workspace = self.work.find_workspace(key) if self.workspaces else None
        if workspace and workspace.item and workspace.item.is_unfinished:
            return workspace.item.id
        return next((work.defect for work in self.open_work.get(key, ())), None)

    def get_label(self, key: str) -> str:
        """Returns the agent's name for a message or a command, or `key` if the name does not resolve."""
        terminal = self.get_terminal(key)
        if terminal and (terminal.is_running or self.find_terminal_by_name(terminal.launch.name) is terminal):
            return terminal.launch.name
        return self.peer_labels.get(key) or self.hosts.get_label(key)

    def describe_agent(self, key: str) -> str:
        label = self.get_label(key)
        return key if label == key else f"{label} ({key})"

    def refresh_caller(self, caller: Caller) -> Caller:
        """Updates `caller.session`, since its terminal may have switched sessions."""
        status = self.terminals.get(caller.terminal or "")
        return evolve(caller, session=status.launch.register_key) if status else caller

    def find_terminal_by_name(self, name: str) -> TerminalStatus | None:
        """Returns the running terminal named `name`, or else the last one with that name."""
        if not self._ids_by_name:
            for terminal_id, status in self.terminals.items():
                self._ids_by_name.setdefault(status.launch.name.casefold(), []).append(terminal_id)
        matches = [self.terminals[terminal_id] for terminal_id in self._ids_by_name.get(name.casefold(), ())]
        return select_current_terminal(matches)

    def generate_name(self, prefix: str) -> str:
        used_names = {status.launch.name.casefold() for status in self.terminals.values()}
        return generate_unique_name(prefix, used_names)

    @contextmanager
    def subscribe(self, on_change: Callable[[str], None]) -> Iterator[None]:
        """Calls `on_change` with the key of each agent whose state changes."""

        def on_terminal_change(terminal_id: str) -> None:
            if status := self.terminals.get(terminal_id):
                on_change(status.launch.key)

        def on_reported_change(session: str) -> None:
            if self.has_agent(session):  # a CLI reports before it has a transcript
                on_change(session)

        with (
            self.work.subscribe(on_change),
            self.activity.subscribe(on_change),
            self.reported_statuses.subscribe(on_reported_change),
            self.roles.subscribe(on_change),
            self.open_work.subscribe(on_change),
            self.open_tasks.subscribe(on_change),
            self.undelivered.subscribe(on_change),
            self.claims.subscribe(on_change),
            self.blockers.subscribe(on_change),
            self._terminal_ids.subscribe(on_change),
            self.terminals.subscribe(on_terminal_change),
        ):
            yield

"""Validates one host's rows, and publishes them in `HostState`."""

import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from attrs import Factory, define, evolve

from oko.actors.runtime import ObservableMap
from oko.actors.state.hosts import HostState, MirroredAgent, select_host_values
from oko.core.errors import Refusal
from oko.core.hosts.addresses import qualify_identifier
from oko.core.hosts.protocol import AgentRow, RowChanges
from oko.core.hosts.qualification import qualify_value
from oko.core.ids import DEFECT_IDS
from oko.core.inbox.items import InboxItem, count_pending_items
from oko.core.limits import MAX_HOST_ROW_BYTES, MAX_HOST_ROWS, MAX_ROWS_PER_FRAME
from oko.core.text import escape_control_characters, format_count, truncate_to_line
from oko.core.times import format_time, parse_time
from oko.core.work.rows import WorkRow
from oko.io.hosts.files import StoredRows
from oko.io.storage.codec import structure_untrusted


@define(eq=False)
class _Table[V]:
    """One kind of row, for the duration of one link."""

    published_rows: ObservableMap[V]
    parse_row: Callable[[Any, str], tuple[str, V]]  # returns its key too; raises ValueError or Refusal
    row_sizes: dict[str, int] = Factory(dict)  # in bytes
    total_bytes: int = 0
    snapshot: dict[str, V] | None = Factory(dict)  # None once it is published
    errors: dict[str, str] = Factory(dict)  # by the key of each rejected row

    def apply_changes(self, changes: Mapping[str, Any], host: str) -> None:
        for raw_key, raw_row in changes.items():
            key, row = qualify_identifier(raw_key, host), None
            self.total_bytes -= self.row_sizes.pop(key, 0)
            self.errors.pop(key, None)
            try:
                row = None if raw_row is None else self._admit_row(key, raw_row, host)
            except (ValueError, Refusal) as error:
                if len(self.errors) < MAX_HOST_ROWS:
                    self.errors[key] = escape_control_characters(truncate_to_line(str(error), 200))
            if self.snapshot is None:
                self.published_rows.set_value(key, row) if row else self.published_rows.remove_key(key)
            elif row:
                self.snapshot[key] = row
            else:
                self.snapshot.pop(key, None)

    def publish_snapshot(self, host: str) -> None:
        if self.snapshot is not None:
            _replace_rows(self.published_rows, host, self.snapshot)
            self.snapshot = None

    def _admit_row(self, key: str, raw_row: Any, host: str) -> V:
        size_bytes = len(msgspec.json.encode(raw_row))
        if len(self.row_sizes) >= MAX_HOST_ROWS or self.total_bytes + size_bytes > MAX_HOST_ROW_BYTES:
            raise ValueError(f"the limit is {MAX_HOST_ROWS:,} rows and {MAX_HOST_ROW_BYTES >> 20} MiB")
        row_key, row = self.parse_row(raw_row, host)
        if row_key != key:
            raise ValueError(f"the row of {key} has the key {row_key}")
        self.row_sizes[key] = size_bytes
        self.total_bytes += size_bytes
        return row


class RowReceiver:
    """The previous rows stay until this link's snapshot is complete."""

    def __init__(self, state: HostState, host: str) -> None:
        self._host = host
        self._tables: tuple[_Table[Any], ...] = (
            _Table(state.agents, partial(_parse_agent, state)),
            _Table(state.inbox, _parse_item),
            _Table(state.work_rows, partial(_parse_work_row, state)),
        )
        self.has_snapshot = False

    def apply_changes(self, params: object) -> None:
        """Raises ValueError for an invalid frame. An invalid row is only left out."""
        changes = structure_untrusted(params, RowChanges)
        row_changes = changes.agents, changes.inbox, changes.work
        if sum(map(len, row_changes)) > MAX_ROWS_PER_FRAME:
            raise ValueError(f"it holds more than {MAX_ROWS_PER_FRAME} rows")
        self.has_snapshot |= changes.completes_snapshot
        for table, rows in zip(self._tables, row_changes, strict=True):
            table.apply_changes(rows, self._host)
            if self.has_snapshot:
                table.publish_snapshot(self._host)

    def describe_errors(self) -> str | None:
        causes = (next(iter(table.errors.values())) for table in self._tables if table.errors)
        error_count = sum(len(table.errors) for table in self._tables)
        return f"{format_count(error_count, 'row')} left out: {next(causes)}" if error_count else None


def collect_rows(state: HostState, host: str) -> StoredRows:
    now, items = time.time(), tuple(select_host_values(state.inbox, host).values())
    agents = select_host_values(state.agents, host).values()
    return StoredRows(
        saved_at=now,
        agents=tuple(evolve(agent.row, agent=agent.build_agent(now)) for agent in agents),
        inbox=items,
        work=tuple(select_host_values(state.work_rows, host).values()),
        counts=count_pending_items(items),
    )


def publish_quiet_rows(state: HostState, host: str, rows: StoredRows) -> None:
    """Replaces the rows of `host`."""
    agents = {
        row.agent.agent_key: MirroredAgent(evolve(row, agent=evolve(row.agent, quiet=True)), rows.saved_at)
        for row in rows.agents
    }
    _replace_rows(state.agents, host, agents)
    _replace_rows(state.inbox, host, {item.id: evolve(item, quiet=True) for item in rows.inbox})
    _replace_rows(state.work_rows, host, {row.key: evolve(row, quiet=True) for row in rows.work})


def _replace_rows[V](published_rows: ObservableMap[V], host: str, rows: Mapping[str, V]) -> None:
    for key in select_host_values(published_rows, host).keys() - rows.keys():
        published_rows.remove_key(key)
    for key, row in rows.items():
        published_rows.set_value(key, row)


def refresh_role(state: HostState, key: str) -> None:
    if mirrored_agent := state.agents.get(key):
        state.agents.set_value(key, evolve(mirrored_agent, row=_apply_role(state, mirrored_agent.row)))


def apply_item_alias(state: HostState, copy_id: str) -> None:
    """Makes the rows that name a copy name its item."""
    if item_id := state.item_aliases.get(copy_id):
        for key in [key for key, other in state.agents.items() if other.row.agent.work == copy_id]:
            refresh_role(state, key)
        for row in [row for row in state.work_rows.values() if row.id == copy_id]:
            state.work_rows.set_value(row.key, evolve(row, id=item_id))


def _apply_role(state: HostState, row: AgentRow) -> AgentRow:
    """Only a role that is recorded here links a host's agent to a supervisor or a defect of this machine."""
    agent = row.agent
    if item_id := state.item_aliases.get(agent.work or ""):
        row = evolve(row, agent=(agent := evolve(agent, work=item_id)))
    if role := state.roles.get(agent.agent_key):
        work = agent.work and re.sub(r"^(D[0-9]+)_.*", r"\1", agent.work)  # the host writes `ID@MACHINE`
        return evolve(row, agent=evolve(agent, role=role.role, supervisor=role.supervisor, work=work))
    was_recorded = agent.supervisor and "@" not in agent.supervisor
    return evolve(row, agent=evolve(agent, role=None, supervisor=None)) if was_recorded else row


def _parse_agent(state: HostState, raw_row: Any, host: str) -> tuple[str, MirroredAgent]:
    row = qualify_value(structure_untrusted(raw_row, AgentRow), host)
    if not 0 <= row.agent.silent_seconds < 2**40:
        raise ValueError(f"silentSeconds is {row.agent.silent_seconds}")
    return row.agent.agent_key, MirroredAgent(_apply_role(state, row), time.time())


def _parse_item(raw_row: Any, host: str) -> tuple[str, InboxItem]:
    item = normalize_item(qualify_value(structure_untrusted(raw_row, InboxItem), host))
    return item.id, item


def normalize_item(item: InboxItem) -> InboxItem:
    """Raises ValueError for an item that a client could not show. Items sort by the text of `at`."""
    if not (item.session or (item.name and item.terminal)):
        raise ValueError(f"the item {item.id} names no agent")
    return evolve(item, at=format_time(parse_time(item.at)))


def _parse_work_row(state: HostState, raw_row: Any, host: str) -> tuple[str, WorkRow]:
    row = structure_untrusted(raw_row, WorkRow)
    if (row.id and row.title is None) or (row.worktree and not row.name):
        raise ValueError(f"the work row {row.key} lacks its item's title or its worktree's name")
    if row.id is not None:
        row = evolve(row, id=DEFECT_IDS.format_id(DEFECT_IDS.parse_id(row.id)))
    row = qualify_value(row, host)
    return row.key, evolve(row, id=state.item_aliases.get(row.id or "", row.id))

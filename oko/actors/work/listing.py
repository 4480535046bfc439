"""Joins the unfinished items, the workspaces and their statuses, and publishes the rows of `work list`."""

from contextlib import ExitStack, suppress

import trio
from attrs import Factory, define, evolve

from oko.actors.registers.work import WorkRegister
from oko.actors.runtime import Actor, DirtyKeySet, ObservableMap, Ref
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.core.governance.defects import Defect
from oko.core.work.rows import WorkRow, add_workspace_fields, build_item_row, sort_rows
from oko.core.work.status import CheckoutStatus
from oko.core.work.workspace import Workspace

_THROTTLE_SECONDS = 0.25


@define(eq=False)
class WorkListPublisher(Actor):
    _fleet: FleetState
    _rows: ObservableMap[WorkRow]
    _register: Ref[WorkRegister]
    _changes: DirtyKeySet = Factory(DirtyKeySet)
    # By row: the workspaces, items, sessions and terminals from which it was built.
    _input_keys: dict[str, set[str | None]] = Factory(dict)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._publish_on_changes)

    def refresh_rows(self) -> list[WorkRow]:
        self._input_keys.clear()
        self._update_rows(set())
        return sort_rows(self._rows.values())

    def _update_rows(self, changed_keys: set[str]) -> None:
        """Builds the new rows and those with an input in `changed_keys`, and removes the obsolete ones."""
        fleet = self._fleet
        linked_ids = {workspace.item.id for workspace in fleet.workspaces.values() if workspace.item}
        linked_ids.update(row.id for row in fleet.hosts.work_rows.values() if row.id)
        row_keys = [*fleet.workspaces, *(key for key in fleet.work_items if key not in linked_ids)]
        for key in self._rows.keys() - row_keys:
            self._rows.remove_key(key)
            self._input_keys.pop(key, None)
        for key in row_keys:
            if key not in self._input_keys or not changed_keys.isdisjoint(self._input_keys[key]):
                row, self._input_keys[key] = (
                    self._build_workspace_row(fleet.workspaces[key])
                    if key in fleet.workspaces
                    else self._build_unlinked_row(fleet.work_items[key])
                )
                self._rows.set_value(key, row)

    def _build_unlinked_row(self, item: Defect) -> tuple[WorkRow, set[str | None]]:
        """Also returns the keys of the row's inputs."""
        fleet = self._fleet
        terminal = fleet.get_terminal(item.owner)
        sessions = fleet.work.list_agent_sessions(item.owner) if item.owner else set()
        name, terminal_id = (terminal.launch.name, terminal.launch.id) if terminal else (None, None)
        row = build_item_row(item.id, item, name, fleet.work.sum_costs(sessions))
        return row, {item.id, terminal_id, *sessions}

    def _build_workspace_row(self, workspace: Workspace) -> tuple[WorkRow, set[str | None]]:
        """Also returns the keys of the row's inputs."""
        fleet = self._fleet
        sessions = fleet.work.list_workspace_sessions(workspace)
        row = build_item_row(workspace.id, workspace.item, workspace.name, fleet.work.sum_costs(sessions))
        other_ids = [overlap.other_id for overlap in fleet.conflicts.get(workspace.id, ())]
        status = fleet.checkout_statuses.get(workspace.id, CheckoutStatus())
        row = evolve(
            add_workspace_fields(row, workspace, status),
            conflicts_with=tuple(other.name for other in map(fleet.workspaces.get, other_ids) if other),
        )
        return row, {workspace.id, *other_ids, *sessions}

    def _on_terminal_change(self, terminal_id: str) -> None:
        """A new terminal is no row's input yet, but its agent or its workspace may be."""
        self._changes.add_key(terminal_id)
        if status := self._fleet.terminals.get(terminal_id):
            for key in filter(None, (status.launch.key, status.launch.workspace)):
                self._changes.add_key(key)

    async def _publish_on_changes(self) -> None:
        fleet = self._fleet
        with suppress(Refusal):  # the ranking reports a register that cannot be read
            await self._register.ask(WorkRegister.load_work_items)
        with ExitStack() as stack:
            for source in (
                fleet.workspaces,
                fleet.work_items,
                fleet.checkout_statuses,
                fleet.conflicts,
                fleet.usage,
                fleet.hosts.work_rows,
            ):
                stack.enter_context(source.subscribe(self._changes.add_key))
            stack.enter_context(fleet.terminals.subscribe(self._on_terminal_change))
            self.refresh_rows()
            while True:
                await trio.sleep(_THROTTLE_SECONDS)
                await self._changes.wait()
                await fleet.fan_out_gate.wait_for_release()
                self._update_rows(self._changes.drain_keys())

"""Each role's handover, and which handovers are pending."""

from collections.abc import Iterable

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.core.control.rate_limits import ControlMessageKind, ControlTrigger
from oko.core.control.templates import ExecutorSummary, format_executor_handover, format_supervisor_handover
from oko.core.roles import Role, list_executors
from oko.io.registers import control
from oko.io.storage.attention_files import get_control_enabled_at
from oko.io.system.home import Home


def list_open_items(fleet: FleetState, session: str) -> list[str]:
    tasks = [f"task {task.number}: {task.title}" for task in fleet.open_tasks.get(session, ())]
    return tasks + [f"{item.defect}: {item.title}" for item in fleet.open_work.get(session, ())]


def build_handover_text(fleet: FleetState, role: Role) -> str:
    if role.supervisor:
        return format_executor_handover(ExecutorSummary(role.supervisor, fleet.get_label(role.supervisor)))
    executors = [
        ExecutorSummary(session, fleet.get_label(session))
        for session in list_executors(fleet.roles, role.session)
    ]
    harness = fleet.build_agent(role.session).harness or "claude"
    name, open_items = fleet.generate_name("executor"), list_open_items(fleet, role.session)
    return format_supervisor_handover(role.session, executors, harness, name, open_items)


def build_handover_trigger(fleet: FleetState, role: Role) -> ControlTrigger:
    """Changes with each change of role, and with each resume, which opens another terminal."""
    terminal = fleet.get_terminal(role.session)
    occasion = f"{role.recorded_at} {terminal.launch.id if terminal else ''}"
    return ControlTrigger(role.session, ControlMessageKind.HANDOVER, occasion)


async def find_pending_handovers(
    home: Home, fleet: FleetState, store: RegisterStore, roles: Iterable[Role]
) -> dict[str, tuple[ControlTrigger, str]]:
    """By executor, the handover to send with its next instruction. Empty while the control pass is off."""
    if get_control_enabled_at(home) is None:
        return {}
    roles_by_trigger = {build_handover_trigger(fleet, role): role for role in roles}
    pending_triggers = await store.read(control.find_unreported_triggers, roles_by_trigger)
    return {
        trigger.session: (trigger, build_handover_text(fleet, roles_by_trigger[trigger]))
        for trigger in pending_triggers
    }

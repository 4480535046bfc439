"""Interrupts each store write with a kill or a full disk at one of its file modifications."""

import json
from collections.abc import Callable

from attrs import frozen


def create_output_snapshotter(*commands):
    return lambda fault_home: {command: fault_home.get_stable_json(command) for command in commands}


def snapshot_roles(fault_home):
    """Returns current and ended roles. History intervals of current roles are ignored."""
    current_roles = json.loads(fault_home.run_successfully("sessions role list --json"))["roles"]
    history = fault_home.state / "session-role-history.json"
    intervals = json.loads(history.read_bytes())["intervals"] if history.exists() else []
    active_keys = {(role["session"], role["recordedAt"]) for role in current_roles}
    ended_roles = [role for role in intervals if (role["session"], role["recordedAt"]) not in active_keys]
    return {
        "roles": [
            [(role["session"], role["supervisor"]) for role in records]
            for records in (current_roles, ended_roles)
        ]
    }


def snapshot_user_files(fault_home):
    own_directories = {fault_home.state, fault_home.home / ".local"}
    paths = (path for path in fault_home.home.rglob("*") if own_directories.isdisjoint((path, *path.parents)))
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


@frozen
class WriteCase:
    command: str
    read_state: Callable  # returns the state as a mapping of parts that each change atomically
    home: str = "used"
    undo_command: str | None = None


SNAPSHOT_DEFECT, SNAPSHOT_LEDGER = (
    create_output_snapshotter("defects show D1"),
    create_output_snapshotter("tasks map --session lead"),
)
WRITE_CASES = {
    "first role": WriteCase("sessions role set lead supervisor --by operator", snapshot_roles, "new"),
    "replaced role": WriteCase("sessions role set one supervisor --by operator", snapshot_roles),
    "cleared role": WriteCase("sessions role clear one", snapshot_roles),
    "first defect": WriteCase(
        "defects record --title First", create_output_snapshotter("defects list"), "new"
    ),
    "assignment": WriteCase("defects assign D1 --owner one", SNAPSHOT_DEFECT),
    "repair": WriteCase("defects repaired D1 --revision .@HEAD", SNAPSHOT_DEFECT),
    "closing": WriteCase("defects close D1", SNAPSHOT_DEFECT),
    "ruling": WriteCase(
        "rulings supersede R1 --text 'SSH is fine.'", create_output_snapshotter("rulings list --all")
    ),
    "blocker": WriteCase(
        "blockers record --session one --item D1 --waits-on D2", create_output_snapshotter("blockers list")
    ),
    "first reading": WriteCase(
        "tasks kind lead 1 rule", create_output_snapshotter("tasks rules --session lead"), "new"
    ),
    "sweep": WriteCase(
        "tasks sweep --session two --no-model", create_output_snapshotter("tasks map --session two")
    ),
    "ended task": WriteCase("tasks state lead 2 done", SNAPSHOT_LEDGER),
    "withdrawn rule": WriteCase("tasks withdraw lead 1", SNAPSHOT_LEDGER),
    "model": WriteCase("model set --model second", create_output_snapshotter("model show")),
    "hooks installed": WriteCase("hooks install", snapshot_user_files, "new", undo_command="hooks uninstall"),
    "hooks uninstalled": WriteCase("hooks uninstall", snapshot_user_files),
}


def check_interrupted_write(fault_home, write, fault, select_points=list, *, has_service=False):
    """Injects `fault` at each file modification selected by `select_points`. Returns the injection count."""
    fault_home.reset_home(write.home)
    state_before = write.read_state(fault_home)
    fault_home.reset_home(write.home, has_service=has_service)
    with fault_home.inject_fault(fault, call_index=(unreachable_count := 1 << 30)):
        fault_home.run_successfully(write.command)
    change_count, state_after, injected_count = (
        unreachable_count - fault_home.remaining_changes,
        write.read_state(fault_home),
        0,
    )
    assert change_count > 0
    assert state_before != state_after

    for change_number in select_points(range(1, change_count + 1)):
        fault_home.reset_home(write.home, has_service=has_service)
        with fault_home.inject_fault(fault, call_index=change_number):
            result = fault_home.run_command(write.command)
        injected_count += (was_injected := fault_home.remaining_changes <= 0)
        if has_service and fault == "kill" and was_injected:
            fault_home.wait_until_exited()
        snapshot, failure_context = write.read_state(fault_home), (change_number, result)

        if result.returncode == 0:
            assert snapshot == state_after, failure_context
            continue
        if fault == "full":
            assert result.returncode == 1, failure_context
            assert any(message in result.stderr for message in ("No space left", "its disk has room")), (
                failure_context
            )
        assert all(
            snapshot.get(part) in (state_before.get(part), state_after.get(part))
            for part in state_before | state_after
        ), failure_context
        if write.undo_command and change_number % 2:
            assert (fault_home.run_command(write.undo_command).returncode, write.read_state(fault_home)) == (
                0,
                state_before,
            ), failure_context
        elif snapshot != state_after:
            assert (fault_home.run_command(write.command).returncode, write.read_state(fault_home)) == (
                0,
                state_after,
            ), failure_context
    fault_home.stop_service()
    return injected_count

"""What a calling session may do to another agent's terminal and dialog."""

import pytest

from oko.actors.runtime import ObservableMap
from oko.actors.state.fleet import FleetState, WorkMaps
from oko.actors.state.principal import Principal
from oko.core.callers import Caller
from oko.core.errors import Forbidden
from oko.core.inbox.items import InboxDialog, InboxItem, InboxKind
from oko.core.terminals import AgentState, LaunchRecord, TerminalStatus
from oko.service.handlers.inbox import _restrict_item


@pytest.fixture
def principal():
    """The caller's terminal has left the session `old`, which the operator has resumed as the agent `b`."""
    fleet = FleetState(ObservableMap(), ObservableMap(), WorkMaps(), *(ObservableMap() for _ in range(5)))
    for name, session, switch_times in (("a", "new", {"old": 1.0}), ("b", "old", {})):
        launch = LaunchRecord(
            id=f"t-{name}",
            name=name,
            harness="demo",
            cwd="/",
            session=session,
            left=switch_times,
            started_at=0,
        )
        fleet.publish_terminal(TerminalStatus(launch, AgentState.IDLE))
    return Principal(fleet, Caller("t-a", "new"), supervisors_answer=True)


def test_a_session_may_not_restart_or_rename_the_agent_that_runs_its_earlier_session(principal):
    principal.require_own_terminal_or_control("t-a")

    with pytest.raises(Forbidden, match="may not drive b"):
        principal.require_own_terminal_or_control("t-b")


@pytest.mark.parametrize(("kind", "is_answerable"), [(InboxKind.PLAN, True), (InboxKind.STARTUP, False)])
def test_a_supervisor_is_not_offered_the_answer_to_a_startup_dialog(principal, kind, is_answerable):
    dialog = InboxDialog(id="d", request="Go?", answerable=True)
    item = InboxItem(
        id="i", kind=kind, session="old", name="b", at="", summary="", command="oko answer b", dialog=dialog
    )

    restricted_item = _restrict_item(principal, item)

    assert restricted_item.dialog.answerable is is_answerable
    assert restricted_item.command == ("oko answer b" if is_answerable else "oko sessions screen b")

"""When a question counts as answered, failed or pending."""

from contextlib import ExitStack

import pytest
from attrs import evolve

from oko.core.delivery.questions import Answered, evaluate_question
from oko.core.delivery.records import DeliveryRecord
from oko.core.delivery.state import DeliveryStage, DeliveryStatus, Intervention
from oko.core.delivery.wait_graph import WaitGraph
from oko.core.entries import Entry, Kind
from oko.core.screen_state import Dialog, DialogKind
from oko.core.terminals import AgentState, ExitReason, LaunchRecord, TerminalStatus
from oko.core.transcripts.events import BackgroundTaskChanged, TurnEnd, TurnEnded
from oko.core.transcripts.replies import ReplyAccumulator

LAUNCH_RECORD = LaunchRecord(id="t1", name="a", harness="demo", cwd="/", started_at=0.0, session="s1")
IDLE_STATUS, WORKING_STATUS = (
    TerminalStatus(LAUNCH_RECORD, AgentState.IDLE),
    TerminalStatus(LAUNCH_RECORD, AgentState.WORKING),
)
EXITED_STATUS = TerminalStatus(
    evolve(LAUNCH_RECORD, ending=ExitReason.EXITED, exit_status=3), AgentState.ENDED
)
SWITCHED_STATUS = TerminalStatus(
    evolve(LAUNCH_RECORD, session="s2", predecessors=("s1",)), AgentState.WORKING
)
PERMISSION = TerminalStatus(LAUNCH_RECORD, AgentState.DIALOG, Dialog(DialogKind.PERMISSION, "rm -r build"))
MENU_STATUS = TerminalStatus(LAUNCH_RECORD, AgentState.DIALOG, Dialog(DialogKind.MENU, "Select a model"))
SUBMITTED_RECORD = DeliveryRecord(
    id="M1",
    target="s1",
    terminal="t1",
    sender="operator",
    defect=None,
    intervention=Intervention.MESSAGE,
    delivery=DeliveryStatus.SUBMITTED,
    stage=DeliveryStage.DONE,
    cause=None,
    coordinate=0,
    number=1,
    at="2027-01-01T00:00:00Z",
    text="Why?",
    opening="",
)
HELD_RECORD = evolve(SUBMITTED_RECORD, delivery=DeliveryStatus.QUEUED, stage=DeliveryStage.HELD, number=None)
TYPING_RECORD = evolve(HELD_RECORD, delivery=DeliveryStatus.UNKNOWN, stage=DeliveryStage.TYPING)
UNKNOWN_RECORD = evolve(TYPING_RECORD, stage=DeliveryStage.AWAITED, cause="no record")
REFUSED = evolve(
    HELD_RECORD, delivery=DeliveryStatus.REFUSED, stage=DeliveryStage.DONE, cause="it was cancelled"
)
ANSWER = (Entry(None, Kind.ASSISTANT, "Yes."), TurnEnded(TurnEnd.ANSWERED))
FAILURE_EVENTS = (Entry(None, Kind.PROVIDER_FAILURE, "Overloaded"), TurnEnded(TurnEnd.FAILED))
TASK_STARTED_EVENT = BackgroundTaskChanged("task", True)


def evaluate_events(record, events, status):
    reply = ReplyAccumulator(1)
    for event in (Entry(None, Kind.USER, "Why?", number=1), *events):
        reply.apply_event(event)
    return evaluate_question(record, reply if record.number else None, status)


@pytest.mark.parametrize(
    ("events", "status"),
    [
        *((ANSWER, status) for status in (IDLE_STATUS, EXITED_STATUS, SWITCHED_STATUS, MENU_STATUS, None)),
        *(
            ((*ANSWER, Entry(None, Kind.USER, "Next", number=2)), status)
            for status in (WORKING_STATUS, PERMISSION)
        ),
    ],
)
def test_an_answer_is_final_regardless_of_later_agent_events(events, status):
    assert evaluate_events(SUBMITTED_RECORD, events, status) == Answered("Yes.")


@pytest.mark.parametrize(
    ("record", "events", "status"),
    [
        (HELD_RECORD, (), WORKING_STATUS),
        (HELD_RECORD, (), IDLE_STATUS),
        (TYPING_RECORD, (), IDLE_STATUS),
        (UNKNOWN_RECORD, (), WORKING_STATUS),
        (SUBMITTED_RECORD, (), MENU_STATUS),
        (SUBMITTED_RECORD, ANSWER, WORKING_STATUS),  # a stop hook may be running
        (SUBMITTED_RECORD, FAILURE_EVENTS, WORKING_STATUS),  # the CLI may retry
        (SUBMITTED_RECORD, (TASK_STARTED_EVENT, *ANSWER), IDLE_STATUS),
    ],
)
def test_a_question_is_pending_while_the_agent_can_answer_without_intervention(record, events, status):
    assert evaluate_events(record, events, status) is None


@pytest.mark.parametrize(
    ("record", "events", "status", "expected_cause", "is_pending"),
    [
        (REFUSED, (), IDLE_STATUS, "it was cancelled", False),
        (UNKNOWN_RECORD, (), IDLE_STATUS, "no record", True),
        (HELD_RECORD, (), evolve(IDLE_STATUS, is_blocked_by_draft=True), "oko sessions discard a", True),
        (HELD_RECORD, (), PERMISSION, "rm -r build", True),
        (HELD_RECORD, (), SWITCHED_STATUS, "switched to session s2", False),
        (SUBMITTED_RECORD, ANSWER, PERMISSION, "rm -r build", True),
        (SUBMITTED_RECORD, (TurnEnded(TurnEnd.INTERRUPTED),), IDLE_STATUS, "interrupted", False),
        (SUBMITTED_RECORD, FAILURE_EVENTS, IDLE_STATUS, "Overloaded", False),
        (SUBMITTED_RECORD, (), EXITED_STATUS, "status 3", False),
        (SUBMITTED_RECORD, (TASK_STARTED_EVENT, *ANSWER), EXITED_STATUS, "status 3", False),
        (SUBMITTED_RECORD, (), SWITCHED_STATUS, "switched to session s2", False),
        (SUBMITTED_RECORD, (), None, "ended", False),
    ],
)
def test_a_failure_reports_its_cause(record, events, status, expected_cause, is_pending):
    outcome = evaluate_events(record, events, status)

    assert expected_cause in outcome.cause
    assert outcome.is_pending is is_pending


@pytest.mark.parametrize(("record", "is_pending"), [(HELD_RECORD, True), (SUBMITTED_RECORD, False)])
def test_only_a_held_question_remains_pending_across_a_restart(record, is_pending):
    status = TerminalStatus(
        evolve(LAUNCH_RECORD, ending=ExitReason.ENDED, is_restarted=True), AgentState.ENDED
    )

    assert evaluate_events(record, (), status).is_pending is is_pending


def test_only_the_wait_that_would_close_a_cycle_is_refused():
    wait_graph = WaitGraph()
    with ExitStack() as stack:
        waits = [("a", "b"), ("b", "c"), ("c", "a"), ("a", "c")]
        assert [stack.enter_context(wait_graph.register_wait(*wait)) for wait in waits] == [
            True,
            True,
            False,
            True,
        ]

    with wait_graph.register_wait("c", "a") as can_third_agent_wait:
        assert can_third_agent_wait

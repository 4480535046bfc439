"""Which of a transcript's texts is the reply to one message."""

import pytest

from oko.core.entries import Entry, Kind, ToolCall
from oko.core.transcripts.events import BackgroundTaskChanged, SessionExited, TurnEnd, TurnEnded, TurnOpened
from oko.core.transcripts.replies import ReplyAccumulator

ANSWERED_EVENT, INTERRUPTED_EVENT, FAILED_EVENT = map(TurnEnded, TurnEnd)
OPENED_EVENT = TurnOpened()
CALL_ENTRY = Entry(None, Kind.ASSISTANT, "", calls=(ToolCall("call", "bash", {}),))
RESULT_ENTRY = Entry(None, Kind.TOOL_RESULT, "output", call="call")
THINKING_ENTRY = Entry(None, Kind.THINKING, "Hm.")
STOP_REFUSAL = Entry(None, Kind.STOP_REFUSAL, "Run the tests.")
FAILURE_ENTRY = Entry(None, Kind.PROVIDER_FAILURE, "Overloaded")
QUESTION, NEXT_MESSAGE = (Entry(None, Kind.USER, "Why?", number=number) for number in (2, 3))
TASK_STARTED_EVENT = (CALL_ENTRY, RESULT_ENTRY, BackgroundTaskChanged("task", True))
TASK_ENDED_EVENT = (
    Entry(None, Kind.META, "The task ended."),
    BackgroundTaskChanged("task", False),
    OPENED_EVENT,
)


def fold_events(*events, **options):
    """A string is an assistant's text. An earlier message with the same text precedes the question."""
    reply = ReplyAccumulator(QUESTION.number, **options)
    previous_turn = (Entry(None, Kind.USER, "Why?", number=1), BackgroundTaskChanged("old", True), "Old.")
    for event in (*previous_turn, ANSWERED_EVENT, OPENED_EVENT, QUESTION, *events):
        reply.apply_event(Entry(None, Kind.ASSISTANT, event) if isinstance(event, str) else event)
    return reply


@pytest.mark.parametrize(
    "events",
    {
        "one text": ("Yes.", ANSWERED_EVENT),
        "after a call": ("Checking.", CALL_ENTRY, RESULT_ENTRY, "Yes.", ANSWERED_EVENT),
        "before a last call": ("Yes.", CALL_ENTRY, RESULT_ENTRY, ANSWERED_EVENT),
        "another message": ("Yes.", ANSWERED_EVENT, NEXT_MESSAGE, "No.", ANSWERED_EVENT),
        "a turn opens before its message": (
            "Yes.",
            ANSWERED_EVENT,
            OPENED_EVENT,
            NEXT_MESSAGE,
            "No.",
            INTERRUPTED_EVENT,
        ),
        "a redirect joins the turn": (CALL_ENTRY, RESULT_ENTRY, NEXT_MESSAGE, "Yes.", ANSWERED_EVENT),
        "a redirect follows the answer": ("Yes.", NEXT_MESSAGE, "No.", ANSWERED_EVENT),
        "a stop hook": ("No.", ANSWERED_EVENT, STOP_REFUSAL, "Yes.", ANSWERED_EVENT),
        "a retry": ("N", FAILURE_ENTRY, FAILED_EVENT, "Yes.", ANSWERED_EVENT),
        "a scheduled prompt": ("Yes.", ANSWERED_EVENT, ANSWERED_EVENT, "No.", ANSWERED_EVENT),
        "an earlier task": ("Yes.", ANSWERED_EVENT, BackgroundTaskChanged("old", False), OPENED_EVENT, "No."),
        "a sub-agent's text": ("Yes.", Entry(None, Kind.ASSISTANT, "No.", agent="helper"), ANSWERED_EVENT),
        "a later exit": ("Yes.", ANSWERED_EVENT, SessionExited()),
        "its task": (
            *TASK_STARTED_EVENT,
            "Started.",
            ANSWERED_EVENT,
            ANSWERED_EVENT,
            *TASK_ENDED_EVENT,
            "Yes.",
            ANSWERED_EVENT,
        ),
        "its task ends in the turn": (*TASK_STARTED_EVENT, *TASK_ENDED_EVENT, "Yes.", ANSWERED_EVENT),
        "a message during its task": (
            *(*TASK_STARTED_EVENT, "Started.", ANSWERED_EVENT, NEXT_MESSAGE, "No.", ANSWERED_EVENT),
            *(*TASK_ENDED_EVENT, "Yes.", ANSWERED_EVENT),
        ),
        "a later turn stops its task": (
            *(*TASK_STARTED_EVENT, "Yes.", ANSWERED_EVENT, NEXT_MESSAGE, CALL_ENTRY, RESULT_ENTRY),
            *(BackgroundTaskChanged("task", False), "No.", ANSWERED_EVENT, OPENED_EVENT),
        ),
    }.items(),
    ids=lambda case: case[0],
)
def test_the_reply_is_the_final_text_for_that_message(events):
    reply = fold_events(*events[1])

    assert (reply.end, reply.text, reply.is_waiting_for_tasks) == (TurnEnd.ANSWERED, "Yes.", False)


def test_a_reply_of_several_blocks_is_complete():
    long_text = "x" * 100_000

    assert (
        fold_events(long_text, ANSWERED_EVENT, THINKING_ENTRY, "End.", ANSWERED_EVENT).text
        == f"{long_text}\n\nEnd."
    )


@pytest.mark.parametrize(
    ("events", "expected_end"),
    [
        ((), None),
        (("Checking.", ANSWERED_EVENT, CALL_ENTRY), None),
        (("No.", ANSWERED_EVENT, STOP_REFUSAL), None),
        (
            (CALL_ENTRY, RESULT_ENTRY, INTERRUPTED_EVENT, NEXT_MESSAGE, "No.", ANSWERED_EVENT),
            TurnEnd.INTERRUPTED,
        ),
        ((NEXT_MESSAGE, "No.", ANSWERED_EVENT), TurnEnd.INTERRUPTED),
        ((CALL_ENTRY, NEXT_MESSAGE, "No.", ANSWERED_EVENT), TurnEnd.INTERRUPTED),
        ((*TASK_STARTED_EVENT, "Started.", ANSWERED_EVENT, SessionExited()), TurnEnd.INTERRUPTED),
        (
            (*TASK_STARTED_EVENT, INTERRUPTED_EVENT, *TASK_ENDED_EVENT, "No.", ANSWERED_EVENT),
            TurnEnd.INTERRUPTED,
        ),
        ((FAILURE_ENTRY, FAILED_EVENT, NEXT_MESSAGE, "No.", ANSWERED_EVENT), TurnEnd.FAILED),
    ],
)
def test_a_turn_without_an_answer_never_uses_a_later_answer(events, expected_end):
    assert fold_events(*events).end is expected_end


@pytest.mark.parametrize("awaits_tasks", [True, False])
def test_a_task_is_awaited_only_if_its_end_starts_a_turn(awaits_tasks):
    reply = fold_events(
        *TASK_STARTED_EVENT, "Started.", ANSWERED_EVENT, NEXT_MESSAGE, awaits_tasks=awaits_tasks
    )

    assert (reply.is_waiting_for_tasks, reply.is_final) == (awaits_tasks, not awaits_tasks)

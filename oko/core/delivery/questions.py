"""Decides whether a question has its answer, cannot get one now, or is still pending."""

from attrs import frozen

from oko.core.delivery.records import DeliveryRecord
from oko.core.delivery.state import DeliveryStage, DeliveryStatus
from oko.core.program_summary import describe_missing_transcript
from oko.core.screen_state import DialogKind
from oko.core.terminals import AgentState, TerminalStatus, describe_exit
from oko.core.text import truncate_to_line
from oko.core.transcripts.events import TurnEnd
from oko.core.transcripts.replies import ReplyAccumulator

_MAX_EXCERPT_CHARACTERS = 160


@frozen
class Answered:
    text: str


@frozen
class Unanswered:
    cause: str
    is_pending: bool = False  # the answer may still come, so the question must not be sent again


INTERRUPTED_OUTCOME = Unanswered("its turn was interrupted before it answered")


def evaluate_question(
    record: DeliveryRecord, reply: ReplyAccumulator | None, status: TerminalStatus | None
) -> Answered | Unanswered | None:
    """Returns None while the agent works towards the answer.

    `reply` is None until the question is in the transcript. It must be read after `status`, so that it
    covers the turn whose end `status` shows.
    """
    if record.delivery.is_retryable or record.delivery is DeliveryStatus.DRAFTED:
        return Unanswered(f"the question was not submitted: {record.cause or record.delivery}")
    if record.delivery is DeliveryStatus.UNCONFIRMED or (status and status.launch.is_plain_program):
        return Unanswered(describe_missing_transcript("its target", "cannot know its answer"))
    exit_description = _describe_exit_or_switch(record, status)
    if reply and reply.end and not reply.is_waiting_for_tasks:
        if reply.end is TurnEnd.INTERRUPTED and exit_description:
            return Unanswered(exit_description)
        if reply.is_final or exit_description or not (status and _is_turn_running(status)):
            return _build_outcome(reply)
    if exit_description or status is None:
        is_transferred = bool(status and status.launch.is_restarted) and record.stage is DeliveryStage.HELD
        return Unanswered(
            exit_description or "", is_pending=is_transferred
        )  # the new process gets a held message
    name = status.launch.name
    if (dialog := status.dialog) and dialog.kind is not DialogKind.MENU:
        request = truncate_to_line(dialog.text, _MAX_EXCERPT_CHARACTERS)
        return Unanswered(f"it waits on a dialog ({request}); `oko inbox` shows how to answer it", True)
    if reply is None and status.is_blocked_by_draft:
        return Unanswered(
            f"unsent text in its input field blocks the question; `oko sessions discard {name}` clears it",
            True,
        )
    is_unconfirmed = record.delivery is DeliveryStatus.UNKNOWN and record.stage is not DeliveryStage.TYPING
    if is_unconfirmed and status.state is AgentState.IDLE:
        return Unanswered(f"the question may not have arrived: {record.cause}", True)
    return None


def describe_progress(reply: ReplyAccumulator | None) -> str:
    """Says what a pending question waits for."""
    if reply is None:
        return "the question is still queued"
    return (
        "it waits for a background task or a timer" if reply.is_waiting_for_tasks else "it is still working"
    )


def _build_outcome(reply: ReplyAccumulator) -> Answered | Unanswered:
    if reply.end is TurnEnd.FAILED:
        return Unanswered(f"its provider failed: {truncate_to_line(reply.failure, _MAX_EXCERPT_CHARACTERS)}")
    return INTERRUPTED_OUTCOME if reply.end is TurnEnd.INTERRUPTED else Answered(reply.text)


def _is_turn_running(status: TerminalStatus) -> bool:
    """A plan's dialog or a menu can follow a turn's end. A call's dialog cannot."""
    dialog_kind = status.dialog.kind if status.dialog else None
    return status.state is AgentState.WORKING or dialog_kind in (DialogKind.PERMISSION, DialogKind.QUESTION)


def _describe_exit_or_switch(record: DeliveryRecord, status: TerminalStatus | None) -> str | None:
    """Returns why no terminal runs the question's session any more, if none does."""
    if status is None:
        return "it ended before it answered"
    launch = status.launch
    if not status.is_running:
        return f"it ended before it answered: {describe_exit(launch)}"
    if record.number is None and launch.runs_session(record.target, include_successor=False):
        return None
    if launch.session != record.target:
        return f"it switched to session {launch.session} before it answered"
    return None

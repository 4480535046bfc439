"""Derives one agent's inbox items from its state."""

import math
from collections.abc import Iterator

from attrs import evolve

from oko.core.answers import format_answer_flags
from oko.core.attention.ranking import Sign
from oko.core.attention.signs import (
    DIALOG_SIGN,
    OVERLAP_SIGN,
    PROSE_SIGN,
    PROVIDER_FAILURE_SIGN,
    REVIEW_SIGN,
    STOPPED_SIGN,
    WORK_FAILURE_SIGN,
)
from oko.core.governance.defects import DefectState
from oko.core.inbox.agent_input import SUMMARY_WIDTH, InboxInput, has_exited_unexpectedly
from oko.core.inbox.evidence import describe_evidence
from oko.core.inbox.items import InboxDialog, InboxItem, InboxKind
from oko.core.screen_state import DialogKind
from oko.core.shell import quote_identifier
from oko.core.state_reports import DialogBasis
from oko.core.terminals import AgentState, ExitReason, TerminalStatus, compute_dialog_checksum, describe_exit
from oko.core.text import format_count, truncate_to_line
from oko.core.times import CLOCK_TOLERANCE_SECONDS, format_time, parse_time
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.events import TurnEnd
from oko.core.transcripts.repetition import get_reply_start
from oko.core.work.workspace import VerificationState

MAX_FOLLOWED_TURNS = 100  # of one agent
_READ_ANSWER_COMMAND = "sessions messages", "--kind assistant --last 1"
_KINDS_BY_DIALOG = {
    DialogKind.PERMISSION: InboxKind.PERMISSION,
    DialogKind.QUESTION: InboxKind.QUESTION,
    DialogKind.PLAN: InboxKind.PLAN,
    DialogKind.STARTUP: InboxKind.STARTUP,
}
_OUTSIDE_DIALOG_NOTE = (
    "It runs outside Oko, so answer it in its own window. If you closed that, resume it in its CLI."
)
_BASIS_NOTES = {
    DialogBasis.OPENING_REPORT: "Its CLI does not report an approval, so this may be answered already.",
    DialogBasis.UNSTARTED_CALL: "This is inferred from a command that has not started.",
}


def derive_items(source: InboxInput) -> list[InboxItem]:
    """The items are unread, and their `at` is provisional: `update_memory` sets both."""
    death, done = _derive_died_item(source), _derive_done(source)
    items = [
        _derive_dialog(source),
        death,
        *_iter_undelivered_items(source),
        *_iter_signs(source, death),
        done,
    ]
    if not _is_turn_reported(source, done):
        if source.terminal and source.terminal.launch.is_plain_program:
            items.append(_derive_program_result(source, source.terminal))
        else:
            items += (*_list_followed_turns(source), _derive_finished_items(source))
    return [item for item in items if item]


def _derive_done(source: InboxInput) -> InboxItem | None:
    """An executor's `done` is reported to its supervisor instead."""
    if not ((work := source.work) and work.is_repaired) or source.agent.supervisor:
        return None
    workspace, verification, diff = work.workspace, work.workspace.verification, work.status.diff
    if not (workspace.item and verification.commit) or work.has_changed_since_done:
        return None
    if workspace.is_busy or workspace.merge or workspace.failure or workspace.pull_request:
        return None
    facts = [
        f"`{truncate_to_line(verification.command or '', 40)}` passed on {verification.commit:.8}"
        if verification.state is VerificationState.PASSED
        else f"no check ran on {verification.commit:.8}"
    ]
    if diff and work.status.branch:
        facts += format_count(work.status.branch.ahead, "commit"), format_count(diff.files, "file")
        facts.append(f"+{diff.added} -{diff.removed}")
    evidence, item, name = ", ".join(facts), workspace.item, quote_identifier(workspace.name)
    summary = f"{item.id} is done: {truncate_to_line(item.title, 70)} ({evidence})"
    hint = f"`oko diff {name}` shows its changes." if workspace.worktree else None
    return source.build_item(
        InboxKind.FINISHED,
        (item.id, verification.commit),
        parse_time(item.changed_at),
        summary,
        command=f"oko merge {name}" if workspace.worktree else f"oko defects show {item.id}",
        detail=_join_paragraphs(summary, source.last_answer, hint),
        evidence=evidence,
        work=item.id,
    )


def _is_turn_reported(source: InboxInput, done: InboxItem | None) -> bool:
    """Whether a work item's sign, `done` or merge takes the place of its agent's `finished` items."""
    if not (source.work and (item := source.work.workspace.item)):
        return False
    if source.work.workspace.is_busy or source.has_sign(STOPPED_SIGN, REVIEW_SIGN, WORK_FAILURE_SIGN):
        return True
    if done and source.is_unread(done):
        return True
    if source.terminal and (program := source.terminal.program):
        return item.state is not DefectState.OPEN and program.turn_started_at < parse_time(item.changed_at)
    if source.activity is None:
        return False
    is_open = item.state is DefectState.OPEN
    return (source.activity.turn_ended_at if is_open else source.activity.last_message_at) < parse_time(
        item.changed_at
    )


def _join_paragraphs(*paragraphs: str | None) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _derive_dialog(source: InboxInput) -> InboxItem | None:
    if not (terminal := source.running_terminal):
        return _derive_external_dialog(source)
    if not (dialog := terminal.dialog) or not (kind := _KINDS_BY_DIALOG.get(dialog.kind)):
        return None
    checksum = compute_dialog_checksum(dialog)
    if dialog.accepts_answers:
        command = source.format_command("answer", f"--dialog {checksum} {format_answer_flags(dialog)}")
    elif dialog.is_answerable:
        command = source.format_command("answer", f"allow --dialog {checksum}")
    else:
        command = source.format_command("attach")
    request = source.request or dialog.text
    summary = request if dialog.is_complete else dialog.text
    if terminal.launch.is_plain_program:
        summary = summary.partition("\n")[0]  # its screen follows
    return source.build_item(
        kind,
        (terminal.launch.id, checksum),
        terminal.dialog_changed_at,
        dialog.questions[0].text if dialog.questions else summary,
        command=command,
        detail=request,
        dialog=InboxDialog(
            id=checksum,
            request=request,
            questions=dialog.questions,
            answerable=dialog.is_answerable,
        ),
    )


def _derive_external_dialog(source: InboxInput) -> InboxItem | None:
    if not (dialog := source.external_dialog) or not (kind := _KINDS_BY_DIALOG.get(dialog.kind)):
        return None
    status, asking_call = source.reported_status, source.question_call
    if status and status.dialog:
        opened_at, note = status.dialog_changed_at, _BASIS_NOTES.get(status.dialog_basis)
    else:
        assert asking_call
        opened_at, note = asking_call.started_at, None
    calls = source.activity.running if source.activity else ()
    call_lines = [f"{call.tool}: {call.summary}" for call in calls if call.summary not in dialog.text]
    summary = "\n".join(filter(None, [dialog.text, *call_lines]))
    request = source.request or summary
    return source.build_item(
        kind,
        asking_call.id if asking_call else opened_at,  # the call may be read before the report
        opened_at,
        summary,
        command=source.format_command("sessions messages", "--last 1"),
        detail=_join_paragraphs(request, note, _OUTSIDE_DIALOG_NOTE),
        dialog=InboxDialog(id=compute_dialog_checksum(dialog), request=request, questions=dialog.questions),
    )


def _derive_died_item(source: InboxInput) -> InboxItem | None:
    terminal, activity, status = source.terminal, source.activity, source.reported_status
    occasion: object
    if terminal:
        if source.agent.state is not AgentState.ENDED or not has_exited_unexpectedly(terminal, activity):
            return None
        launch = terminal.launch
        occasion, exited_at, cause = launch.id, launch.ended_at or source.now, describe_exit(launch)
    elif retained_item := source.find_retained_item(InboxKind.DIED):
        last_record_at = activity.last_at if activity else 0.0
        has_resumed = last_record_at > parse_time(retained_item.at) + CLOCK_TOLERANCE_SECONDS
        return None if has_resumed or (status and status.is_running) else retained_item
    elif status and not status.is_running and activity and activity.turn_open:
        if source.agent.state is not AgentState.ENDED or source.was_switched_away:
            return None
        occasion, exited_at, cause = activity.last_at, activity.last_at, "its process ended"
    else:
        return None
    if not source.is_eligible(InboxKind.DIED, occasion, exited_at, source.since):
        return None
    summary = cause + " during a turn" * bool(activity and activity.turn_open)
    last_screen = source.get_last_screen(terminal.launch.id) if terminal else ""
    failures = "\n".join(f"Text {failure.describe_failure()}" for failure in source.undelivered)
    command = "sessions resume" if source.agent.session else "sessions screen"
    return source.build_item(
        InboxKind.DIED,
        occasion,
        exited_at,
        summary,
        command=source.format_command(
            "restart" if terminal and terminal.launch.is_plain_program else command
        ),
        detail=_join_paragraphs(summary, failures, last_screen and f"Last screen:\n{last_screen}"),
    )


def _iter_undelivered_items(source: InboxInput) -> Iterator[InboxItem]:
    for failure in source.undelivered:
        if failure.reportable_at <= source.now:
            summary = failure.describe_failure()
            item = source.build_item(
                InboxKind.UNDELIVERED,
                failure.id,
                failure.failed_at,
                summary,
                command=source.retry_commands.get(failure.id) or f"oko sessions delivery {failure.id}",
                detail=_join_paragraphs(summary, failure.text),
            )
            yield evolve(item, name=failure.address, host=failure.host) if failure.host else item


def _iter_signs(source: InboxInput, death: InboxItem | None) -> Iterator[InboxItem]:
    for sign in source.signs:
        if not (_has_dedicated_kind(source, sign) or _is_duplicate(source, sign, death)):
            answer = source.last_answer if sign.sign in (STOPPED_SIGN, REVIEW_SIGN) else None
            yield source.build_item(
                InboxKind.SIGN,
                (sign.sign, sign.occasion),
                source.now,
                f"{sign.sign}: {sign.evidence}",
                command=sign.command,
                detail=_join_paragraphs(
                    f"{sign.sign}: {sign.evidence}", answer and f"It said: {answer}", sign.action
                ),
                sign=sign.sign,
            )


def _is_duplicate(source: InboxInput, sign: Sign, death: InboxItem | None) -> bool:
    """Whether another item reports the same event."""
    if sign.sign == OVERLAP_SIGN:
        return source.is_overlap_listed
    if sign.sign == PROSE_SIGN:
        return source.has_sign(STOPPED_SIGN)
    if sign.sign == REVIEW_SIGN:
        return bool(source.work and source.has_sign(STOPPED_SIGN, WORK_FAILURE_SIGN))
    if sign.sign != STOPPED_SIGN or source.work is None:
        return False
    has_unread_death = death is not None and source.is_unread(death)
    return has_unread_death or source.has_sign(PROVIDER_FAILURE_SIGN, WORK_FAILURE_SIGN)


def _has_dedicated_kind(source: InboxInput, sign: Sign) -> bool:
    """Also true just after the sign's cause has cleared, since the ranking lags the agent's state."""
    if sign.sign == DIALOG_SIGN:
        return source.dialog is None or source.dialog.kind in _KINDS_BY_DIALOG
    if sign.sign != STOPPED_SIGN or source.has_work:
        return False
    terminal = source.running_terminal
    return bool(source.undelivered) or not (terminal and (terminal.held or terminal.launch.interrupted_at))


def _derive_finished_items(source: InboxInput) -> InboxItem | None:
    if (activity := source.activity) is None:
        retained_item = source.find_retained_item(InboxKind.FINISHED)
        return retained_item and evolve(retained_item, command=source.format_command(*_READ_ANSWER_COMMAND))
    if activity.turn_end is not TurnEnd.ANSWERED:
        return None
    earliest_at, terminal = _get_earliest_turn_end(source), source.running_terminal
    if terminal and (
        terminal.state is AgentState.WORKING or (terminal.held and not terminal.is_blocked_by_draft)
    ):
        earliest_at = math.inf  # the CLI continues, or `_list_followed_turns` is about to list the turn
    return _build_finished_item(source, activity, earliest_at, source.format_command(*_READ_ANSWER_COMMAND))


def _derive_program_result(source: InboxInput, terminal: TerminalStatus) -> InboxItem | None:
    """A plain program's last turn, or its exit with status 0. Only its screen shows what it did."""
    launch, turn = terminal.launch, terminal.program.finished_turn if terminal.program else None
    if launch.ending is ExitReason.EXITED and launch.exit_status == 0 and launch.ended_at:
        ended_at, cause = launch.ended_at, describe_exit(launch)
    elif turn and terminal.is_running and (not terminal.held or terminal.is_blocked_by_draft):
        ended_at, cause = turn.ended_at, f"its turn ended ({turn.basis.description})"
    else:
        return None
    if not source.is_eligible(InboxKind.FINISHED, ended_at, ended_at, source.since):
        return None
    screen = turn.screen_tail if turn and terminal.is_running else source.get_last_screen(launch.id)
    last_rows = " | ".join([row.strip() for row in screen.split("\n") if row.strip()][-2:])
    return source.build_item(
        InboxKind.FINISHED,
        ended_at,
        ended_at,
        f"{cause}: {last_rows}" if last_rows else cause,
        command=source.format_command("sessions screen"),
        detail=_join_paragraphs(cause, screen and f"Last screen:\n{screen}"),
    )


def _list_followed_turns(source: InboxInput) -> list[InboxItem]:
    """The turns that a held message followed. They stay until another kind of message follows an answer."""
    items = source.list_retained_items(InboxKind.FINISHED, followed=True)
    activity, terminal = source.activity, source.running_terminal
    if not (activity and (turn := activity.previous_turn)):
        return items
    if items and items[-1].id == source.compute_item_id(InboxKind.FINISHED, turn.ended_at):
        return items
    if not (
        terminal
        and terminal.released_after == (source.key, activity.coordinate - 1)
        and turn.followed_at == activity.last_message_at
    ):
        return items if terminal and terminal.held else []  # a release is published after its proof
    activity = evolve(
        activity,
        turn_ended_at=turn.ended_at,
        final_text=turn.final_text,
        turn_evidence=turn.evidence,
        background=(),
    )
    flags = f"--kind assistant --since {format_time(turn.evidence.started_at)}"
    command = f"oko sessions messages {quote_identifier(source.key)} {flags}"  # it outlives the agent's name
    if item := _build_finished_item(source, activity, _get_earliest_turn_end(source), command):
        items.append(evolve(item, followed=True))
    return items[-MAX_FOLLOWED_TURNS:]


def _get_earliest_turn_end(source: InboxInput) -> float:
    if not (terminal := source.running_terminal):
        return source.since
    # Oko notices a switch of sessions late, possibly after the new session's first turn.
    switch_times = (timestamp - CLOCK_TOLERANCE_SECONDS for timestamp in terminal.launch.left.values())
    return max(source.since, terminal.launch.started_at, *switch_times)


def _build_finished_item(
    source: InboxInput, activity: Activity, earliest_at: float, command: str
) -> InboxItem | None:
    ended_at = activity.turn_ended_at
    if not source.is_eligible(InboxKind.FINISHED, ended_at, ended_at, earliest_at):
        return None
    evidence = describe_evidence(activity)
    if not (activity.final_text or evidence):  # as after a slash command
        return None
    answer = get_reply_start(activity.final_text) or "Its turn ended with no text."
    summary = truncate_to_line(answer, max(SUMMARY_WIDTH - len(evidence or "") - 3, 40))
    return source.build_item(
        InboxKind.FINISHED,
        ended_at,
        ended_at,
        f"{summary} ({evidence})" if evidence else summary,
        command=command,
        detail=_join_paragraphs(answer, evidence, "\n".join(activity.turn_evidence.files)),
        evidence=evidence,
    )

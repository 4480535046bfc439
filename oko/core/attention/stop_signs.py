"""The signs of an agent whose turn or process has ended."""

import math

from attrs import evolve

from oko.core.attention.actions import SignAction
from oko.core.attention.sign_input import EvaluationContext, RecheckAt, RuleResult, SignInput, SignMatch
from oko.core.attention.stall_signs import compute_due_time, iter_background_overruns, iter_open_waits
from oko.core.governance.blockers import BlockerState
from oko.core.governance.defects import OpenWork
from oko.core.terminals import AgentState, describe_exit
from oko.core.text import format_duration, truncate_to_line
from oko.core.times import format_time
from oko.core.transcripts.events import TurnEnd
from oko.core.work.status import WorkState
from oko.core.work.workspace import VerificationState
lazy from oko.core.usage_limits import parse_reset_time

_RESTART_GRACE_SECONDS = 10.0  # between the exit of a restarted agent and the spawn of its new process
_SCREEN_LAG_SECONDS = 2.0  # how far the screen may lag behind a turn that the transcript has opened
_OWN_DRAFT_LAG_SECONDS = 5.0  # Oko submits a message that it left in the composer within this time
_TIMER_LAG_SECONDS = 5.0  # a due timer appears as a turn in the transcript within this time
_MAX_LISTED_ITEMS = 8


def _get_delivery_deadline(sign_input: SignInput) -> float:
    """A held message is typed when the turn ends, unless a draft blocks it."""
    if not sign_input.held_count:
        return -math.inf
    if not sign_input.has_draft:
        return math.inf
    return (
        sign_input.activity.last_at if sign_input.activity else sign_input.launched_at
    ) + _OWN_DRAFT_LAG_SECONDS


def _describe_draft(sign_input: SignInput) -> str:
    if not sign_input.has_draft:
        return ""
    if not sign_input.held_count:
        return "; its message box holds a draft"
    count_text = "1 text waits" if sign_input.held_count == 1 else f"{sign_input.held_count} texts wait"
    return f"; {count_text} behind a draft in its message box"


def _get_grace_deadline(sign_input: SignInput, context: EvaluationContext) -> tuple[float, str]:
    """Returns the time until which the agent does not count as stopped, and any stalled task's evidence."""
    now, activity = context.now, sign_input.activity
    is_unfinished = (
        sign_input.has_work or sign_input.held_count or sign_input.undelivered or sign_input.was_interrupted
    )
    if not (is_unfinished or sign_input.has_changed_since_done):
        return math.inf, ""
    is_busy = sign_input.work and sign_input.work.workspace.is_busy
    if is_busy or sign_input.state not in (AgentState.IDLE, AgentState.ENDED):
        return math.inf, ""
    if sign_input.state is AgentState.ENDED:
        launch = sign_input.terminal.launch if sign_input.terminal else None
        if launch and launch.is_restarted and launch.ended_at:
            return launch.ended_at + _RESTART_GRACE_SECONDS, ""
        return -math.inf, ""
    if now < (deadline := _get_delivery_deadline(sign_input)):
        return deadline, ""
    if activity and activity.turn_open and now < activity.last_at + _SCREEN_LAG_SECONDS:
        return activity.last_at + _SCREEN_LAG_SECONDS, ""
    if due_times := [
        compute_due_time(wait, sign_input, now)
        for wait in iter_open_waits(sign_input)
        if wait.due or wait.awaits_user_or_agent
    ]:
        return min(due_times), ""
    for timer in activity.timers if activity else ():
        if timer.set_at >= sign_input.launched_at and now < timer.due_at + _TIMER_LAG_SECONDS:
            return timer.due_at + _TIMER_LAG_SECONDS, ""
    overruns = iter_background_overruns(sign_input, context)
    if min_overrun := max(overruns, key=lambda overrun: overrun.remaining_seconds, default=None):
        return now + min_overrun.remaining_seconds, f"; {min_overrun.evidence}"
    return -math.inf, ""


def _get_stop_key(sign_input: SignInput) -> tuple[float, float | None]:
    ended_at = sign_input.terminal.launch.ended_at if sign_input.terminal else None
    if sign_input.program:
        return sign_input.program.turn_started_at, ended_at
    return sign_input.activity.turn_ended_at if sign_input.activity else 0.0, ended_at


def detect_stop_with_open_work(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    deadline, stall_note = _get_grace_deadline(sign_input, context)
    if deadline > context.now:
        return RecheckAt(deadline)
    if sign_input.state is AgentState.ENDED:
        stop_reason = (
            describe_exit(sign_input.terminal.launch) if sign_input.terminal else "its process ended"
        )
    elif sign_input.program:
        stop_reason = f"it is idle ({sign_input.program.basis.description})"
    elif sign_input.was_interrupted:
        stop_reason = "it was resumed after its process exited during a turn"
    elif sign_input.activity and sign_input.activity.turn_end is TurnEnd.INTERRUPTED:
        stop_reason = "its turn was interrupted"
    elif sign_input.activity and (sign_input.activity.received or sign_input.activity.turn_end):
        stop_reason = "its turn ended"
    else:
        stop_reason = "it has had no message, and is idle"
    items = [_describe_work(item, sign_input) for item in sign_input.open_work]
    items += [f"task {task.number} ({truncate_to_line(task.title, 80)})" for task in sign_input.open_tasks]
    if (work := sign_input.work) and work.workspace.item and work.has_changed_since_done:
        item = work.workspace.item
        items.append(f"{item.id} ({truncate_to_line(item.title, 80)}), which changed after `oko done`")
    failed_messages = [message for message in sign_input.undelivered if message.reportable_at <= context.now]
    items[:0] = [f"text {message.describe_failure()}" for message in failed_messages]
    report_times = (message.reportable_at for message in sign_input.undelivered)
    due_at = min((timestamp for timestamp in report_times if timestamp > context.now), default=math.inf)
    stop_key, draft_note = _get_stop_key(sign_input), _describe_draft(sign_input)
    if not items and sign_input.held_count:  # the held message is its open work
        return SignMatch(
            f"{stop_reason}{draft_note}", *sign_input.build_clear_draft_action(), stop_key, due_at
        )
    if not items and sign_input.was_interrupted:
        action = sign_input.build_send_action("Continue where you left off.")
        return SignMatch(stop_reason, *action, stop_key, due_at)
    if not items:
        return RecheckAt(due_at)
    suffix = f"; and {len(items) - _MAX_LISTED_ITEMS} more" if len(items) > _MAX_LISTED_ITEMS else ""
    listed_items = "; ".join(items[:_MAX_LISTED_ITEMS])
    work_note = f"; it left {changes}" if work and (changes := work.describe_changes()) else ""
    evidence = f"{stop_reason} with open work: {listed_items}{suffix}{work_note}{stall_note}{draft_note}"
    if failed_messages:
        return SignMatch(
            evidence,
            *sign_input.build_resend_action(failed_messages[0]),
            (stop_key, failed_messages[-1].id),
            due_at,
        )
    if work and (work_action := _build_work_action(sign_input, work)):
        return SignMatch(evidence, *work_action, stop_key, due_at)
    if sign_input.open_work:
        name, title = sign_input.open_work[0].defect, sign_input.open_work[0].title
    else:
        name, title = f"task {sign_input.open_tasks[0].number}", sign_input.open_tasks[0].title
    action = sign_input.build_send_action(f"Continue with {name}: {truncate_to_line(title, 80)}")
    return SignMatch(evidence, *action, stop_key, due_at)


def _build_work_action(sign_input: SignInput, work: WorkState) -> tuple[str, SignAction] | None:
    workspace, status = work.workspace, work.status
    if not (workspace.worktree and (item := workspace.item) and item.is_unfinished):
        return None
    has_failed = work.verification_state is VerificationState.FAILED
    if (
        status.branch
        and status.branch.ahead
        and not (status.uncommitted_count or has_failed or workspace.merge)
    ):
        return "done", SignAction("done", {"id": workspace.name})
    if has_failed:
        text = f"The check of {item.id} failed; `oko work log` shows why. Fix that"
    elif workspace.merge:
        text = f"The merge of {item.id} failed. Rebase onto its base and fix that"
    else:
        text = f"Continue with {item.id}. When it is finished"
    case, action = sign_input.build_send_action(f"{text}, commit everything and run `oko done`.")
    if "defect" in action.flags:
        action = evolve(action, flags={**action.flags, "defect": item.id})
    return "worktree" if case == "terminal" else case, action


def _describe_work(item: OpenWork, sign_input: SignInput) -> str:
    relation_text = (
        f"instruction {item.instruction} not yet marked as acted on" if item.instruction else "which it owns"
    )
    blocker_notes = {
        f", blocked by {blocker.waits_on} ({blocker.id})"
        for blocker in sign_input.blockers
        if blocker.item == item.defect and blocker.state is BlockerState.STANDING
    }
    return (
        f"{item.defect} ({truncate_to_line(item.title, 80)}), {relation_text}{max(blocker_notes, default='')}"
    )


def detect_work_to_review(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    """A later message to the executor clears the sign, because the work has then continued."""
    reports = [report for report in sign_input.reports if report.at >= sign_input.last_message_at]
    if not (reports and sign_input.supervisor):
        return None
    summaries = "; it ".join(report.summary for report in reports[-_MAX_LISTED_ITEMS:])
    evidence = f"it {summaries}, and has had no message since"
    if (last_report := reports[-1]).worktree:
        return SignMatch(
            evidence, "worktree", SignAction("diff", {"id": last_report.worktree}), last_report.at
        )
    if last_report.is_defect:
        return SignMatch(
            evidence, "defect", SignAction("defects show", {"id": last_report.item}), last_report.at
        )
    return SignMatch(evidence, "task", sign_input.build_read_action(3), last_report.at)


def detect_prose_to_operator(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    activity = sign_input.activity
    if activity is None or activity.turn_end is not TurnEnd.ANSWERED or not activity.final_text:
        return None
    if not sign_input.has_work or _get_grace_deadline(sign_input, context)[0] > context.now:
        return None
    evidence = (
        f"its turn ended with work still open, and it said: “{truncate_to_line(activity.final_text, 200)}”"
    )
    action = sign_input.build_action("messages", kind="assistant", last=1)
    return SignMatch(evidence, "read", action, _get_stop_key(sign_input))


def detect_provider_failure(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    activity = sign_input.activity
    if activity is None or activity.turn_end is not TurnEnd.FAILED or not activity.final_text:
        return None
    if sign_input.state in (AgentState.WORKING, AgentState.DIALOG):
        return None  # the agent is retrying
    if context.now < (deadline := _get_delivery_deadline(sign_input)):
        return RecheckAt(deadline)
    failed_at = activity.turn_ended_at
    elapsed_text = format_duration(max(context.now - failed_at, 0.0))
    evidence = (
        f"its turn ended {elapsed_text} ago with the error “{truncate_to_line(activity.final_text, 200)}”"
    )
    evidence += _describe_draft(sign_input)
    text = "Your last turn ended on a provider failure. Continue where you left off."
    case, action = sign_input.build_send_action(text)
    reset_at = parse_reset_time(activity.final_text, failed_at)
    if reset_at is not None and reset_at > context.now:
        evidence += f"; the limit resets at {format_time(reset_at)}"
        return SignMatch(evidence, case if sign_input.has_draft else "limit", action, failed_at, reset_at)
    if reset_at is not None:
        evidence += f"; the limit was reset at {format_time(reset_at)}"
    return SignMatch(evidence, case, action, failed_at)

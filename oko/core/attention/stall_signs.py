"""Signs of an agent that is blocked by a dialog, a wait or a call."""

import math
from collections.abc import Iterator
from operator import attrgetter

from attrs import frozen

from oko.core.attention.actions import SignAction
from oko.core.attention.declaration import Bounds
from oko.core.attention.norms import compute_threshold
from oko.core.attention.sign_input import EvaluationContext, RecheckAt, RuleResult, SignInput, SignMatch
from oko.core.intervals import count_unpaused_seconds
from oko.core.screen_state import Decision, Dialog, DialogKind
from oko.core.state_reports import DialogBasis
from oko.core.terminals import AgentState, compute_dialog_checksum
from oko.core.text import format_duration, truncate_to_line
from oko.core.times import format_time
from oko.core.transcripts.activity import Activity, RunningCall
from oko.core.transcripts.call_categories import CallCategory, requires_permission_by_default
from oko.core.waits import Wait

_MAX_LISTED_CALLS = 3
_ANSWER_ACTIONS = {DialogKind.PLAN: "plan", DialogKind.STARTUP: "trust"}
_DIALOG_EVIDENCE = {
    DialogBasis.REPORT: "its CLI reports {dialog}, open for {duration}",
    DialogBasis.OPENING_REPORT: "its CLI reported {dialog} {duration} ago, and would not report an approval",
    DialogBasis.UNSTARTED_CALL: "it has started no command for {duration}, which indicates {dialog}",
}
get_remaining_seconds = attrgetter("remaining_seconds")


def detect_open_dialog(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    if not sign_input.is_in_terminal and sign_input.state is AgentState.DIALOG:
        return _describe_reported_dialog(sign_input, context)
    if sign_input.terminal is None or (dialog := sign_input.terminal.dialog) is None:
        return _detect_transcript_question(sign_input, context)
    elapsed_text = format_duration(count_unpaused_seconds(sign_input.terminal.dialog_changed_at, context.now))
    is_recognised = dialog.kind is not DialogKind.UNKNOWN
    description = f"a {dialog.kind} dialog" if is_recognised else "a screen that Oko does not recognise"
    evidence = (
        f"{description} has been up for {elapsed_text}{_describe_open_calls(sign_input, dialog)}: "
        f"{truncate_to_line(dialog.text, 300)}"
    )
    # The same question may recur. An unknown screen may contain a clock, so its text is excluded.
    last_result_at = (
        sign_input.activity.last_result_at if sign_input.activity and not dialog.request_id else 0.0
    )
    occasion = dialog.identity if is_recognised else "", last_result_at
    if dialog.accepts_decision(Decision.ALLOW):
        arguments = {"id": sign_input.label, "decision": "allow"}
        action = SignAction("sessions answer", arguments, {"dialog": compute_dialog_checksum(dialog)})
        return SignMatch(evidence, _ANSWER_ACTIONS.get(dialog.kind, "permission"), action, occasion)
    action_key = "question" if dialog.accepts_answers else "other"
    return SignMatch(evidence, action_key, sign_input.build_action("attach"), occasion)


def _describe_reported_dialog(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    if sign_input.reported_status is None or (dialog := sign_input.reported_status.dialog) is None:
        return None
    opened_at = sign_input.reported_status.dialog_changed_at
    description = "a dialog" if dialog.kind is DialogKind.UNKNOWN else f"a {dialog.kind} dialog"
    duration_text = format_duration(count_unpaused_seconds(opened_at, context.now))
    evidence = _DIALOG_EVIDENCE[sign_input.reported_status.dialog_basis].format(
        dialog=description, duration=duration_text
    )
    evidence += _describe_open_calls(sign_input, dialog)
    if (text := truncate_to_line(dialog.text, 300)) and f"`{text}`" not in evidence:
        evidence += f": {text}"
    return SignMatch(evidence, "window", sign_input.build_action("messages", last=1), opened_at)


def _describe_open_calls(sign_input: SignInput, dialog: Dialog) -> str:
    """The screen may truncate a command's start. Which of several calls the dialog refers to is unknown."""
    if sign_input.activity is None or dialog.kind in (DialogKind.STARTUP, DialogKind.MENU):
        return ""
    if not (calls := _list_current_calls(sign_input, sign_input.activity)):
        return ""
    call_list = ", ".join(f"{call.tool} `{call.summary}`" for call in calls[:_MAX_LISTED_CALLS])
    suffix = f" and {len(calls) - _MAX_LISTED_CALLS} more" if calls[_MAX_LISTED_CALLS:] else ""
    return f", with the {'calls' if calls[1:] else 'call'} {call_list}{suffix} open"


def _detect_transcript_question(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    if sign_input.is_in_terminal or sign_input.state is not AgentState.WORKING or sign_input.activity is None:
        return None
    for call in _list_current_calls(sign_input, sign_input.activity):
        if call.purpose is CallCategory.ASK:
            seconds = count_unpaused_seconds(call.started_at, context.now, sign_input.pauses)
            remaining_seconds = context.declaration.stalled_call.unseen_dialog_floor - seconds
            if not sign_input.role and remaining_seconds > 0:
                return RecheckAt(context.now + remaining_seconds)
            elapsed_text = format_duration(seconds)
            evidence = f"its {call.tool} call has awaited a person for {elapsed_text}: {call.summary}"
            return SignMatch(evidence, "window", sign_input.build_action("messages", last=1), call.id)
    return None


def iter_open_waits(sign_input: SignInput) -> Iterator[Wait]:
    """After the agent receives a message or exits, only a wait file proves that a wait is still open."""
    yield from sign_input.registered_waits
    if sign_input.state is not AgentState.ENDED:
        for wait in sign_input.printed_waits:
            is_superseded = sign_input.last_message_at > max(wait.due or 0.0, wait.since)
            if wait.since >= sign_input.launched_at and not is_superseded:
                yield wait


def compute_due_time(wait: Wait, sign_input: SignInput, now: float) -> float:
    """Returns `wait.due`, extended by the duration of system sleep and open dialogs."""
    if wait.due is None or wait.awaits_user_or_agent:
        return math.inf
    return wait.due + max(now - wait.since, 0.0) - count_unpaused_seconds(wait.since, now, sign_input.pauses)


def detect_overdue_wait(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    now = context.now
    due_time, wait = min(
        (
            (compute_due_time(open_wait, sign_input, now), open_wait)
            for open_wait in iter_open_waits(sign_input)
        ),
        key=lambda pair: pair[0],
        default=(math.inf, None),
    )
    if wait is None or due_time > now:
        return RecheckAt(due_time)
    measurement_note = f" (measured: {truncate_to_line(wait.measurement, 160)})" if wait.measurement else ""
    evidence = (
        f"its wait for `{truncate_to_line(wait.what, 120)}` at {truncate_to_line(wait.where, 80)} has "
        f"lasted {format_duration(count_unpaused_seconds(wait.since, now, sign_input.pauses))}, "
        f"{format_duration(now - due_time)} past its due time "
        f"{format_time(wait.due or due_time)}{measurement_note}"
    )
    if wait in sign_input.registered_waits:
        return SignMatch(evidence, "process", SignAction("waits interrupt", {"wait": wait.id}), wait.id)
    if sign_input.is_in_terminal and sign_input.state is AgentState.WORKING:
        return SignMatch(evidence, "turn", sign_input.build_action("interrupt"), wait.id)
    text = f"Wait {wait.id} is past due. Interrupt it, and find out why."
    return SignMatch(evidence, *sign_input.build_send_action(text), wait.id)


@frozen
class CallOverrun:
    """A call's duration relative to its threshold."""

    call: RunningCall
    remaining_seconds: float  # 0 once it is stalled
    evidence: str


def _select_bounds(
    call: RunningCall, sign_input: SignInput, context: EvaluationContext
) -> tuple[Bounds, str]:
    """Returns the bounds, and the reason if the floor is above the default."""
    settings, activity = context.declaration.stalled_call, sign_input.activity
    if activity is None or call not in activity.running:
        return settings, ""
    last_main_agent_at = max(
        activity.last_result_at, *(other_call.started_at for other_call in activity.running)
    )
    if call.purpose is CallCategory.DELEGATE and activity.last_at <= last_main_agent_at:
        return Bounds(settings.ceiling, settings.ceiling), "Oko sees no record of its sub-agent"
    may_ask_permission = activity.asks_permission or requires_permission_by_default(call.tool)
    if sign_input.dialog_source is None and may_ask_permission:
        requester_text = "this session" if activity.asks_permission else call.tool
        floor_seconds = min(max(settings.floor, settings.unseen_dialog_floor), settings.ceiling)
        reason = "may ask for permission, which Oko cannot see from outside (`unseenDialogFloor`)"
        return Bounds(floor_seconds, settings.ceiling), f"{requester_text} {reason}"
    return settings, ""


def _measure_overrun(
    sign_input: SignInput,
    context: EvaluationContext,
    call: RunningCall,
    since_time: float,
    status: str,
    *shapes: str,
) -> CallOverrun:
    """The norms of `shapes` take precedence over those of the call's own shape and tool."""
    settings = context.declaration.stalled_call
    is_observed = call.started_at >= sign_input.dialogs_seen_since
    shape, max_seconds = context.norms.get_longest_call(
        *shapes, call.shape, call.tool, is_observed=is_observed
    )
    bounds, reason = _select_bounds(call, sign_input, context)
    limit = compute_threshold(max_seconds, bounds, f"the longest completed `{shape}` call", format_duration)
    seconds = count_unpaused_seconds(max(call.started_at, since_time), context.now, sign_input.pauses)
    basis, remaining_seconds = limit.basis, limit.value - seconds
    if limit.value == bounds.floor > settings.floor:
        basis += f"; the threshold is not the usual {format_duration(settings.floor)} because {reason}"
    if sign_input.state is AgentState.WORKING and sign_input.call_output_at > call.started_at:
        silent_seconds = count_unpaused_seconds(sign_input.call_output_at, context.now, sign_input.pauses)
        remaining_seconds = max(remaining_seconds, settings.floor - silent_seconds)
        remaining_seconds = min(remaining_seconds, settings.ceiling - seconds)
        if silent_seconds < settings.floor:
            basis = f"the maximum threshold of {format_duration(settings.ceiling)}"
        basis += f"; its output last grew {format_duration(silent_seconds)} ago"
    evidence = f"{call.tool} `{call.summary}` {status} for {format_duration(seconds)}, past {basis}"
    return CallOverrun(call, max(remaining_seconds, 0.0), evidence)


def iter_background_overruns(
    sign_input: SignInput, context: EvaluationContext, since_time: float = 0.0
) -> Iterator[CallOverrun]:
    if (activity := sign_input.activity) is None:
        return
    for task in activity.background:
        if task.started_at < sign_input.launched_at:
            continue
        if task.purpose is CallCategory.OKO:
            yield CallOverrun(task, math.inf, "")
        elif task.purpose is CallCategory.DELEGATE:
            status = "has been silent in the background"
            yield _measure_overrun(sign_input, context, task, activity.last_at, status, task.background_shape)
        else:
            status = "has been polled with no new output" if since_time else "has run in the background"
            yield _measure_overrun(sign_input, context, task, since_time, status, task.background_shape)


def _list_current_calls(sign_input: SignInput, activity: Activity) -> list[RunningCall]:
    """Outside Oko, only a later message indicates that a call died with its process."""
    since_time = sign_input.launched_at if sign_input.is_in_terminal else activity.last_message_at
    return [call for call in activity.running if call.started_at >= since_time]


def _iter_overruns(
    sign_input: SignInput, activity: Activity, context: EvaluationContext
) -> Iterator[CallOverrun]:
    calls = _list_current_calls(sign_input, activity)
    if any(call.purpose in (CallCategory.ASK, CallCategory.OKO) for call in calls):
        return  # the other calls may be queued behind that call
    # Calls issued together may run sequentially, and none starts before its dialog is answered.
    source = sign_input.dialog_source
    since_time = max(activity.last_result_at, source.dialog_changed_at if source else 0.0)
    for call in calls:
        awaits_agents = call.purpose is CallCategory.POLL and any(
            task.purpose is CallCategory.DELEGATE for task in activity.background
        )
        if call.purpose is CallCategory.DELEGATE or awaits_agents:
            yield _measure_overrun(
                sign_input, context, call, max(since_time, activity.last_at), "has been silent"
            )
        else:
            status = "has run" if source else "has either run or waited on a dialog"
            yield _measure_overrun(sign_input, context, call, since_time, status)
    if activity.polling_since and all(call.purpose is CallCategory.POLL for call in calls):
        overruns = iter_background_overruns(sign_input, context, activity.polling_since)
        if polled_overruns := [
            overrun for overrun in overruns if overrun.call.purpose is not CallCategory.DELEGATE
        ]:
            yield max(polled_overruns, key=get_remaining_seconds)  # which task is polled is unknown


def detect_stalled_call(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    if sign_input.state is not AgentState.WORKING or sign_input.activity is None:
        return None
    overrun = min(
        _iter_overruns(sign_input, sign_input.activity, context), key=get_remaining_seconds, default=None
    )
    if overrun is None:
        return None
    if any(
        (wait.due or wait.awaits_user_or_agent) and wait.since >= overrun.call.started_at - 1
        for wait in iter_open_waits(sign_input)
    ):
        return None  # the agent declared a due time, or waits on a person or an agent
    if overrun.remaining_seconds:
        return RecheckAt(context.now + overrun.remaining_seconds)
    if sign_input.is_in_terminal:
        return SignMatch(overrun.evidence, "terminal", sign_input.build_action("interrupt"), overrun.call.id)
    return SignMatch(
        overrun.evidence, "outside", sign_input.build_action("messages", last=3), overrun.call.id
    )

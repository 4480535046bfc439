"""Signs of an agent that is busy but makes no progress."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
lazy from difflib import SequenceMatcher

from oko.core.attention.declaration import LoopingSettings
from oko.core.attention.norms import compute_threshold
from oko.core.attention.progress import compute_working_seconds
from oko.core.attention.sign_input import EvaluationContext, RecheckAt, RuleResult, SignInput, SignMatch
from oko.core.governance.blockers import Blocker, BlockerState
from oko.core.roles import RoleName
from oko.core.terminals import AgentState
from oko.core.text import format_duration, truncate_to_line
from oko.core.times import format_time, parse_time
from oko.core.transcripts.activity import Activity, AssistantReply

_REDIRECT_TEXT = "Stop, work out why, and take another approach, or say what you need."


def detect_looping(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    """A new message clears the sign until the agent repeats itself again."""
    if (activity := sign_input.activity) is None:
        return None
    call_match = _detect_repeated_call(sign_input, activity, context)
    return call_match or _detect_repeated_reply(sign_input, activity, context)


def _build_match_with_redirect(
    sign_input: SignInput, evidence: str, text: str, occasion: object, deadline: float = math.inf
) -> SignMatch:
    return SignMatch(evidence, *sign_input.build_send_action(text, redirect=True), occasion, deadline)


def _detect_repeated_call(
    sign_input: SignInput, activity: Activity, context: EvaluationContext
) -> RuleResult:
    settings, start = context.declaration.looping, sign_input.last_progress_at
    recent_repeats = [
        ([timestamp for timestamp in entry.times if timestamp >= start], entry)
        for entry in activity.repeats
        if len(entry.times) > settings.floor
        and entry.times[-1] >= activity.last_message_at
        and activity.novel_call_count - entry.novel_call_count < settings.new_calls_to_clear
    ]
    norm_name = "the most repeats that any agent made before a commit"
    limit = compute_threshold(context.norms.max_repeat_count, settings, norm_name, lambda count: f"{count:g}")
    if not (
        exceeding_entries := [
            (call_times, entry) for call_times, entry in recent_repeats if len(call_times) > limit.value
        ]
    ):
        return None
    call_times, repeated_call = min(
        exceeding_entries, key=lambda pair: pair[0][0]
    )  # the same call throughout a cycle
    cycle_text = f", last {repeated_call.period} calls apart" if repeated_call.period > 1 else ""
    evidence = (
        f"{repeated_call.tool} `{repeated_call.summary}` was called {len(call_times)} times in "
        f"{format_duration(call_times[-1] - call_times[0])}{cycle_text}, "
        f"with the same result (“{repeated_call.result}”) and no commit, past {limit.basis}"
    )
    text = f"You keep repeating the same call, and get the same result. {_REDIRECT_TEXT}"
    return _build_match_with_redirect(
        sign_input, evidence, text, (repeated_call.summary, activity.last_message_at)
    )


def _detect_repeated_reply(
    sign_input: SignInput, activity: Activity, context: EvaluationContext
) -> RuleResult:
    settings = context.declaration.looping
    answers = activity.answers[-settings.answers :]
    if len(answers) < settings.answers or answers[-1].at < activity.last_message_at:
        return None
    if not _are_similar(answers, settings):
        return None
    if activity.turn_open and max(activity.last_message_at, activity.last_result_at) >= answers[-1].at:
        return None  # the agent is working again
    evidence = (
        f"its last {len(answers)} answers, in "
        f"{format_duration(answers[-1].at - answers[0].at)}, are nearly the same: "
        f"“{truncate_to_line(answers[-1].text, 200)}”"
    )
    text = f"Your last answers repeat one another. {_REDIRECT_TEXT}"
    return _build_match_with_redirect(sign_input, evidence, text, ("answers", activity.last_message_at))


@lru_cache(maxsize=1024)
def _are_similar(answers: tuple[AssistantReply, ...], settings: LoopingSettings) -> bool:
    *previous_answers, last_answer = (re.findall(r"\w+", answer.text.casefold()) for answer in answers)
    is_short_reply = (
        len(last_answer) < settings.fewest_words and len(answers[-1].text) < 8 * settings.fewest_words
    )
    if is_short_reply and len({answer.prompt for answer in answers}) > 1:
        return False  # such as “Done.” in reply to three different instructions
    return all(
        SequenceMatcher(None, words, last_answer, autojunk=False).ratio() >= settings.likeness
        for words in previous_answers
    )


def detect_repeated_blockers(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    window_seconds = 3600 * context.declaration.progress_hours
    blockers_by_item: defaultdict[str, list[Blocker]] = defaultdict(list)
    window_start = context.now - window_seconds
    recent_blockers = takewhile(
        lambda entry: parse_time(entry.at) > window_start, reversed(sign_input.blockers)
    )
    for blocker in reversed(list(recent_blockers)):
        blockers_by_item[blocker.item_key].append(blocker)
    for item_blockers in blockers_by_item.values():
        last_blocker = item_blockers[-1]
        is_answered = last_blocker.state is BlockerState.CLEARED or sign_input.last_message_at > parse_time(
            last_blocker.at
        )
        if len(item_blockers) > context.declaration.blockers_allowed and not is_answered:
            item = truncate_to_line(last_blocker.item, 80) if last_blocker.item else "no named item"
            evidence = (
                f"it raised {len(item_blockers)} blockers on {item} within "
                f"{format_duration(window_seconds)}: {_format_blockers(item_blockers)}"
            )
            text = (
                f"Blocker {last_blocker.id} repeats an earlier one. Go on with what it does not hold, or "
                "record the defect that stops you."
            )
            expires_at = parse_time(item_blockers[0].at) + window_seconds
            return _build_match_with_redirect(sign_input, evidence, text, last_blocker.id, expires_at)
    return None


def _format_blockers(blockers: Sequence[Blocker]) -> str:
    """For a refused blocker, includes the cause without the advice that follows it."""
    return "; ".join(
        f"{blocker.id} was refused ({truncate_to_line(blocker.cause.partition('; ')[0], 120)})"
        if blocker.cause
        else f"{blocker.id} waits on {blocker.waits_on}"
        for blocker in blockers[-4:]
    )


def detect_overdue_commit(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    activity, settings = sign_input.activity, context.declaration.repair_norm
    if activity is None or not sign_input.has_work or sign_input.role is RoleName.SUPERVISOR:
        return None
    norm_scope, (norm, samples) = activity.model, context.norms.get_repair_norm(activity.model, settings)
    if norm is None or norm_scope is None:
        norm_scope, (norm, samples) = "this machine", context.norms.get_repair_norm(None, settings)
    if norm is None:
        return None
    norm_name = (
        f"the usual repair time of {norm_scope}, percentile {settings.percentile:g} of {samples} samples"
    )
    limit = compute_threshold(norm, settings, norm_name, format_duration)
    start = max(sign_input.last_progress_at, _get_work_assigned_at(sign_input, activity))
    is_working = sign_input.state is AgentState.WORKING and activity.working_since is not None
    end = context.now if is_working else activity.last_at
    seconds = compute_working_seconds(activity, start, end, sign_input.pauses)
    if seconds < limit.value:
        return RecheckAt(context.now + limit.value - seconds) if is_working else None
    since_clause = f" since {format_time(start)}" if start else ""
    evidence = (
        f"it has worked for {format_duration(seconds)}{since_clause} without a commit, past {limit.basis}"
    )
    text = "You have gone longer than usual without a commit. Commit what works, or say what holds you up."
    return _build_match_with_redirect(sign_input, evidence, text, start)


def _get_work_assigned_at(sign_input: SignInput, activity: Activity) -> float:
    """Returns when the agent received its oldest open work item, unless that was by a claim."""
    timestamps = [parse_time(item.since) if item.since else 0.0 for item in sign_input.open_work]
    # A task's number counts only the operator's messages, so it is a lower bound on the message number.
    timestamps += [
        next((message.at for message in activity.received if message.number >= task.number), 0.0)
        for task in sign_input.open_tasks
    ]
    return min(timestamps)

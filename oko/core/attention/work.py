"""The signs of a workspace's failure, of overlapping edits, and of an exceeded budget."""

import math
from collections.abc import Sequence

from oko.core.attention.actions import SignAction
from oko.core.attention.sign_input import EvaluationContext, RuleResult, SignInput, SignMatch
from oko.core.terminals import AgentState
from oko.core.text import format_cost, format_first_items, truncate_to_line
from oko.core.work.status import AgentOverlap

_MAX_LISTED_PATHS = 5
_MAX_LISTED_AGENTS = 5


def detect_work_failure(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    if not ((work := sign_input.work) and (failure := work.workspace.failure)) or work.workspace.is_busy:
        return None
    workspace, branch = work.workspace, work.status.branch
    if not (
        workspace.item and workspace.item.is_unfinished and (workspace.item.owner or sign_input.terminal)
    ):
        case, action = "remove", SignAction("rm", {"ids": workspace.name})
    elif work.is_repaired or (branch and branch.ahead):
        flags = {"resolve": True} if sign_input.is_in_terminal else {}
        case, action = "merge", SignAction("merge", {"ids": workspace.name}, flags)
    else:
        case, action = "item", SignAction("defects show", {"id": workspace.item.id})
    return SignMatch(truncate_to_line(failure, 500), case, action, (workspace.id, failure))


def detect_overlapping_edits(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    """Another agent is a new occasion, and another file is not."""
    if not (overlaps := sign_input.overlaps):
        return None
    evidence = "; ".join(map(_describe_overlap, overlaps[:_MAX_LISTED_AGENTS]))
    if len(overlaps) > _MAX_LISTED_AGENTS:
        evidence += f"; and {len(overlaps) - _MAX_LISTED_AGENTS} more agents"
    overlap, work = overlaps[0], sign_input.work
    occasion = sorted(other.key for other in overlaps)
    if overlap.is_conflict and work and work.is_repaired:  # a message would reopen its item
        action = SignAction("merge", {"ids": work.workspace.name}, {"resolve": True})
        return SignMatch(evidence, "merge", action, occasion)
    paths = _format_paths(overlap.paths)
    text = (
        f"Your branch conflicts with that of {overlap.label} in {paths}. "
        "Read its changes with `oko diff`, and keep yours compatible."
        if overlap.is_conflict
        else f"{overlap.label} also edits {paths} in this checkout. "
        "Reread before you edit, and commit only your own changes."
    )
    return SignMatch(evidence, *sign_input.build_send_action(text), occasion)


def _describe_overlap(overlap: AgentOverlap) -> str:
    paths = _format_paths(overlap.paths)
    if overlap.is_conflict:
        return f"its branch conflicts with that of {overlap.label} in {paths}"
    return f"it and {overlap.label} both have uncommitted edits to {paths} in one checkout"


def _format_paths(paths: Sequence[str]) -> str:
    return format_first_items(paths, _MAX_LISTED_PATHS, lambda path: truncate_to_line(path, 120))


def detect_exceeded_budget(sign_input: SignInput, context: EvaluationContext) -> RuleResult:
    cost, budget, work = sign_input.cost, sign_input.budget, sign_input.work
    if cost is None or budget is None or cost <= budget:
        return None
    evidence = f"it has cost {format_cost(cost)}, and its budget is {format_cost(budget)}"
    if sign_input.is_in_terminal and sign_input.state is AgentState.WORKING:
        return SignMatch(evidence, "interrupt", sign_input.build_action("interrupt"), budget)
    if work and work.workspace.worktree:
        action = SignAction("work budget", {"id": work.workspace.name, "budget": math.ceil(cost + budget)})
        return SignMatch(evidence, "raise", action, budget)
    return SignMatch(evidence, "read", sign_input.build_action("messages", last=3), budget)

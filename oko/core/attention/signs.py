"""The signs: pure rules over one agent's state. The declaration defines their order."""

from collections.abc import Callable, Mapping

from oko.core.attention import loop_signs, stall_signs, stop_signs, work
from oko.core.attention.sign_input import EvaluationContext, RuleResult, SignInput

DIALOG_SIGN = "waiting on a dialog"
LOOPING_SIGN = "looping"
STOPPED_SIGN = "stopped with open work"
PROSE_SIGN = "prose to the operator"
PROVIDER_FAILURE_SIGN = "provider failure"
REVIEW_SIGN = "work to review"
WORK_FAILURE_SIGN = "work failed"
OVERLAP_SIGN = "overlapping edits"
BUDGET_SIGN = "over budget"
WORK_SIGNS = WORK_FAILURE_SIGN, OVERLAP_SIGN, BUDGET_SIGN  # a declaration of the first release has none

SIGN_RULES: Mapping[str, Callable[[SignInput, EvaluationContext], RuleResult]] = {
    DIALOG_SIGN: stall_signs.detect_open_dialog,
    "wait past due": stall_signs.detect_overdue_wait,
    "stalled call": stall_signs.detect_stalled_call,
    LOOPING_SIGN: loop_signs.detect_looping,
    "blocker that is not one": loop_signs.detect_repeated_blockers,
    STOPPED_SIGN: stop_signs.detect_stop_with_open_work,
    PROSE_SIGN: stop_signs.detect_prose_to_operator,
    PROVIDER_FAILURE_SIGN: stop_signs.detect_provider_failure,
    "no commit in its norm": loop_signs.detect_overdue_commit,
    REVIEW_SIGN: stop_signs.detect_work_to_review,
    WORK_FAILURE_SIGN: work.detect_work_failure,
    OVERLAP_SIGN: work.detect_overlapping_edits,
    BUDGET_SIGN: work.detect_exceeded_budget,
}

"""A defect or a feature is the work item that an instruction to an executor is about."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from attrs import frozen

from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_NOTE_CHARACTERS
from oko.core.text import truncate_to_line


class DefectKind(StrEnum):
    DEFECT = "defect"
    FEATURE = "feature"


class DefectState(StrEnum):
    OPEN = "open"
    REPAIRED = "repaired"
    CLOSED = "closed"
    WITHDRAWN = "withdrawn"


@frozen(kw_only=True)
class DefectReport:
    """The description supplied when a defect is recorded."""

    title: str
    product: str | None = None
    surface: str | None = None
    found_in: str | None = None
    impact: str | None = None
    evidence: str | None = None
    repair: str | None = None
    criterion: str | None = None


@frozen(kw_only=True)
class Defect(DefectReport):
    id: str
    state: DefectState
    owner: str | None
    recorded_by: str
    recorded_at: str
    changed_at: str
    revision: str | None  # the commit that repaired it
    kind: DefectKind = DefectKind.DEFECT

    @property
    def is_feature(self) -> bool:
        return self.kind is DefectKind.FEATURE

    @property
    def is_unfinished(self) -> bool:
        return self.state in _UNFINISHED_STATES


def derive_title(text: str) -> str:
    return truncate_to_line(text.strip().partition("\n")[0], 120)


class NoteKind(StrEnum):
    NOTE = "note"
    EVIDENCE = "evidence"
    SCORECARD = "scorecard"
    ASSIGNED = "assigned"
    REPAIRED = "repaired"
    CLOSED = "closed"
    WITHDRAWN = "withdrawn"
    REOPENED = "reopened"


@frozen
class DefectNote:
    """One line of a defect's history."""

    kind: NoteKind
    text: str | None
    by: str
    at: str


_UNFINISHED_STATES = (DefectState.OPEN, DefectState.REPAIRED)
# The source states and the target state. REPAIRED is repeatable, to correct the revision.
_STATE_TRANSITIONS: Mapping[NoteKind, tuple[Collection[DefectState], DefectState]] = {
    NoteKind.REPAIRED: (_UNFINISHED_STATES, DefectState.REPAIRED),
    NoteKind.CLOSED: (_UNFINISHED_STATES, DefectState.CLOSED),
    NoteKind.WITHDRAWN: (_UNFINISHED_STATES, DefectState.WITHDRAWN),
    NoteKind.REOPENED: (set(DefectState) - {DefectState.OPEN}, DefectState.OPEN),
}


def get_next_state(defect: Defect, kind: NoteKind) -> DefectState:
    sources, target = _STATE_TRANSITIONS[kind]
    if defect.state not in sources:
        hint = "" if kind is NoteKind.REOPENED else f"; `oko defects reopen {defect.id}` opens it again"
        raise Refusal(f"defect {defect.id} ({defect.title}) is already {defect.state}{hint}")
    return target


@frozen
class OpenWork:
    """An open defect that a session owns, or on which its last instruction is not judged acted."""

    defect: str
    title: str
    instruction: str | None = None
    since: str | None = None  # the time of its first instruction on the defect


def validate_note_lengths(*texts: str | None) -> None:
    if any(len(text or "") > MAX_NOTE_CHARACTERS for text in texts):
        raise UsageError(
            f"a defect's text is limited to {MAX_NOTE_CHARACTERS:,} characters; pass a file's path instead"
        )


def require_open(defect: Defect) -> None:
    if defect.state is not DefectState.OPEN:
        raise Refusal(
            f"defect {defect.id} ({defect.title}) is {defect.state}; "
            f"name an open one from `oko defects list`, open it again with `oko defects reopen {defect.id}`, "
            "or record one with --defect new"
        )


def require_defect_available(
    defect: Defect,
    targets: Collection[str],
    holders: Mapping[str, str | None],
    cohorts: Iterable[Collection[str]],
    *,
    should_assign: bool,
) -> None:
    """Raises Refusal if a session unrelated to `targets` owns `defect` or holds an instruction on it.

    `holders` maps each holder to its instruction, or to None while that is being typed. Each of `cohorts` is
    the sessions that one earlier send bound to the defect; those count as related.
    """
    cohorts = list(cohorts)

    def is_unrelated(session: str) -> bool:
        if session in targets:
            return False
        co_recipients = {*cohort for cohort in cohorts if session in cohort}
        return not co_recipients.issuperset(targets)

    if defect.owner and not should_assign and is_unrelated(defect.owner):
        raise Refusal(
            f"defect {defect.id} is claimed by session {defect.owner}; "
            "add --assign to transfer it, or record another with --defect new"
        )
    for holder, instruction in holders.items():
        if not is_unrelated(holder):
            continue
        if instruction is None:
            raise Refusal(
                f"session {holder} already holds instruction on defect {defect.id} from a send that is "
                f"being typed; `oko defects show {defect.id}` shows its result"
            )
        raise Refusal(
            f"session {holder} already holds instruction {instruction} on defect {defect.id}; "
            f"retract it with `oko instructions retract {instruction}`"
        )

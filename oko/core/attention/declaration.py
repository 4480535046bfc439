"""The order of the signs, their action templates, and all their numeric parameters."""

from collections.abc import Mapping

from attrs import Factory, field, frozen, validators

from oko.core.durations import Hours, Seconds
from oko.core.transcripts.repetition import MAX_REPLIES

_POSITIVE_VALIDATOR, _NON_NEGATIVE_VALIDATOR = validators.gt(0), validators.ge(0)
_FRACTION_VALIDATOR = validators.and_(_POSITIVE_VALIDATOR, validators.le(1))


@frozen
class Bounds:
    floor: float
    ceiling: float

    def __attrs_post_init__(self) -> None:
        if not 0 < self.floor <= self.ceiling:
            raise ValueError("the floor must be above 0 and at most the ceiling")


@frozen
class DurationBounds(Bounds):
    floor: Seconds
    ceiling: Seconds


@frozen
class StalledCallSettings(DurationBounds):
    # Outside Oko a dialog looks like a running call, and the user of that window needs time to answer it.
    unseen_dialog_floor: Seconds = field(validator=_POSITIVE_VALIDATOR)


@frozen
class LoopingSettings(Bounds):
    """The bounds limit how often a call may repeat with the same result."""

    new_calls_to_clear: int = field(validator=_POSITIVE_VALIDATOR)
    answers: int = field(validator=[validators.ge(2), validators.le(MAX_REPLIES)])
    likeness: float = field(validator=_FRACTION_VALIDATOR)  # the minimum word similarity ratio
    fewest_words: int  # a shorter answer is a repeat only in reply to the same message


@frozen
class RepairNormSettings(DurationBounds):
    percentile: float = field(validator=[_POSITIVE_VALIDATOR, validators.le(100)])
    fewest_samples: int = field(validator=_POSITIVE_VALIDATOR)


@frozen(kw_only=True)
class ControlRateLimits:
    """Rate limits of the control pass."""

    settle_seconds: Seconds = field(validator=_NON_NEGATIVE_VALIDATOR)  # the minimum age of a sign
    back_off_seconds: Seconds = field(validator=_NON_NEGATIVE_VALIDATOR)  # doubled each time
    most_in_a_row: int = field(
        validator=_NON_NEGATIVE_VALIDATOR
    )  # per session and sign, without progress in between
    most_an_hour: int = field(validator=_NON_NEGATIVE_VALIDATOR)  # per recipient session
    after_reset_seconds: Seconds = field(validator=_NON_NEGATIVE_VALIDATOR)


@frozen
class DeclaredSign:
    sign: str
    actions: Mapping[str, str] = Factory(dict)  # templates, by case


@frozen(kw_only=True)
class AttentionDeclaration:
    version: int
    live_hours: Hours = field(
        validator=_POSITIVE_VALIDATOR
    )  # since the last record, if no known process runs it
    unattended_hours: Hours = field(
        validator=_NON_NEGATIVE_VALIDATOR
    )  # the same, for a session without a role
    # The window over which norms are measured.
    activity_hours: Hours = field(validator=[_POSITIVE_VALIDATOR, validators.le(24 * 366)])
    progress_hours: Hours = field(validator=_POSITIVE_VALIDATOR)  # the window in which blockers are counted
    blockers_allowed: int = field(validator=_POSITIVE_VALIDATOR)  # per item, in that window
    stalled_call: StalledCallSettings
    looping: LoopingSettings
    repair_norm: RepairNormSettings
    control: ControlRateLimits
    actions: Mapping[str, str]  # templates for the cases that signs share
    signs: tuple[DeclaredSign, ...]  # highest priority first

"""Norms measured on this machine, and the thresholds derived from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from attrs import Factory, define, frozen

from oko.core.attention.declaration import Bounds, RepairNormSettings
from oko.core.attention.progress import DefectClaim, compute_repair_norm, compute_repair_times
from oko.core.intervals import TimeInterval, count_unpaused_seconds
from oko.core.state_reports import ReportedStatus
from oko.core.transcripts.activity import Activity

_OBSERVED_SUFFIX = "\0observed"  # of a shape's key for only the calls whose dialogs Oko would have seen


@frozen
class Threshold:
    value: float
    basis: str  # states whether the norm, the floor or the ceiling applied


def compute_threshold(
    norm: float | None, bounds: Bounds, norm_name: str, format_value: Callable[[float], str]
) -> Threshold:
    """`norm_name` is a phrase such as "the longest completed `Bash make` call"."""
    floor_text = f"the minimum threshold of {format_value(bounds.floor)}"
    if norm is None:
        return Threshold(bounds.floor, f"{floor_text} ({norm_name}: not measured yet)")
    norm_text = format_value(norm)
    if norm < bounds.floor:
        return Threshold(bounds.floor, f"{floor_text} ({norm_name}: {norm_text})")
    if norm > bounds.ceiling:
        ceiling_text = f"the maximum threshold of {format_value(bounds.ceiling)}"
        return Threshold(bounds.ceiling, f"{ceiling_text} ({norm_name}: {norm_text})")
    return Threshold(norm, f"{norm_name} ({norm_text})")


@frozen
class NormSamples:
    """One session's contribution to the norms."""

    calls: Mapping[str, float] = Factory(dict)  # the longest duration, by shape
    repeats: int | None = None  # the highest repeat count in any period that ended in a commit
    repairs: Sequence[float] = ()
    model: str | None = None


def get_observation_start(reported_status: ReportedStatus | None, *, has_terminal: bool) -> float:
    """The time since which none of the agent's dialogs has been missed."""
    if has_terminal:
        return 0.0
    return reported_status.observed_since if reported_status else math.inf


def collect_samples(
    activity: Activity,
    claims: Sequence[DefectClaim],
    since_time: float,
    pauses: Sequence[TimeInterval],
    dialogs_observed_since: float = math.inf,
) -> NormSamples:
    """A call before `dialogs_observed_since` may include human response time, so it sets no observed norm.

    If the session is known to ask for permission, it sets no norm at all.
    """
    calls: dict[str, float] = {}
    earliest_start = dialogs_observed_since if activity.asks_permission else 0.0
    for shape, intervals in activity.longest_calls.items():
        for start, end in intervals:
            if end >= since_time and start >= earliest_start:
                seconds = count_unpaused_seconds(start, end, pauses) if pauses else end - start
                for key in (shape, shape + _OBSERVED_SUFFIX) if start >= dialogs_observed_since else (shape,):
                    calls[key] = max(seconds, calls.get(key, 0.0))
    repeat_count = max(
        (commit.repeats for commit in activity.commits if commit.at >= since_time), default=None
    )
    repairs = compute_repair_times(activity, claims, since_time, pauses)
    return NormSamples(calls, repeat_count, repairs, activity.model if repairs else None)


_NO_SAMPLES = NormSamples()
_get_commit_samples = attrgetter("repeats", "repairs", "model")
COMMIT_NORMS_KEY = ""  # the key of the two commit-based norms; a call norm's key is its shape


@define(eq=False)
class Norms:
    """Updated incrementally, one session at a time."""

    _samples_by_session: dict[str, NormSamples] = Factory(dict)
    _call_seconds: dict[str, dict[str, float]] = Factory(dict)  # by shape, then by session
    _max_seconds_by_shape: dict[str, float] = Factory(dict)
    _repair_norm_cache: dict[tuple[str | None, RepairNormSettings], tuple[float | None, int]] = Factory(dict)
    max_repeat_count: int | None = None

    def update_session(self, session: str, samples: NormSamples = _NO_SAMPLES) -> set[str]:
        """Returns the keys of the norms that may have changed."""
        previous_samples = self._samples_by_session.pop(session, _NO_SAMPLES)
        if samples != _NO_SAMPLES:
            self._samples_by_session[session] = samples
        if previous_samples == samples:
            return set()
        changed_shapes = {shape for shape, _ in previous_samples.calls.items() ^ samples.calls.items()}
        changed_norms = {
            shape.removesuffix(_OBSERVED_SUFFIX)
            for shape in changed_shapes
            if self._update_call(shape, session, samples.calls.get(shape))
        }
        if _get_commit_samples(previous_samples) != _get_commit_samples(samples):
            repeat_counts = (
                entry.repeats for entry in self._samples_by_session.values() if entry.repeats is not None
            )
            self.max_repeat_count, self._repair_norm_cache = max(repeat_counts, default=None), {}
            changed_norms.add(COMMIT_NORMS_KEY)
        return changed_norms

    def _update_call(self, shape: str, session: str, seconds: float | None) -> bool:
        previous_max_seconds = self._max_seconds_by_shape.pop(shape, None)
        seconds_by_session = self._call_seconds.setdefault(shape, {})
        if seconds is None:
            seconds_by_session.pop(session, None)
        else:
            seconds_by_session[session] = seconds
        if seconds_by_session:
            self._max_seconds_by_shape[shape] = max(seconds_by_session.values())
        else:
            del self._call_seconds[shape]
        return self._max_seconds_by_shape.get(shape) != previous_max_seconds

    def get_longest_call(self, *shapes: str, is_observed: bool) -> tuple[str, float | None]:
        """Returns the first of `shapes` that has samples, with its longest call duration."""
        for shape in shapes:
            if (key := shape + _OBSERVED_SUFFIX if is_observed else shape) in self._max_seconds_by_shape:
                return shape, self._max_seconds_by_shape[key]
        return shapes[0], None

    def get_repair_norm(self, model: str | None, settings: RepairNormSettings) -> tuple[float | None, int]:
        """Returns the repair norm of `model`, or of all models if None, with its sample count."""
        if (model, settings) not in self._repair_norm_cache:
            samples = [
                *entry.repairs for entry in self._samples_by_session.values() if model in (None, entry.model)
            ]
            self._repair_norm_cache[model, settings] = compute_repair_norm(samples, settings), len(samples)
        return self._repair_norm_cache[model, settings]

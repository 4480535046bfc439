"""The repair norm: the working time that a commit takes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

from attrs import frozen

from oko.core.attention.declaration import RepairNormSettings
from oko.core.intervals import TimeInterval, count_unpaused_seconds
from oko.core.transcripts.activity import MAX_HISTORY_LENGTH, Activity


@frozen
class DefectClaim:
    defect: str
    at: float


def get_last_progress_time(activity: Activity | None, claims: Sequence[DefectClaim]) -> float:
    """Returns the timestamp of the last commit or claim."""
    committed_at = activity.commits[-1].at if activity and activity.commits else 0.0
    return max(committed_at, claims[-1].at if claims else 0.0)


def is_history_truncated(activity: Activity, since_time: float) -> bool:
    """Whether `activity` may have evicted a commit or a work interval later than `since_time`."""
    start = max((commit.at for commit in activity.commits if commit.at < since_time), default=0.0)
    return (len(activity.commits) >= MAX_HISTORY_LENGTH and not start) or (
        len(activity.worked) >= MAX_HISTORY_LENGTH and activity.worked[0][0] > start
    )


def compute_working_seconds(
    activity: Activity, start: float, end: float, pauses: Sequence[TimeInterval]
) -> float:
    """An open interval is assumed to last until `end`."""
    first_index = bisect_left(activity.worked, start, key=lambda interval: interval[1])
    end_index = bisect_right(activity.worked, end, key=lambda interval: interval[0])
    intervals = activity.worked[first_index:end_index]
    if activity.working_since is not None:
        intervals = (*intervals, (activity.working_since, end))
    return sum(
        count_unpaused_seconds(max(lower_bound, start), min(upper_bound, end), pauses)
        for lower_bound, upper_bound in intervals
        if upper_bound > start and lower_bound < end
    )


def compute_repair_times(
    activity: Activity, claims: Sequence[DefectClaim], since_time: float, pauses: Sequence[TimeInterval]
) -> list[float]:
    """Returns, for each commit from `since_time` on, the working time since the preceding claim or commit."""
    samples, previous_commit_at = [], None
    for commit in activity.commits:
        if commit.at >= since_time:
            start_times = [claim.at for claim in claims if claim.at <= commit.at]
            start_times += [previous_commit_at] if previous_commit_at else []
            if start_times and (
                seconds := compute_working_seconds(activity, max(start_times), commit.at, pauses)
            ):
                samples.append(seconds)
        previous_commit_at = commit.at
    return samples


def compute_repair_norm(samples: Iterable[float], settings: RepairNormSettings) -> float | None:
    """Returns the nearest-rank percentile, or None if there are too few samples."""
    sorted_samples = sorted(samples)
    if len(sorted_samples) < settings.fewest_samples:
        return None
    return sorted_samples[math.ceil(settings.percentile * len(sorted_samples) / 100) - 1]


@frozen(kw_only=True)
class RepairStatistics:
    commits: int
    claims: int
    samples: int
    repair_norm_seconds: float | None


def compute_repair_statistics(
    sessions: Sequence[tuple[int, int, Sequence[float]]], settings: RepairNormSettings
) -> dict[str, Any]:
    """Returns the fields of a `RepairStatistics`, from each session's commits, claims and repair times."""
    samples = [*repair_times for _, _, repair_times in sessions]
    norm = compute_repair_norm(samples, settings)
    return {
        "commits": sum(commits for commits, _, _ in sessions),
        "claims": sum(claims for _, claims, _ in sessions),
        "samples": len(samples),
        "repair_norm_seconds": norm and round(norm, 1),
    }

"""The wording of a `finished` item's evidence. It states what the transcript has, and infers nothing."""

from oko.core.text import format_count
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.turn_evidence import MAX_EDITED_FILES


def describe_evidence(activity: Activity) -> str | None:
    """Such as "3 files, 1 commit, `pytest` passed, 2 edits since". None if the turn has no such fact."""
    evidence, summary_fields = activity.turn_evidence, []
    if len(evidence.files) == MAX_EDITED_FILES:
        summary_fields.append(f"at least {MAX_EDITED_FILES} files")
    elif evidence.files:
        summary_fields.append(format_count(len(evidence.files), "file"))
    elif evidence.edit_count and not evidence.check:  # shell commands, whose paths are not parsed
        summary_fields.append(format_count(evidence.edit_count, "edit"))
    if commit_count := sum(commit.count for commit in activity.commits if commit.at >= evidence.started_at):
        summary_fields.append(format_count(commit_count, "commit"))
    if evidence.check:
        summary_fields.append(f"`{evidence.check}` {evidence.check_outcome}")
        if evidence.edit_count:
            summary_fields.append(f"{format_count(evidence.edit_count, 'edit')} since")
    if activity.background:
        summary_fields.append(f"{format_count(len(activity.background), 'background task')} running")
    return ", ".join(summary_fields) or None

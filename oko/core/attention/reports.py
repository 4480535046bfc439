"""An executor's report that it has finished or released a work item, for its supervisor."""

from attrs import frozen

from oko.core.times import format_time


@frozen(kw_only=True)
class WorkReport:
    executor: str  # the session
    item: str  # a defect's id, or "task N"
    is_defect: bool
    summary: str  # such as "closed defect D1"; contains no agent-written text
    at: float
    worktree: str | None = None  # its name, for work that `done` has finished there

    @property
    def message(self) -> str:
        """The timestamp makes the text unique, so the delivery register shows whether it was sent."""
        details = f" `oko defects show {self.item}` shows it now." if self.is_defect else ""
        if self.worktree:
            details += (
                f" `oko diff {self.worktree}` shows its changes, and `oko merge {self.worktree}` merges them."
            )
        return (
            f"Oko reports for your executor: at {format_time(self.at)} it {self.summary}.{details} "
            "Review the work, and decide what comes next."
        )

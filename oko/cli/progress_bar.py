"""The progress bar of a command that indexes transcripts in-process because no service is running."""

from typing import Any

from rich import progress
from rich.console import Console

from oko.cli.dispatch import call_operation
from oko.cli.parser import Args
from oko.core.transcripts.search import IndexProgress
from oko.service.in_process import report_index_progress


def call_with_progress_bar(args: Args, /, **overrides: Any) -> Any:
    """The bar appears only once there is progress to report, and is erased afterwards."""
    progress_bar = progress.Progress(
        "Indexing transcripts",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = progress_bar.add_task("")

    def update_bar(index_progress: IndexProgress) -> None:
        progress_bar.update(task, completed=index_progress.done, total=index_progress.total)
        progress_bar.start()

    report_index_progress(update_bar)
    try:
        return call_operation(args, **overrides)
    finally:
        if progress_bar.live.is_started:
            progress_bar.stop()

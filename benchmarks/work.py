"""`work list` with 50 worktrees, the latency of the overlap sign, and the git processes at rest."""

import shlex
import shutil
import time

from benchmarks.measure import (
    build_bare_python_job,
    format_duration,
    format_percentiles,
    measure_interleaved,
    open_temporary_oko,
    report_measurement,
)
from tests.support.work import WorkRepository

FILE_COUNT = 1000
LIST_WORKTREE_COUNT, OVERLAP_WORKTREE_COUNT = 50, 20
SAMPLE_COUNT = 10
REST_SECONDS = 10
TARGET_RATIO, TARGET_SECONDS = 5, 2


def format_shared_file(edited_index=None):
    """Each worktree has its own line, so every pair needs a trial merge, and none conflicts."""
    lines = (
        f"line {index}{' edited' * (index == edited_index)}\n\n\n" for index in range(LIST_WORKTREE_COUNT)
    )
    return "".join(lines)


def install_git_logger(oko):
    """Returns the file that gains a line for each git process."""
    directory, log_path = oko.home / "git-logger", oko.home / "git.log"
    directory.mkdir()
    git_path = shlex.quote(shutil.which("git"))
    (directory / "git").write_text(f'#!/bin/sh\necho >> {shlex.quote(str(log_path))}\nexec {git_path} "$@"\n')
    (directory / "git").chmod(0o755)
    oko.env["PATH"] = f"{directory}:{oko.env['PATH']}"
    return log_path


def shows_overlap(event):
    agents = event["agents"] if event["type"] == "attention" else ()
    return any(sign["sign"] == "overlapping edits" for agent in agents for sign in agent["signs"])


def measure_overlap(oko, project):
    delays_seconds, worktree = [], project.get_worktree("w0")
    with oko.open_feed() as feed:
        for index in range(1, SAMPLE_COUNT + 1):
            oko.call("work.list")
            content = format_shared_file(0).replace(f"line {index}\n", "a conflict\n")
            project.write_files({"shared": content}, worktree)
            started_at = time.perf_counter()
            project.git("commit", "-qam", "Conflict", cwd=worktree)
            feed.wait_until(shows_overlap)
            delays_seconds.append(time.perf_counter() - started_at)
            project.commit_files({"shared": format_shared_file(0)}, worktree)
            feed.wait_until(lambda event: event["type"] == "attention" and not shows_overlap(event))
    report_measurement(
        f"From a commit to its overlap sign, {OVERLAP_WORKTREE_COUNT} worktrees that all change one file",
        format_percentiles(delays_seconds),
        f"under {TARGET_SECONDS} s",
        max(delays_seconds) < TARGET_SECONDS,
    )


def measure_list(oko, git_log_path):
    while (reply := oko.call("work.list"))["unread"]:
        time.sleep(1)
    assert [row["ahead"] > 0 for row in reply["items"]] == [True] * LIST_WORKTREE_COUNT
    old_count = git_log_path.stat().st_size
    baseline_seconds, seconds = measure_interleaved(
        build_bare_python_job(oko), lambda: oko.get_output("work", "list")
    )
    report_measurement(
        f"`oko work list`, {LIST_WORKTREE_COUNT} worktrees",
        f"{format_duration(seconds)}, {seconds / baseline_seconds:.1f} times `python -c pass`",
        f"at most {TARGET_RATIO} times",
        seconds <= TARGET_RATIO * baseline_seconds,
    )
    time.sleep(REST_SECONDS)
    process_count = git_log_path.stat().st_size - old_count
    report_measurement(
        f"Git processes during those listings and {REST_SECONDS} s of rest",
        str(process_count),
        "none",
        process_count == 0,
    )


def main():
    with open_temporary_oko() as oko:
        git_log_path = install_git_logger(oko)
        files = {f"source/{index % 50}/{index}.txt": f"{index}\n" for index in range(FILE_COUNT)}
        project = WorkRepository(oko).initialize_repository()
        project.commit_files(files | {"shared": format_shared_file()}, message="Add the files")
        for index in range(OVERLAP_WORKTREE_COUNT):
            project.start_committed_task(f"w{index}", {"shared": format_shared_file(index)})
        measure_overlap(oko, project)
        for index in range(OVERLAP_WORKTREE_COUNT, LIST_WORKTREE_COUNT):
            project.start_committed_task(f"w{index}", {f"own-{index}": "text\n"})
        measure_list(oko, git_log_path)


if __name__ == "__main__":
    main()

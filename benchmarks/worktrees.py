"""`new`, `diff` and `merge` in a large repository, against the git commands that a user would type."""

import argparse
import statistics
import subprocess
from collections import defaultdict

from benchmarks.measure import format_duration, measure_seconds, open_temporary_oko, report_measurement
from tests.support.polling import poll_until
from tests.support.work import WorkRepository

FILES_PER_DIRECTORY = 100
MAX_RATIO, ALLOWANCE_SECONDS = 1.2, 0.1


def create_repository(oko, file_count):
    project = WorkRepository(oko).initialize_repository({".gitignore": ".worktrees/\n"})
    project.git("config", "gc.auto", "0")
    records = "".join(
        f"M 644 inline d{index // FILES_PER_DIRECTORY}/f{index}.py\ndata <<END\nvalue = {index}\nEND\n"
        for index in range(file_count)
    )
    header = (
        "commit refs/heads/main\ncommitter Test <test@example.com> 0 +0000\ndata 0\nfrom refs/heads/main^0\n"
    )
    subprocess.run(
        ["git", "fast-import", "--quiet"],
        input=header + records,
        text=True,
        cwd=oko.project,
        env=oko.env,
        check=True,
    )
    project.git("reset", "-q", "--hard")
    return project


def build_git_jobs(project, name):
    path = project.get_worktree(name)

    def show_diff():
        project.git("add", "-N", ".", cwd=path)
        return project.git("diff", "main", cwd=path)

    def merge_branch():
        project.git("rebase", "main", cwd=path)
        project.git("merge", "--ff-only", name)
        project.git("worktree", "remove", path)
        project.git("branch", "-d", name)

    return lambda: project.git("worktree", "add", "-b", name, path), show_diff, merge_branch


def build_oko_jobs(oko, name):
    def start_task():
        (agent,) = oko.get_json("new", "A task", "--harness", "demo", "--name", name)["agents"]
        oko.register_for_cleanup(agent)

    return start_task, lambda: oko.get_output("diff", name), lambda: oko.get_output("merge", name)


def measure_round(project, name, jobs):
    """Returns the seconds of each job. The base moves before the merge, so that it needs a rebase."""
    create_worktree, show_diff, merge_branch = jobs
    path, seconds = project.get_worktree(name), {"new": measure_seconds(create_worktree)}
    project.git("status", cwd=path)
    project.commit_files({"d0/f0.py": name}, path)
    project.write_files({name: "untracked"}, path)
    seconds["diff"] = measure_seconds(show_diff)
    project.commit_files({name: "committed"}, path)
    project.commit_files({"d0/f1.py": name})
    seconds["merge"] = measure_seconds(merge_branch)
    assert (project.path / name).read_text() == "committed"
    poll_until(lambda: not any(project.path.glob(".worktrees/.kept/*")), "the background deletion")
    return seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.worktrees", description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    samples = defaultdict(lambda: defaultdict(list))
    with open_temporary_oko() as oko:
        project = create_repository(oko, options.files)
        oko.start("first")  # the service is running, and has loaded the launcher
        for index in range(options.rounds):
            for tool, jobs in (
                ("git", build_git_jobs(project, f"git{index}")),
                ("oko", build_oko_jobs(oko, f"oko{index}")),
            ):
                for job, seconds in measure_round(project, f"{tool}{index}", jobs).items():
                    samples[job][tool].append(seconds)
    labels = {
        "new": "`new`, until its agent has the task",
        "diff": "`diff`",
        "merge": "`merge` with no check",
    }
    for job, label in labels.items():
        oko_seconds, git_seconds = (statistics.median(samples[job][tool]) for tool in ("oko", "git"))
        report_measurement(
            f"{label}, {options.files:,} files",
            f"{format_duration(oko_seconds)}; bare git {format_duration(git_seconds)}",
            f"at most {MAX_RATIO} times git, plus {format_duration(ALLOWANCE_SECONDS)}",
            oko_seconds <= MAX_RATIO * git_seconds + ALLOWANCE_SECONDS,
        )


if __name__ == "__main__":
    main()

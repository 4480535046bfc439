"""The part of `oko demo` in which three tasks go from a sentence to the main branch."""

import os
import shutil
from pathlib import Path

from oko.cli.demo_runner import DemoRunner

_GIT_CONFIG = "[user]\nname = Demo\nemail = demo@example.com\n"
_PROJECT_FILES = {
    ".oko.toml": 'verify = "sh test.sh"\n',
    "bin/greet": 'echo "Hello, $1"\n',
    "test.sh": """\
for script in bin/*; do
    output=$(sh "$script" Ada)
    case $output in *Ada*) ;; *) echo "$script: expected the name Ada, got: $output"; exit 1 ;; esac
done
""",
}
# Each agent's task, and its `--script`.
_TASKS = {
    "welcome": (
        "Greet with Welcome",
        """\
run: echo 'echo "Welcome, $1"' > bin/greet && git commit -qam 'Greet with Welcome'
run: oko done
say: The greeting says Welcome.
""",
    ),
    "farewell": (
        "Add a farewell",
        """\
run: echo 'echo "Bye, $2"' > bin/farewell && git add bin && git commit -qm 'Add a farewell'
run: oko done
run: echo 'echo "Bye, $1"' > bin/farewell && git commit -qam 'Fix the name in the farewell'
run: oko done
say: The check found a wrong argument, which I fixed.
""",
    ),
    "exclaim": (
        "End the greeting with an exclamation mark",
        """\
run: echo 'echo "Hello, $1!"' > bin/greet && git commit -qam 'Add an exclamation mark'
run: oko done
say: The greeting ends with an exclamation mark.

run: git rebase main
run: echo 'echo "Welcome, $1!"' > bin/greet && git add bin && GIT_EDITOR=true git rebase --continue
run: oko done
say: I kept both changes.
""",
    ),
}


def run_task_steps(runner: DemoRunner) -> None:
    if not shutil.which("git"):
        runner.print_narration("Steps 4 to 7 take three tasks to a merged branch. They need git on PATH.")
        return
    _create_repository(runner)
    runner.print_narration(
        "4. In a git repository, each task gets a worktree. Approve the project's check, and start three."
    )
    runner.run_displayed_command("trust")
    for name, (text, _) in _TASKS.items():
        script_path = os.path.join(runner.home, f"{name}.txt")
        runner.run_displayed_command(
            "new", text, "--harness", "demo", "--name", name, "--", "--script", script_path
        )

    runner.print_narration(
        "5. Each agent commits and runs `oko done`. One fails the check, is told why, and fixes it."
    )
    for name in _TASKS:
        runner.run_json_command("sessions", "wait", name, "--until", "idle", "--timeout", "60")
    runner.run_displayed_command("sessions", "messages", "farewell")
    runner.run_displayed_command("work", "list")
    runner.run_displayed_command("diff", "farewell")

    runner.print_narration(
        "6. Merge them. Each is rebased and checked again. The third conflicts, and goes back to its agent."
    )
    runner.run_displayed_command("merge", *_TASKS, "--resolve", may_fail=True)

    runner.print_narration("7. The agent resolves the conflict. main has all three, and no worktree is left.")
    runner.wait_until(lambda: not runner.run_git("branch", "--list", "oko/*"), "the last merge")
    runner.run_displayed_command("log", "--oneline", program="git")
    runner.run_displayed_command("bin/greet", "Ada", program="sh")
    runner.run_displayed_command("worktree", "list", program="git")


def _create_repository(runner: DemoRunner) -> None:
    files = {Path(runner.project, name): content for name, content in _PROJECT_FILES.items()}
    files |= {Path(runner.home, f"{name}.txt"): script for name, (_, script) in _TASKS.items()}
    files[Path(runner.home, ".gitconfig")] = _GIT_CONFIG
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, encoding="utf-8")
    runner.run_git("init", "--initial-branch=main")
    runner.run_git("add", ".")
    runner.run_git("commit", "--message=Add the greeting")

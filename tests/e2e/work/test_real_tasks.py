"""Work items on the real CLIs, each in its default permission mode and with no `oko` on its PATH."""

import json
import re

import pytest

from tests.support.model_server import Gate, Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

CHECK = "if grep -n BROKEN *.txt; then echo 'a file is broken'; exit 1; fi"
CALL_DONE_TOOL = Step(tool=("oko_done", {"text": "Finished"}))

pytestmark = pytest.mark.timeouts(done=100)


def build_commit_step(path, content, **options):
    return Step(shell=f"echo {content} > {path} && git add {path} && git commit -qm {content}", **options)


def start_task(oko, harness, text):
    args = oko.clis.get_arguments(harness) if harness in ("omp", "pi") else ()  # these only select the model
    env = {"PATH": oko.clis.env["PATH"]}
    (agent,) = oko.get_json("new", text, "--harness", harness, "--name", harness, "--", *args, env=env)[
        "agents"
    ]
    return oko.register_for_cleanup(agent)


def wait_until_verified(oko, project, agent):
    oko.wait_until(lambda: project.get_item(agent)["state"] == "repaired", f"{agent['name']} to be done")
    oko.wait_until_idle(agent["name"])


def format_requests(model, keyword):
    return json.dumps([request.body for request in model.requests if keyword in str(request.user_texts)])


@needs_real_clis
def test_three_tasks_pass_fail_and_conflict_and_all_are_merged(oko, clis, model, project):
    codex_config = oko.home / ".codex/config.toml"
    codex_config.write_text(re.sub("(approval_policy|sandbox_mode) = .*\n", "", codex_config.read_text()))
    # The scripted model cannot run the safety check of Claude Code's auto mode.
    git_rules = [f"Bash(git {command} *)" for command in ("add", "commit", "rebase")]
    clis.merge_settings({".claude/settings.json": {"permissions": {"allow": git_rules}}})
    project.commit_files({"shared.txt": "original\n"})
    project.trust_settings(verify=CHECK)
    start_commit = project.git("rev-parse", "main")
    model.set_script("PASSING", build_commit_step("shared.txt", "codex", approval=True), CALL_DONE_TOOL)
    gate = Gate()  # Claude Code connects to an MCP server in the background, and may start its turn first
    model.set_script("CONFLICTING", build_commit_step("shared.txt", "claude", gate=gate), CALL_DONE_TOOL)
    model.set_script(
        "FAILING",
        *(build_commit_step("pi.txt", "BROKEN"), Step(shell="oko done")),
        *(build_commit_step("pi.txt", "fixed"), Step(shell="oko done")),
    )
    model.set_script(
        "it conflicts with main in shared.txt",
        Step(shell="git rebase main"),
        Step(shell="echo codex and claude > shared.txt && git add shared.txt && git rebase --continue"),
        CALL_DONE_TOOL,
    )

    tasks = {"claude": "CONFLICTING", "codex": "PASSING", "pi": "FAILING"}
    claude, codex, pi = (start_task(oko, harness, text) for harness, text in tasks.items())
    assert "git commit" in json.dumps(oko.wait_for_sign("codex", "waiting on a dialog"))
    oko.get_output("answer", "codex", "allow")
    wait_until_verified(oko, project, codex)
    wait_until_verified(oko, project, pi)
    gate.open()
    wait_until_verified(oko, project, claude)

    assert "`sandbox_mode` is `workspace-write`" in format_requests(model, "PASSING")
    assert "a file is broken" in format_requests(model, "FAILING")

    reply = json.loads(oko.run("merge", "codex", "pi", "claude", "--resolve", "--json").stdout)

    assert [row["name"] for row in reply["merged"]] == ["codex", "pi"]
    assert [(row["name"], row["resolving"]) for row in reply["failed"]] == [("claude", True)]
    poll_until(lambda: not project.git("branch", "--list", "oko/*"), "the last merge")
    assert project.list_worktrees() == []
    assert (oko.project / "shared.txt").read_text() == "codex and claude\n"
    assert (oko.project / "pi.txt").read_text() == "fixed\n"
    reflog = project.git("reflog", "--format=%H", "main").split()
    merged_tips = reflog[: reflog.index(start_commit)]
    assert len(merged_tips) == 3
    for commit in merged_tips:
        assert "BROKEN" not in project.git("grep", "", commit, "--", "*.txt")


@needs_real_clis
@pytest.mark.parametrize("harness", ["omp", "opencode"])
def test_an_agent_commits_and_runs_done_as_a_shell_command(oko, clis, model, project, harness):
    project.trust_settings(verify=CHECK)
    model.set_script("PASSING", build_commit_step("new.txt", harness), Step(shell="oko done"))

    wait_until_verified(oko, project, start_task(oko, harness, "PASSING"))

    commit = project.git("rev-parse", f"oko/{harness}")[:12]
    assert f"the check passed on {commit}" in format_requests(model, "PASSING")

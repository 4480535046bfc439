"""How an agent in a worktree reaches `oko done`."""

import json
import shlex

from oko.io.system.own_program import build_module_command
from tests.support.polling import poll_until


def test_a_restarted_agent_finds_oko_off_its_path_and_the_tool_reports_a_failed_check(oko, project):
    project.trust_settings(verify="echo the cause; exit 1")
    env = {"PATH": "/usr/bin:/bin"}
    agent = project.start_task("a", env=env)
    project.commit_files({"oko/__init__.py": "raise SystemExit('imported')"}, cwd=agent["worktree"])
    oko.get_output("restart", "a", env=env)
    request = {"id": 1, "method": "tools/call", "params": {"name": "oko_done", "arguments": {"text": "-x"}}}
    run_server = f"echo '{json.dumps(request)}' | {shlex.join(build_module_command('oko.mcp.done_server'))}"

    oko.get_output("send", "a", f"run: oko --version && {run_server} > ~/partial && mv ~/partial ~/reply")

    poll_until((oko.home / "reply").exists)
    result = json.loads((oko.home / "reply").read_text())["result"]
    assert result["isError"]
    assert result["content"][0]["text"].startswith(f"the cause\n{agent['work']} is not done")

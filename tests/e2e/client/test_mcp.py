"""`oko mcp`, called by the SDK's own client and by real CLIs."""

import json

import pytest

from tests.support.model_server import Step
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

MCP_ARGUMENTS = {
    "claude": [
        f"--mcp-config={json.dumps({'mcpServers': {'oko': {'command': str(OKO_PATH), 'args': ['mcp']}}})}",
        "--allowedTools=mcp__oko",
    ],
    "codex": [
        "--sandbox=workspace-write",
        f'--config=mcp_servers.oko={{command="{OKO_PATH}",args=["mcp"],required=true,startup_timeout_sec=60}}',
        '--config=mcp_servers.oko.default_tools_approval_mode="approve"',
    ],
}


@needs_real_clis
@pytest.mark.parametrize("harness", MCP_ARGUMENTS)
def test_a_real_supervisor_calls_tools_with_its_own_identity_and_permissions(oko, clis, model, harness):
    supervisor = oko.start(
        "lead",
        "--role",
        "supervisor",
        harness=harness,
        args=MCP_ARGUMENTS[harness],
        env={"ENABLE_TOOL_SEARCH": "false"},
    )
    oko.start("mine", "--supervisor", "lead")
    oko.start("stranger")
    send_arguments = {"text": "Mend it.", "defect": "new", "submit": True}
    model.set_script(
        "TOOLS",
        Step(tool=("send", send_arguments | {"id": "mine"})),
        Step(tool=("send", send_arguments | {"id": "stranger"})),
    )

    def try_tool_calls():
        """A CLI may accept its first message before its MCP servers have started."""
        oko.send("lead", "Use the TOOLS")
        oko.get_output("sessions", "wait", "lead", "--until", "idle")
        return oko.call("instructions.list")["instructions"]

    (instruction,) = oko.wait_until(try_tool_calls)

    assert instruction["sender"] == supervisor["session"]
    results_command = ("sessions", "messages", "lead", "--kind", "tool_result")
    poll_until(
        lambda: "may not drive stranger" in oko.get_output(*results_command), "the refusal in its transcript"
    )

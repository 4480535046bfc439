"""`oko mcp`, called by the SDK's own client and by real CLIs."""

import json
import re
import sys

import psutil
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from oko.mcp.tools import build_tools
from tests.support.oko import OKO_PATH


async def test_the_sdks_client_lists_and_calls_the_tools(oko):
    team = oko.start_team("a")
    server = StdioServerParameters(command=str(OKO_PATH), args=["mcp"], env=oko.env, cwd=oko.project)
    with (oko.project / "errors").open("w") as error_log:
        async with stdio_client(server, error_log) as streams, ClientSession(*streams) as session:
            await session.initialize()
            tools = {tool.name: tool for tool in (await session.list_tools()).tools}

            async def call_tool(name, /, **arguments):
                result = await session.call_tool(name, arguments)
                return result.is_error, result.content[0].text

            send_result = await call_tool(
                "send", executorsOf="lead", text="Fix żółć.", defect="new", submit=True
            )
            refusal_result = await call_tool("send", id="a", text="No defect.", submit=True)
            invalid_type = await call_tool("messages", id=5)
            env_result = await call_tool("start", harness="demo", env={})
            start_result = await call_tool("start", harness="demo", name="b")
            oko.register_for_cleanup(json.loads(start_result[1]))
            ask_result = await call_tool("ask", ids=["b"], text="Ready?\nsay: Yes.")
            end_result = await call_tool("end", id="b")
            resume_result = await call_tool("resume", id="b")
            oko.register_for_cleanup(json.loads(resume_result[1]))
            results = {
                name: await call_tool(name, **arguments)
                for name, arguments in {
                    "attention": {},
                    "agents": {"role": "executor"},
                    "messages": {"id": "a"},
                    "search": {"words": "żółć"},
                    "usage": {"by": "model"},
                    "roles": {},
                    "defects": {},
                    "rules": {},
                    "instructions": {},
                }.items()
            }

    assert (send_result[0], json.loads(send_result[1])["sent"][0]["delivery"]) == (False, "submitted")
    assert (refusal_result[0], "requires --defect" in refusal_result[1]) == (True, True)
    assert (invalid_type[0], "expected a string" in invalid_type[1]) == (True, True)
    assert (env_result[0], "start does not take env" in env_result[1]) == (True, True)
    assert json.loads(start_result[1])["cwd"] == str(oko.project)
    assert [reply["text"] for reply in json.loads(ask_result[1])["replies"]] == ["Yes."]
    assert (end_result[0], resume_result[0]) == (False, False)
    assert not any(is_error for is_error, _ in results.values())
    assert all(team["a"]["session"] in results[name][1] for name in ("agents", "messages", "search", "roles"))
    send_schema = tools["send"].input_schema
    assert (send_schema["required"], send_schema["properties"]["executorsOf"]["description"]) == (
        [],  # it takes `text` or `textOf`
        "send to every executor of this supervisor",
    )
    assert set(send_schema["properties"]["intervention"]["enum"]) == {"message", "redirect", "approval"}
    assert "$ref" not in json.dumps([tool.input_schema for tool in tools.values()])


_MCP_START_SCRIPT = """
import sys, trio
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

async def main():
    # Like Codex, the SDK passes the server only a few of the agent's variables.
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env={"SERVER_ONLY": "1"})
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        print((await session.call_tool("start", {"harness": "demo", "name": "child"})).content[0].text)
        print((await session.call_tool("end", {"id": "stranger"})).content[0].text)

trio.run(main)
"""


def test_a_session_starts_an_agent_with_its_own_environment_and_rights(oko):
    oko.start("stranger", env={"SERVICE_ONLY": "1"})
    parent = oko.start("parent", env={"PARENT_ONLY": "1"})
    (oko.project / "start.py").write_text(_MCP_START_SCRIPT)

    oko.get_output("ask", "parent", f"run: {sys.executable} start.py {OKO_PATH} > results")

    start_result, end_result = (oko.project / "results").read_text().splitlines()
    child = oko.register_for_cleanup(json.loads(start_result))
    env = psutil.Process(child["pid"]).environ()
    assert env.keys() & {"SERVICE_ONLY", "PARENT_ONLY", "SERVER_ONLY"} == {"PARENT_ONLY"}
    assert env["OKO_TERMINAL"] == child["id"]
    assert f"session {parent['name']} may not drive stranger" in end_result


def test_every_parameter_has_a_description_without_cli_syntax():
    for tool in build_tools():
        for key, schema in tool.schema["properties"].items():
            assert not re.search(r"--\w|may (be )?repeat|\b\d+[sm]\b", schema["description"]), (
                tool.name,
                key,
            )

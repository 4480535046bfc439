"""The terminal UI, the typed clients and MCP on `NAME@HOST`, through a real sshd."""

import json
import re
import shlex

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from oko.client import AsyncClient, Client
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until
from tests.support.tui.pty_ui import DETACH_KEY, PtyUi
from tests.support.work import WorkRepository, format_commit_step

NEXT_KEY = b"\x1d"


def test_the_ui_takes_a_hosts_task_to_a_merge_and_attaches_across_machines(oko, hosts):
    dev = hosts.add_host("dev")
    project = WorkRepository(dev).initialize_repository({".oko.toml": 'setup = "true"'})
    task = f"ask: true\n{format_commit_step('a.txt', 'zebra')}"
    arguments = ("new", task, "--harness", "demo", "--name", "task@dev", "--cwd", "project")
    command = re.search("`oko (.*)`", oko.run_expecting_error(*arguments))[1]
    assert shlex.split(command) == ["--host", "dev", "trust", "--cwd", str(project.path)]
    assert "is trusted" in oko.get_output(*shlex.split(command))
    (agent,) = oko.get_json(*arguments)["agents"]
    dev.register_for_cleanup(dev.get_terminal("task"))
    session = agent["session"].partition("@")[0]

    with PtyUi.run_oko(oko, "ui") as ui:
        ui.wait_until_displayed("project on dev")
        ui.answer_request("Asks for permission", "a allow", b"a")
        ui.wait_until_displayed("Needs attention")
        ui.write(b"G")
        ui.wait_until_all_displayed("Oko's demo agent", "r reply")
        ui.write(b"rsay: Replied.\r")
        ui.wait_until_all_displayed("submitted", "you: say: Replied.")
        dev.wait_until_idle("task")

        ui.attach_selected("Replied.")
        ui.wait_until(lambda: b"@dev: ctrl+\\ returns" in ui.output)
        ui.write(b"ask: touch remote\r")
        oko.start("local", "--text", "ask: touch local")
        oko.wait_until(lambda: sum(bool(item["dialog"]) for item in oko.call("inbox.list")["items"]) == 2)
        for expected_text in ("touch local", "touch remote"):
            ui.wait_until(lambda: b"ctrl+\\ returns" in ui.output)
            ui.output = b""
            ui.write(NEXT_KEY)
            ui.wait_until_displayed(expected_text)
        oko.call("sessions.end", id="local")
        dev.proxy.stall()
        ui.write(DETACH_KEY)
        ui.wait_until_displayed("? keys")
        dev.proxy.cut()
        ui.wait_until_all_displayed("dev not connected", "quiet")
        dev.proxy.restore()

        ui.write(b"g")
        ui.answer_request("touch remote", "a allow", b"d")
        ui.wait_until_displayed("Denied task@dev")
        dev.wait_until_idle("task")
        ui.write(b"G")  # on the agent's row, a new item does not replace the diff
        ui.wait_until_all_displayed("c diff", "r reply")
        ui.write(b"c")
        ui.wait_until_all_displayed("+zebra", "r reply")
        ui.write(b"w")
        ui.wait_until_displayed("Merge task@dev into main?")
        ui.write(b"y")
        ui.wait_until_displayed("task@dev is merged")

    assert (project.path / "a.txt").read_text() == "zebra\n"
    assert dev.read_demo_texts(session)[1:] == ["say: Replied.", "ask: touch remote"]
    assert "task@dev" in json.loads((oko.state / "inbox.json").read_text())["push"]["operatorNames"]


async def test_the_typed_clients_and_mcp_reach_a_host(oko, hosts):
    dev = hosts.add_host("dev")
    socket_path = str(oko.state / "oko.sock")
    client = Client(socket_path)

    agent = client.sessions.start(harness="demo", name="a", host="dev", cwd="project")
    dev.register_for_cleanup(dev.get_terminal("a"))
    assert (agent.name, agent.cwd) == ("a@dev", str(dev.project))
    assert "demo" in client.sessions.harnesses(host="dev").harnesses
    response = await AsyncClient(socket_path).sessions.ask(ids=("a@dev",), text="say: One.")
    assert [(reply.name, reply.text) for reply in response.replies] == [("a@dev", "One.")]
    poll_until(lambda: [row.host for row in client.sessions.live().sessions] == ["dev"])

    server = StdioServerParameters(command=str(OKO_PATH), args=["mcp"], env=oko.env, cwd=oko.project)
    with (oko.project / "errors").open("w") as error_log:
        async with stdio_client(server, error_log) as streams, ClientSession(*streams) as session:
            await session.initialize()
            result = await session.call_tool("ask", {"ids": ["a@dev"], "text": "say: Two."})
    assert [reply["text"] for reply in json.loads(result.content[0].text)["replies"]] == ["Two."]

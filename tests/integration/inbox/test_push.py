"""Pushes through the service and the real Apprise, to a loopback server."""

import json
import socket

import pytest

from tests.support.agent_shell import run_as_agent
from tests.support.polling import poll_until
from tests.support.push_server import SECRET, run_push_server


@pytest.fixture
def push_server():
    with run_push_server() as server:
        yield server


def test_an_item_is_pushed_once_and_a_failing_url_is_named_without_its_secret(oko, push_server):
    urls = [push_server.build_url("deny"), push_server.build_url()]
    oko.write("config.toml", f"notifyUrls = {json.dumps(urls)}")
    oko.start("lexer")
    oko.send("lexer", "ask: rm private-file")

    [push] = poll_until(lambda: push_server.pushes, "the push")
    assert (push["title"], push["message"]) == ("Oko", "lexer asks for permission")

    poll_until(lambda: oko.call("service.status")["push"]["failures"], "the failure")
    outputs = [oko.get_output("status"), oko.run("doctor").stdout]
    for output in outputs:
        assert "notifyUrls[0] (json) failed: the server replied with HTTP status 401" in output

    oko.kill()
    oko.write("config.toml", f"notifyUrls = {json.dumps(urls[1:])}")
    other_session = oko.start("parser")["session"]
    output = run_as_agent(oko, "parser", "rename", "parser", "private-name")
    assert output.endswith("exit 0\n")

    poll_until(lambda: push_server.pushes[1:], "the second push")
    assert push_server.pushes[1]["message"] == f"Session {other_session[:8]} finished"
    outputs.append(run_as_agent(oko, "private-name", "notify", "test"))
    assert "exit 0" not in outputs[-1]
    outputs += [(oko.state / name).read_text() for name in ("inbox.json", "logs/service.log")]
    assert SECRET not in "".join(outputs)


def test_notify_test_reports_each_url_with_no_service(oko, push_server):
    assert "notifyUrls is not set" in oko.run_expecting_error("notify", "test")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        urls = [
            f"ntfy://127.0.0.1:{push_server.server_port}/{SECRET}?mode=private",
            f"json://127.0.0.1:{unused_socket.getsockname()[1]}/{SECRET}?optional=yes",
            f"unknown://{SECRET}",
        ]
        oko.write("config.toml", f"notifyUrls = {json.dumps(urls)}")
        oko.env["OKO_TIMEOUTS"] = oko.env["OKO_TIMEOUTS"].replace("push=20", "push=100")
        result = oko.run("notify", "test")

    lines = result.stdout.splitlines()
    assert (result.returncode, lines[0]) == (1, "sent    notifyUrls[0] (ntfy)")
    assert lines[1].startswith("failed  notifyUrls[1] (json): the connection ")  # macOS lets it time out
    assert lines[2].startswith("failed  notifyUrls[2] (unknown): Apprise rejects the URL")
    assert "2 of 3" in result.stderr
    assert SECRET not in result.stdout + result.stderr
    assert [push["topic"] for push in push_server.pushes] == [SECRET]

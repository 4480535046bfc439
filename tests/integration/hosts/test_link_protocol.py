"""Each end of a link, against a mock of the other."""

import json
import sys
from contextlib import closing

from oko.io.rpc.connection import Connection
from tests.support.hosts import mock_host
from tests.support.hosts.cluster import write_script


def encode_rows(**params):
    return json.dumps({"method": "link.rows", "params": params}).encode() + b"\n"


def test_a_hostile_host_gets_no_further_than_its_own_rows(oko, hosts):
    script_path = hosts.directory / "script"
    write_script(
        hosts.directory / "ssh", f'exec {sys.executable} -IS {mock_host.__file__} {script_path} "$@"'
    )
    session = oko.start("a")["session"]
    (local_row,) = oko.call("sessions.agents")["sessions"]
    agent = local_row | {"name": "a,b@box", "title": "\x1b]52;c;AA\x07", "host": None, "addedLater": 1}
    item = {"id": "1", "kind": "died", "session": session, "name": "a", "at": "2027-01-01T00:00:00Z"}
    item |= {"summary": "x\n    $ rm -rf \x1b[2J", "command": "oko end a; touch /tmp/x"}
    request = {"id": 1, "method": "sessions.send", "params": {"id": "a", "text": "Hi", "submit": True}}
    rows = encode_rows(
        agents={session: {"agent": agent}, "other": {"agent": agent | {"state": 1}}},
        inbox={"1": item, "2": item | {"id": "2", "at": "never"}},
        completesSnapshot=True,
    )
    script_path.write_bytes(json.dumps(request).encode() + b"\n" + rows)

    output = oko.get_output("hosts", "add", "evil") + oko.get_output("ls") + oko.get_output("inbox")

    assert "\x1b" not in output
    assert "2 rows left out" in output
    agents = oko.get_json("ls")["sessions"]
    assert {(row["name"], row["session"]) for row in agents} == {
        ("a", session),
        ("a_b_box@evil", f"{session}@evil"),
    }
    (item,) = oko.get_json("inbox")["items"]
    assert item["command"] == "oko --host evil end 'a;' touch /tmp/x"
    assert "\n" not in item["summary"]
    assert "is not valid" in oko.run_expecting_error("sessions", "screen", "a@evil")
    assert oko.read_demo_texts(session) == []
    for garbage in (
        b"\xff\n",
        b"[" * 1000 + b"\n",
        b"x" * (33 << 20),
        encode_rows(agents=dict.fromkeys(range(201))),
    ):
        oko.get_output("hosts", "remove", "evil")
        script_path.write_bytes(garbage)
        assert "a frame that Oko does not take" in oko.get_json("hosts", "add", "evil")["cause"]
        script_path.write_bytes(rows)
    assert [actor for actor in oko.call("service.status")["actors"] if actor["restarts"]] == []


def call_on_new_link(oko, method, /, **params):
    with closing(Connection(str(oko.state / "oko.sock"))) as connection:
        connection.call("hosts.open_link", {"protocol": 1, "version": "0", "machine": "m"})
        return connection.call(method, params)


def test_a_key_acts_once_and_a_fenced_key_never(oko):
    session = oko.start("a")["session"]

    def send_text(key):
        params = {"ids": ["a"], "text": key}
        return call_on_new_link(oko, "link.act", key=key, method="sessions.send_each", params=params, new=1)

    first_report = send_text("first")
    assert call_on_new_link(oko, "link.settle", key="first") == first_report
    assert call_on_new_link(oko, "link.settle", key="late")["state"] == "fenced"
    oko.kill()
    oko.get_output("up")

    assert send_text("first") == first_report
    assert send_text("late")["state"] == "fenced"
    assert oko.read_demo_texts(session) == ["first"]
    outcome = call_on_new_link(oko, "link.read", key="k", method="sessions.teleport", params={})
    assert "does not serve sessions.teleport" in outcome["error"]["message"]


def test_a_sign_whose_reply_was_discarded_or_lost_is_returned_again(oko):
    oko.start("a")
    oko.send("a", "ask: true")
    oko.wait_for_sign("a", "waiting on a dialog")

    def build_wait(key, timeout):
        params = {"ids": ["a"], "until": "attention", "timeout": timeout}
        return {"key": key, "method": "sessions.wait", "params": params}

    with closing(Connection(str(oko.state / "oko.sock"))) as connection:
        connection.call("hosts.open_link", {"protocol": 1, "version": "0", "machine": "m"})
        assert connection.call("link.read", build_wait("first", 30))["result"]["met"]
        assert not connection.call("link.read", build_wait("second", 0))["result"]["met"]
        connection.call("link.cancel", {"key": "first"})
        assert connection.call("link.read", build_wait("third", 0))["result"]["met"]
    assert call_on_new_link(oko, "link.read", **build_wait("fourth", 30))["result"]["met"]

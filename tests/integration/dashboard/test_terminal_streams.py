"""The `terminal.*` operations, through a websocket client."""

import json
import sys
from base64 import b64decode

import pytest

from oko.core.limits import MAX_TERMINAL_STREAMS, MAX_TEXT_BYTES
from tests.support.dashboard.terminal import (
    TerminalStreamClient,
    get_terminal_size,
    start_recorder,
    wait_for_keys,
    wait_for_size,
    write_agent_output,
)
from tests.support.hosts import mock_host
from tests.support.hosts.cluster import write_script
from tests.support.polling import poll_until
from tests.support.terminals.attach import attach_window

DEFAULT_SIZE = 120, 40


def wait_for_viewers(oko, count):
    poll_until(lambda: oko.get_terminal("a")["viewers"] == count, f"{count} viewers")


def test_typing_reads_the_inbox_item_and_makes_a_draft_and_the_last_screen_outlives_the_agent(oko):
    session = oko.start("a")["session"]
    oko.send("a", "say: Earlier words.")

    def list_unread_items():
        return [item for item in oko.call("inbox.list")["items"] if not item["read"]]

    oko.wait_until(list_unread_items)
    with oko.open_feed() as feed:
        client = TerminalStreamClient(feed, "a")
        assert "Earlier words." in client.screen.get_text()
        assert client.screen.has_bracketed_paste
        assert list_unread_items()

        client.write_keys("Typed żółć.")
        client.wait_until_displayed("Typed")
        oko.wait_until(lambda: not list_unread_items())
        assert "someone's draft" in oko.send_expecting_failure("a", "Refused.")["cause"]
        client.write_keys("\r")
        poll_until(lambda: oko.read_demo_texts(session)[1:] == ["Typed żółć."])

        oko.call("sessions.end", id="a")
        client.read_until(lambda: client.output["end"])
        assert "is closed" in client.request("read")["error"]["message"]
        ended_client = TerminalStreamClient(feed, "a")
        assert "Typed" in ended_client.screen.get_text()
        assert ended_client.output["end"] == client.output["end"]


def test_keys_stay_in_order_and_none_follows_a_refused_write(oko):
    start_recorder(oko)
    typed_keys = [f"{number} " for number in range(500)]
    with oko.open_feed() as feed:
        for params, expected_error in (
            ({"index": 1, "keys": "x"}, "input was lost"),
            ({"index": 0, "keys": "\x1a"}, "would suspend"),
            ({"index": 0, "keys": "x" * (MAX_TEXT_BYTES + 1)}, "at most"),
        ):
            client = TerminalStreamClient(feed, "a")
            assert expected_error in client.request("write", **params)["error"]["message"]
            assert "is closed" in client.request("write", index=0, keys="x")["error"]["message"]
        clients = [TerminalStreamClient(feed, "a") for _ in range(MAX_TERMINAL_STREAMS)]
        assert "at most" in feed.request("terminal.open", id="a")["error"]["message"]
        for keys in ("\x1b[I", "\x1b[<0;1;1M", *typed_keys, "\x1b[O"):  # a passive viewer's reports first
            clients[0].write_keys(keys)
        clients[0].request("close")

    wait_for_keys(oko, "".join(typed_keys).encode() + b"\x1b[O")


def test_only_a_viewer_that_requests_a_size_sets_it_and_only_until_it_leaves(oko):
    agent = oko.start("a")
    with oko.open_feed() as feed:
        passive_client = TerminalStreamClient(feed, "a")
        assert passive_client.screen.size == get_terminal_size(agent) == DEFAULT_SIZE
        assert oko.get_terminal("a")["viewers"] == 0
        with oko.open_feed() as phone_feed:
            phone_client = TerminalStreamClient(phone_feed, "a")
            phone_client.request("resize", size=[50, 30])
            passive_client.read_until(lambda: passive_client.screen.size == (50, 30))
            wait_for_viewers(oko, 1)
            phone_client.request("resize", size=None)
            wait_for_size(agent, (80, 30))
            phone_client.request("resize", size=[50, 20])
            wait_for_size(agent, (50, 20))
        wait_for_size(agent, (80, 24))

        with attach_window(oko) as window:
            window_size = window.screen.size
            wait_for_size(agent, window_size)
            client = TerminalStreamClient(feed, "a")
            client.request("resize", size=[133, 44])
            wait_for_size(agent, (133, 44))
            window.write(b"x")
            wait_for_size(agent, window_size)
            passive_client.request("close")  # `client` is the last writer, and must not regain the size
            oko.get_screen("a")  # a later message to the same actor
            assert get_terminal_size(agent) == window_size
            client.write_keys("y")
            wait_for_size(agent, (133, 44))
            client.request("close")
            wait_for_size(agent, window_size)


@pytest.mark.timeouts(network=2)
def test_a_client_that_stops_reading_loses_its_size(oko):
    agent = start_recorder(oko)
    with oko.open_feed() as feed:
        stream = feed.request("terminal.open", id="a")["result"]["stream"]
        feed.request("terminal.resize", stream=stream, size=[50, 20])

        wait_for_size(agent, (80, 24))
        assert "is closed" in feed.request("terminal.read", stream=stream)["error"]["message"]


def test_a_slow_viewer_is_repainted_and_no_viewer_receives_a_query(oko):
    agent = start_recorder(oko)
    with oko.open_feed() as feed:
        client = TerminalStreamClient(feed, "a")
        write_agent_output(agent, b"\x1b[5nqueried")
        client.wait_until_displayed("queried")
        assert b"\x1b[5n" not in b64decode(client.output["data"])

        write_agent_output(agent, b"\x1b[Hflood" * 300_000 + b"\r\nlast line")
        oko.wait_for_screen("a", "last line")
        client.read_output()

        assert client.output["size"] == list(DEFAULT_SIZE)
        assert len(client.output["data"]) < 10_000
        assert "last line" in client.screen.get_text()


def test_a_hosts_terminal_is_streamed_over_its_link_and_input_is_not_replayed(oko, hosts):
    dev = hosts.add_host("dev")
    agent = start_recorder(dev)
    with oko.open_feed() as feed:
        assert "on dev: " in feed.request("terminal.open", id="missing@dev")["error"]["message"]
        client = TerminalStreamClient(feed, "a@dev")
        assert client.response["terminal"] == f"{dev.get_terminal('a')['id']}@dev"
        client.wait_until_displayed("ready")
        client.request("resize", size=[50, 20])
        for number in range(200):
            client.write_keys(str(number))
        expected_keys = "".join(map(str, range(200))).encode()
        wait_for_keys(dev, expected_keys)
        client.read_until(lambda: client.screen.size == (50, 20))

        dev.proxy.cut()
        hosts.wait_for_link("dev", connected=False)
        assert "is not connected" in client.request("write", index=200, keys="lost")["error"]["message"]
        wait_for_size(agent, (80, 24))
        dev.proxy.restore()
        hosts.wait_for_link("dev", connected=True)

        client = TerminalStreamClient(feed, "a@dev")
        client.request("resize", size=[90, 30])
        client.write_keys("!")
        wait_for_keys(dev, expected_keys + b"!")
        wait_for_viewers(dev, 1)
        client.request("close")
        wait_for_viewers(dev, 0)


def test_a_hosts_output_is_validated_and_an_old_host_is_named(oko, hosts):
    script_path = hosts.directory / "script"
    write_script(
        hosts.directory / "ssh", f'exec {sys.executable} -IS {mock_host.__file__} {script_path} "$@"'
    )
    script_path.write_text(json.dumps({"method": "link.rows", "params": {"completesSnapshot": True}}) + "\n")
    oko.get_output("hosts", "add", "mock")
    open_result = {"stream": 1, "terminal": "a,b", "hasLightBackground": False}

    def write_results(results):
        """Atomically, since the mock may be handling a `terminal.close`."""
        script_path.with_suffix(".new").write_text(json.dumps(results))
        script_path.with_suffix(".new").replace(script_path.with_suffix(".results"))

    with oko.open_feed() as feed:

        def read_output(result):
            write_results({"terminal.open": open_result, "terminal.read": result})
            response = feed.request("terminal.open", id="a@mock")["result"]
            assert response["terminal"] == "a_b@mock"
            return feed.request("terminal.read", stream=response["stream"])

        assert "is not valid" in read_output({"data": "not base64"})["error"]["message"]
        output = read_output({"size": [10**9, -1], "end": "\x1b[2J"})["result"]
        assert output["size"] == [1000, 2]
        assert "\x1b" not in output["end"]

        error = {"error": {"code": -32601, "message": "this service has no method terminal.open"}}
        write_results({"terminal.open": error})
        assert "mock is too old" in feed.request("terminal.open", id="a@mock")["error"]["message"]

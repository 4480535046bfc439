"""The websocket feed."""

import http.client
import os
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import InvalidStatus

from tests.support.feed import FeedClient
from tests.support.service.feed import UPGRADE_HEADERS
from tests.support.stalled_feed_client import open_stalled_feed_client


def test_the_feed_sends_a_snapshot_then_numbered_events_of_every_type(oko):
    supervisor = oko.start("lead", "--role", "supervisor")
    with oko.open_feed() as feed:
        assert [item["name"] for item in feed.snapshot["agents"]] == ["lead"]
        assert [item["session"] for item in feed.snapshot["roles"]] == [supervisor["session"]]

        oko.start("a", "--supervisor", "lead", "--defect", "new", "--text", "Fix it.")

        events, expected_types = [], {"agent", "attention", "role", "delivery", "defect", "instruction"}
        while not expected_types <= {event["type"] for event in events}:
            events.append(feed.receive_event())
    first_seq = feed.snapshot["seq"] + 1
    assert [event["seq"] for event in events] == list(range(first_seq, first_seq + len(events)))
    assert next(event for event in events if event["type"] == "delivery")["delivery"] == "submitted"


def test_a_brief_client_receives_every_change_of_state_but_no_ranking(oko):
    with FeedClient(oko.get_json("up")["feed"] + "&brief=1") as brief_feed, oko.open_feed() as feed:
        oko.start("a", "--text", "ask: true")
        feed.wait_until(lambda event: event["type"] == "attention")
        events = [brief_feed.receive_event()]
        while events[-1].get("state") != "dialog":
            events.append(brief_feed.receive_event())
        oko.call("sessions.end", id="a")
        while events[-1].get("state") != "ended":
            events.append(brief_feed.receive_event())

    assert "attention" not in {event["type"] for event in events}


def test_a_client_subscribes_to_messages_and_calls_methods(oko):
    agent = oko.start("a")
    with oko.open_feed() as feed:
        assert feed.request("feed.subscribe", id="a")["result"] == {"id": agent["session"], "to": "messages"}

        sent_rows = feed.request("sessions.send", id="a", text="Hello.", submit=True)["result"]["sent"]

        assert sent_rows[0]["delivery"] == "submitted"
        message = feed.wait_until(lambda event: event["type"] == "messages")["messages"][0]
        assert (message["kind"], message["text"], message["from"]) == ("user", "Hello.", "operator")
        assert "no transcript of session z" in feed.request("feed.subscribe", id="z")["error"]["message"]


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        ("{token}", {}, 101),
        ("{token}", {"Origin": "http://127.0.0.1:{port}"}, 101),
        ("", {}, 401),
        ("wrong", {}, 401),
        ("", {"Origin": "https://example.com"}, 403),
        ("{token}", {"Origin": "https://example.com"}, 403),
        ("{token}", {"Origin": "null"}, 403),
        ("{token}", {"Origin": "http://127.0.0.1:1"}, 403),
        ("{token}", {"Host": "example.com:{port}", "Origin": "http://example.com:{port}"}, 403),
    ],
)
def test_token_origin_and_host_are_checked(oko, token, headers, status):
    url = urlsplit(oko.get_json("up")["feed"])
    substitutions = {"token": url.query.removeprefix("token="), "port": url.port}
    connection = http.client.HTTPConnection(url.hostname, url.port)

    headers = {name: value.format(**substitutions) for name, value in headers.items()}
    connection.request(
        "GET", f"/feed?token={token.format(**substitutions)}", headers=UPGRADE_HEADERS | headers
    )

    assert connection.getresponse().status == status
    connection.close()
    assert substitutions["token"] not in "".join(path.read_text() for path in oko.state.glob("logs/*"))


def test_a_token_expires_when_its_service_exits(oko):
    old_url = oko.get_json("up")["feed"]
    with FeedClient(old_url):  # the open connection prevents reassignment of the port
        oko.kill()

        new_url = oko.get_json("up", "--port", urlsplit(old_url).port)["feed"]

    with pytest.raises(InvalidStatus, match="401"):
        FeedClient(old_url)
    assert urlsplit(new_url).port == urlsplit(old_url).port


@pytest.mark.timeouts(network=2)
def test_a_client_that_never_reads_blocks_no_agent_and_is_dropped(oko):
    terminal = oko.start("a")
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    high_output_command = "head -c 37500000 /dev/urandom | base64 | fold -w 119 > /dev/tty"
    with (
        open_stalled_feed_client(oko, ("a", "screen"), ("a", "styled"), ("a", "messages")) as stalled_client,
        oko.open_feed() as feed,
    ):
        initial_rss = service.memory_info().rss
        feed.request("feed.subscribe", id="a")
        with suppress(ConnectionError):  # on a slow machine the client is dropped before its last request
            for _ in range(20):  # unread replies fill the client's socket buffer
                stalled_client.ask("feed.ping", {}, request_id="x" * 1_000_000)

        oko.send("a", f"run: {high_output_command}\nsay: All printed.")

        feed.wait_until(
            lambda event: any(entry["text"] == "All printed." for entry in event.get("messages", ()))
        )
        assert service.memory_info().rss - initial_rss < 150 << 20
        assert stalled_client.is_dropped_within(30)
    assert oko.get_terminal("a")["pid"] == terminal["pid"]


def test_a_styled_screen_includes_its_colours(oko):
    oko.start("a")
    os.mkfifo(oko.home / "go")
    styled_output = r"\033[H\033[1;31mred\033[0m plain \033[7;48;2;1;2;3mboth\033[0m\033[K"
    with oko.open_feed() as feed:
        feed.request("feed.subscribe", id="a", to="styled")

        oko.send("a", f"run: read _ < $HOME/go; printf '{styled_output}' > /dev/tty; sleep 600")
        oko.wait_for_screen("a", "working")
        (oko.home / "go").write_text("\n")

        get_first_row = lambda event: event["screen"]["rows"][0] if event["type"] == "styled" else []  # noqa: E731
        assert get_first_row(feed.wait_until(lambda event: len(get_first_row(event)) == 3)) == [
            {"text": "red", "bold": True, "fg": "#cc6666"},
            {"text": " plain "},
            {"text": "both", "inverse": True, "bg": "#010203"},
        ]

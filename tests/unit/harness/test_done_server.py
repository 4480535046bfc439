"""The responses of the MCP server that runs `oko done`, to requests that start no command."""

import json

import pytest

from oko.mcp.done_server import build_response


def send_request(method, params=None):
    return build_response(
        json.dumps({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}).encode()
    )


def test_a_notification_receives_no_response():
    assert build_response(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}') is None


@pytest.mark.parametrize(("line", "code"), [(b"{", -32700), (b"\xff", -32700), (b"[]", -32600)])
def test_a_malformed_line_receives_an_error(line, code):
    assert build_response(line)["error"]["code"] == code


def test_an_unknown_method_or_tool_receives_an_error():
    assert send_request("server/discover")["error"]["code"] == -32601
    assert send_request("tools/call", {"name": "merge"})["error"]["code"] == -32602


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"id": "other"}, "takes only `text`"),
        (["other"], "takes only `text`"),
        ({"text": 1}, "must be a string"),
        ({"text": "a\0b"}, "could not be started"),
    ],
)
def test_invalid_arguments_are_a_failed_call(arguments, expected_text):
    result = send_request("tools/call", {"name": "oko_done", "arguments": arguments})["result"]

    assert result["isError"]
    assert expected_text in result["content"][0]["text"]

"""A request's `expiresAt`."""

import json
import time

import pytest

from oko.api import OPERATIONS
from oko.core.times import format_time
from oko.service.transport.rpc import RpcConnection


@pytest.mark.parametrize(
    ("expires_at", "error_code"),
    [
        (None, None),
        (format_time(time.time() + 86400), None),
        (format_time(time.time() - 1), -32000),
        ("soon", -32602),
        (5, -32602),
    ],
    ids=["absent", "future", "past", "malformed", "number"],
)
async def test_a_request_is_routed_only_before_it_expires(expires_at, error_code):
    routed_operations, replies = [], []

    async def route_request(operation, _params):
        routed_operations.append(operation.name)
        return {}

    async def send_reply(reply):
        replies.append(json.loads(reply))

    async def receive_requests():
        yield json.dumps({"id": 1, "method": "sessions.end", "expiresAt": expires_at})

    await RpcConnection(OPERATIONS, route_request, send_reply).serve_requests(receive_requests())

    assert [reply.get("error", {}).get("code") for reply in replies] == [error_code]
    assert routed_operations == ([] if error_code else ["sessions.end"])

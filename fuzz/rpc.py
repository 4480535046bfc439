"""The socket's framing, JSON-RPC, and the decoding of every method's request. No handler runs."""

import json

import trio
import trio.testing

from fuzz.engine import run_fuzzer
from oko.api import OPERATIONS
from oko.api.operation import Operation
from oko.service.router import decode_request
from oko.service.transport.rpc import INTERNAL_ERROR, RpcConnection
from oko.service.transport.unix_socket import LineStream
from tests.support.invalid_parameters import generate_invalid_calls


async def decode_without_dispatch(operation, params):
    decode_request(operation, params)
    return {}


DECODE_ONLY_OPERATIONS = {
    name: Operation(name, operation.request_type, dict, access=operation.access)
    for name, operation in OPERATIONS.items()
}


async def collect_replies(data: bytes, chunk_size: int) -> list[bytes]:
    requests, replies = trio.testing.MemoryReceiveStream(), trio.testing.MemorySendStream()
    chunks = (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))

    async def deliver_chunk():
        requests.put_data(chunk) if (chunk := next(chunks, b"")) else requests.put_eof()

    requests.receive_some_hook = deliver_chunk
    lines = LineStream(trio.StapledStream(replies, requests))
    await RpcConnection(DECODE_ONLY_OPERATIONS, decode_without_dispatch, lines.send_reply).serve_requests(
        lines.receive_requests()
    )
    replies.close()
    return sorted(replies.get_data_nowait().splitlines())


def check_input(data: bytes) -> None:
    replies = trio.run(collect_replies, data, len(data) + 1)
    assert replies == trio.run(collect_replies, data, len(data) // 3 + 1)
    for reply in map(json.loads, replies):
        assert "result" in reply or reply["error"]["code"] != INTERNAL_ERROR, reply


def generate_seeds():
    calls_by_field = {
        (call.method, call.field): call for call in generate_invalid_calls() if call.is_wrong_type
    }
    for call in calls_by_field.values():
        yield json.dumps({"id": 1, "method": call.method, "params": call.params | {call.field: "a"}}).encode()
    yield b'\xef\xbb\xbf{"id":"\\\\\\"","oko":"0","method":"x"}\r\n\n[{"method":"service.status"}]\n'


run_fuzzer(check_input, generate_seeds())

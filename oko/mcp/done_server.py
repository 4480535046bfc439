"""An MCP server whose one tool runs `oko done`. A CLI runs it outside the sandbox that forbids Oko's socket.

Each agent with a workspace may have one, so it uses only the standard library and not the `mcp` extra.
"""

import json
import subprocess
import sys

from oko import __version__
from oko.core.work.done_tool import SERVER_NAME, TOOL_NAME
from oko.io.system.own_program import build_module_command

type JsonObject = dict[str, object]

_PROTOCOL_VERSION = "2025-06-18"
_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_TOOL = {
    "name": TOOL_NAME,
    "description": (
        "Runs `oko done`: reports your work item as finished, and runs the project's check on your last "
        "commit. Commit everything first. Whenever you are told to run `oko done`, call this instead."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {"text": {"type": "string", "description": "a summary, for the item's history"}},
        "additionalProperties": False,
    },
}


def build_response(line: bytes) -> JsonObject | None:
    """Returns None for a notification."""
    try:
        request = json.loads(line)
    except ValueError as error:
        return {"id": None} | _build_error(_PARSE_ERROR, f"the line is not JSON: {error}")
    match request:
        case {"id": request_id, "method": str(method)}:
            return {"id": request_id} | _handle_request(method, request.get("params"))
        case {"method": str()}:
            return None
    return {"id": None} | _build_error(_INVALID_REQUEST, "a request is an object with a `method`")


def _handle_request(method: str, params: object) -> JsonObject:
    match method, params:
        case "initialize", _:
            return {
                "result": {
                    "protocolVersion": _PROTOCOL_VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER_NAME, "version": __version__},
                }
            }
        case "ping", _:
            return {"result": {}}
        case "tools/list", _:
            return {"result": {"tools": [_TOOL]}}
        case "tools/call", {"name": name, **other_params} if name == TOOL_NAME:
            text, is_error = _run_done(other_params.get("arguments") or {})
            return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}
        case "tools/call", _:
            return _build_error(_INVALID_PARAMS, f"the only tool is {TOOL_NAME}")
    return _build_error(_METHOD_NOT_FOUND, f"there is no method {method}")


def _run_done(arguments: object) -> tuple[str, bool]:
    """Returns the command's output, and whether it failed."""
    if not (isinstance(arguments, dict) and arguments.keys() <= {"text"}):
        return f"{TOOL_NAME} takes only `text`", True
    if not isinstance(summary := arguments.get("text"), str | None):
        return f"`text` must be a string; got {summary!r:.60}", True
    try:
        process = subprocess.run(
            [*build_module_command("oko"), "done", *([f"--text={summary}"] if summary else [])],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except (OSError, ValueError) as error:  # `summary` is too long for an argument, or has a NUL
        return f"`oko done` could not be started: {error}", True
    return process.stdout.decode(errors="replace"), process.returncode != 0


def _build_error(code: int, message: str) -> JsonObject:
    return {"error": {"code": code, "message": message}}


def main() -> None:
    for line in sys.stdin.buffer:
        if response := build_response(line):
            print(json.dumps({"jsonrpc": "2.0"} | response), flush=True)


if __name__ == "__main__":
    main()

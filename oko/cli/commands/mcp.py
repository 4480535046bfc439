"""Serve Oko's operations to an agent as tools."""

lazy from importlib.util import find_spec

from oko.cli.command_registry import declare_local_command
from oko.cli.parser import Args
from oko.core.errors import Refusal
lazy from oko.mcp.server import serve_tools


@declare_local_command("mcp", example="oko mcp")
def serve_mcp(args: Args) -> None:
    """Serve Oko's tools over MCP, on stdin and stdout. They act as the session that started this.

    For Claude Code: claude mcp add oko -- oko mcp
    For Codex: codex mcp add oko -- oko mcp
    """
    if find_spec("mcp") is None:
        raise Refusal(
            "oko mcp requires the MCP SDK; install Oko with its `mcp` extra, as in `pip install '.[mcp]'`"
        )
    serve_tools(args.socket)

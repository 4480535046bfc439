"""The JavaScript in which Codex's newer models make their calls."""

import re

from msgspec.structs import replace

from oko.core.entries import ToolCall
from oko.core.transcripts.call_descriptions import PATCH_END, PATCH_PLACEHOLDER, PATCH_START
from oko.core.transcripts.tool_calls import get_command, get_script

# By opening quote: the rest of a string literal.
_LITERAL_BODIES = {quote: re.compile(rf"(?:[^\\{quote}]++|\\.)*+", re.DOTALL) for quote in "\"'`"}
_PATCH_LITERAL_START = re.compile(
    rf"""(String\.raw)?(["'`])(?=(?:apply_patch\b.{{0,30}}?)?(?:\s|\\n)*+{re.escape(PATCH_START)})"""
)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)", re.DOTALL)


def normalize_script_call(call: ToolCall) -> ToolCall:
    """Moves the patches of a script to `input`, decoded. Returns any other call unchanged."""
    if not (script := get_script(call)):
        return call
    parts: list[str] = []
    patches: list[str] = []
    offset = 0
    while start := _PATCH_LITERAL_START.search(script, offset):
        body = _LITERAL_BODIES[start[2]].match(script, start.end())
        assert body  # the pattern matches an empty string
        text = body[0] if start[1] else _ESCAPE.sub(_decode_escape, body[0])
        prefix, _, remainder = text.partition(PATCH_START)
        patch, patch_end, suffix = remainder.rpartition(PATCH_END)
        if patch_end:
            patches.append(f"{PATCH_START}{patch}{PATCH_END}")
        remaining_text = f"{prefix}{PATCH_PLACEHOLDER}{suffix}" if patch_end else body[0]
        parts += (script[offset : start.end()], remaining_text)
        offset = body.end()
    arguments = {"script": "".join([*parts, script[offset:]]), "cmd": get_command(call)}
    return replace(call, arguments=arguments | {"input": "\n".join(patches) or None})


def _decode_escape(escape_match: re.Match[str]) -> str:
    if character := escape_match[1]:
        return {"n": "\n", "t": "\t", "r": "\r"}.get(character, character)
    return bytes.fromhex(escape_match[0].replace("\\u", "")).decode("utf-16-be", errors="replace")

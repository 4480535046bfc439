"""Reads OpenCode's settings, which are JSON with comments and trailing commas."""

import json
import re
from typing import Any

from oko.harness.hooks import BOM

_STRING_PATTERN = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING_PATTERN}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING_PATTERN}|,(?=\s*[]}}])")


def parse_settings(content: str, list_key: str) -> dict[str, Any]:
    """Raises ValueError unless `content` is an object in which `list_key` is a list or is missing."""
    text = content.removeprefix(BOM)
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or "", text)
    settings = json.loads(text.strip() or "{}")
    if not (isinstance(settings, dict) and isinstance(settings.get(list_key, []), list)):
        raise ValueError(f'it must be a JSON object, whose "{list_key}" is a list')
    return settings


def prepend_list_item(content: str, list_key: str, item: object) -> str:
    """Keeps the comments and the layout of `content`, which must be valid for `parse_settings`."""
    # With the same offsets as `content`.
    code = _COMMENT.sub(lambda match: match[1] or " " * len(match[0]), content)
    if "{" not in code:
        return f"{content}\n" * bool(content) + json.dumps({list_key: [item]}, indent=2) + "\n"
    insertion, offset, depth = json.dumps({list_key: [item]})[1:-1], code.index("{") + 1, 0
    for token in re.finditer(rf'(?P<key>"{list_key}"\s*:\s*\[)|{_STRING_PATTERN}|[{{}}]', code):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token["key"] and depth == 1:
            insertion, offset = json.dumps(item), token.end()
    separator = "" if code[offset:].lstrip().startswith(("]", "}")) else ","
    return content[:offset] + insertion + separator + content[offset:]


def get_plugin_path(entry: object) -> str:
    """An entry of `plugin` is a path or a package, or a pair of that and its options."""
    return str(entry[0] if isinstance(entry, list) and entry else entry)

"""Codex scans each message for `$name`, `[$name](target)` and `[@name](target)`, and loads their targets."""

import re

from oko.harness.channel import Message

_NO_SKILL_PATH = "/dev/null"

_SKILL_NAME = re.compile(r"\$([A-Za-z0-9_:-]+)")
_LINK_TARGET = r"(?:app|mcp|plugin|skill)://[^)\[]*|[^)\[]*(?i:SKILL\.md)\s*"
_LINK_PATTERN = rf"\[[$@][A-Za-z0-9_:-]+\]\s*\(\s*+(?:{_LINK_TARGET})\)"
LINKED_MENTION = re.compile(_LINK_PATTERN)
# A skill's name is lower-case, which excludes most shell variables.
TYPED_MENTION = re.compile(rf"{_LINK_PATTERN}|\$[a-z][a-z0-9:-]*+(?![A-Z_])")


def build_input(text: str) -> list[Message]:
    """Codex does not look up a name that a skill item has already resolved, even to a path with no skill."""
    names = dict.fromkeys(_SKILL_NAME.findall(text))
    return [
        {"type": "text", "text": text},
        *({"type": "skill", "name": name, "path": _NO_SKILL_PATH} for name in names),
    ]

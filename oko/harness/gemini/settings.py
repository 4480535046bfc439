"""Gemini CLI's `settings.json`, which may have comments. No JSON parser writes those back."""

import json
import re

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|(?P<comment>//[^\r\n]*|/\*.*?\*/)|[{}]', re.DOTALL)
_KEY_SEPARATOR = re.compile(r"\s*:\s*")


def blank_comments(content: str) -> str:
    """Replaces each comment with spaces, so that every offset stays valid."""
    return _TOKEN.sub(lambda token: " " * len(token[0]) if token["comment"] else token[0], content)


def replace_hooks(content: str, hooks: object) -> str:
    """Changes only the value of the top-level key `hooks`. A comment in the old value moves before it."""
    json_text, depth = blank_comments(content), 0
    value = json.dumps(hooks, indent=2).replace("\n", "\n  ")
    for token in _TOKEN.finditer(json_text):
        depth += (token[0] == "{") - (token[0] == "}")
        if (
            depth == 1
            and token[0] == '"hooks"'
            and (separator := _KEY_SEPARATOR.match(json_text, token.end()))
        ):
            start = separator.end()
            end = json.JSONDecoder().raw_decode(json_text, start)[1]
            comments = filter(None, (match["comment"] for match in _TOKEN.finditer(content, start, end)))
            return content[:start] + "\n  ".join([*comments, value]) + content[end:]
    if (start := json_text.find("{") + 1) == 0:
        return f'{content}\n{{\n  "hooks": {value}\n}}\n'
    comma = "," if '"' in json_text else ""
    return f'{content[:start]}\n  "hooks": {value}{comma}{content[start:]}'

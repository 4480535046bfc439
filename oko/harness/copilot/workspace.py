"""A session's `workspace.yaml`, a flat mapping."""

import json
import re

_TITLE_FIELD = re.compile(r"^(?:name|summary): (.+)$(?!\n\s)", re.MULTILINE)


def parse_title(content: str) -> str | None:
    """None for a title of several lines: that is the first prompt, from which Oko derives a better one."""
    if not (match := _TITLE_FIELD.search(content)):
        return None
    title = match[1]
    if title.startswith("'"):
        title = title[1:-1].replace("''", "'")
    elif title.startswith('"'):
        try:
            title = json.loads(title)
        except ValueError:  # an escape that only YAML has
            return None
    return None if "\n" in title else title.encode(errors="replace").decode()

"""Checks JSON text before it is parsed: 8 MB of empty lists would take 200 MB of memory."""

import re
from itertools import accumulate


def check_json_limits(text: str, max_values: int, max_depth: int) -> None:
    """Raises ValueError, with the limit that `text` exceeds."""
    quote_segments = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * max_values + 4)
    unquoted_text = "".join(quote_segments[::2])
    if sum(map(unquoted_text.count, ",[]{}")) > max_values:
        raise ValueError(f"it holds more than {max_values:,} values")
    depth_changes = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", unquoted_text))
    if max(accumulate(depth_changes), default=0) > max_depth:
        raise ValueError(f"it is nested more than {max_depth} deep")

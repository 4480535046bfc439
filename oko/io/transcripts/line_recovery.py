"""Recovers records from a line that is not exactly one valid JSON record."""

import json
import re
from collections.abc import Iterator

import msgspec

from oko.harness.decoding import has_too_many_values

_MAX_RECOVERY_PASSES = 16  # over the line, summed across all attempts
_SEPARATOR_PATTERN = re.compile(r"[\s\ufeff\x00]*")
# An escaped backslash or a surrogate pair is matched only so that it is preserved.
_ESCAPE_PATTERN = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_read_value = json.JSONDecoder(strict=False, parse_constant=lambda _: None).raw_decode


def recover_records(line: bytes) -> Iterator[bytes | None]:
    """Yields each complete record on `line` as valid JSON, and None for each invalid span.

    Bytes that are not UTF-8 and lone surrogates, which nothing downstream can encode, become U+FFFD.
    """
    text = _ESCAPE_PATTERN.sub(
        lambda escape_match: escape_match[1] or "\ufffd", line.decode(errors="replace")
    )
    records, position, _ = _parse_records(text, 0)
    yield from map(msgspec.json.encode, records)
    if position == len(text):
        return
    yield None
    # A writer that crashed mid-line leaves a fragment, and the next record is appended to it.
    remaining_characters = _MAX_RECOVERY_PASSES * len(text)
    while remaining_characters > 0 and (position := text.find('{"', position + 1)) >= 0:
        records, end, scan_offset = _parse_records(text, position)
        # To report an error, the parser counts lines.
        remaining_characters -= scan_offset - position + len(text) // 64
        if end == len(text) and "timestamp" in records[0] and "type" in records[0]:
            yield from map(msgspec.json.encode, records)
            return
        position = max(position, end - 1)


def _parse_records(text: str, position: int) -> tuple[list[dict[str, object]], int, int]:
    """Returns the consecutive objects from `position`, their end offset, and how far the parser scanned."""
    records: list[dict[str, object]] = []
    while True:
        position = separator.end() if (separator := _SEPARATOR_PATTERN.match(text, position)) else position
        if not text.startswith("{", position):
            return records, position, position
        try:
            record, position = _read_value(text, position)
        except (ValueError, RecursionError) as error:
            return records, position, getattr(error, "pos", len(text))
        records.append(record)


def parse_line_records(line: bytes) -> list[dict[str, object]]:
    """For headers and other small records. A malformed record is skipped."""
    if has_too_many_values(line):
        return []
    try:
        record = msgspec.json.decode(line)
    except ValueError, RecursionError:
        return [
            msgspec.json.decode(recovered_record)
            for recovered_record in recover_records(line)
            if recovered_record
        ]
    return [record] if isinstance(record, dict) else []

"""Wait lines, as Stado and `oko wait` write them: one when a wait starts, and one when it ends."""

import re
from collections.abc import Iterator

from msgspec import Struct

from oko.core.entries import parse_timestamp_or_none

OKO_WAIT_LOCATION = "oko wait"  # the `gdzie` (location) field of the lines that Oko writes

_USER_OR_AGENT_KINDS = frozenset({"terminal", "zgoda", "sesja"})
_MAX_LINE_LENGTH = 4000
# A harness may wrap a command's output in JSON or in tags.
_START_PATTERN = re.compile(r'(?:^|\\n|[">])[ \t]*(czekam|koniec czekania|blad czekania): ', re.MULTILINE)
_END_PATTERN = re.compile(r"; id: (\d{1,10}-\d{1,10})\b", re.ASCII)
_KEY_PATTERN = re.compile(r"; (gdzie|rodzaj|od|termin|pomiar): ")


class Wait(Struct, frozen=True, gc=False):
    id: str  # the pid and a sequence number
    what: str
    where: str
    kind: str
    since: float
    due: float | None
    measurement: str | None  # the basis of `due`, or the reason that it is None

    @property
    def pid(self) -> int:
        return int(self.id.partition("-")[0])

    @property
    def awaits_user_or_agent(self) -> bool:
        """Whether it waits on the user, or on another agent, which has its own signs."""
        return self.kind in _USER_OR_AGENT_KINDS


def _scan_lines(text: str) -> Iterator[tuple[str, str, str]]:
    """Searches back from each line's end, so that many unterminated lines are each scanned once."""
    cursor = 0
    for end in _END_PATTERN.finditer(text):
        search_start = max(cursor, end.start() - _MAX_LINE_LENGTH)
        search_start = max(search_start, text.rfind("\n", search_start, end.start()))
        if start := _START_PATTERN.search(text, search_start, end.start()):
            yield start[1], text[start.end() : end.start()], end[1]
        cursor = end.end()


def parse_wait_lines(text: str) -> Iterator[tuple[str, Wait | None]]:
    """Yields each line's wait id, with the wait if the line starts one."""
    if "czeka" not in text:  # much faster than the regex search
        return
    for event, body, wait_id in _scan_lines(text):
        if event != "czekam":
            yield wait_id, None
            continue
        description, *field_tokens = _KEY_PATTERN.split(body)
        fields = dict(zip(field_tokens[::2], field_tokens[1::2], strict=True))
        if (since_time := parse_timestamp_or_none(fields.get("od"))) is not None:
            location, kind = fields.get("gdzie", ""), fields.get("rodzaj", "")
            due_time = parse_timestamp_or_none(fields.get("termin"))
            yield (
                wait_id,
                Wait(wait_id, description, location, kind, since_time, due_time, fields.get("pomiar")),
            )

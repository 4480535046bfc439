"""OSC 7501, with which a program reports to its terminal whether it is idle, working or blocked."""

import re
from collections.abc import Callable

from attrs import define, frozen

PROBE_REPLY = b"\x1b]7501;?\x1b\\"

_SEQUENCE_PREFIX = b"\x1b]7501;"
_MAX_SEQUENCE_BYTES = 8192
_SEQUENCE_PATTERN = re.compile(rb"\x1b\]7501;([^\x07\x1b]{0,%d})(?:\x07|\x1b\\)" % _MAX_SEQUENCE_BYTES)
_UNTERMINATED_SEQUENCE = re.compile(rb"[^\x07\x1b]{0,%d}\x1b?\Z" % _MAX_SEQUENCE_BYTES)
_PROGRAM_STATES = frozenset({"idle", "working", "blocked", "done", "error"})


@frozen
class ProgramStatus:
    state: str
    kind: str = ""  # of a blocked program: "permission", "question" or another word

    @property
    def is_working(self) -> bool:
        return self.state == "working"

    @property
    def is_blocked(self) -> bool:
        return self.state == "blocked"

    def encode(self) -> bytes:
        return _SEQUENCE_PREFIX + f"state={self.state}:kind={self.kind}".encode() + b"\x1b\\"


@define(eq=False)
class StatusReader:
    """Tracks the program's root record in output that may be split at any byte."""

    status: ProgramStatus | None = None
    _on_report: Callable[[ProgramStatus | None], None] = lambda _: None  # receives None for `clear`
    _partial_sequence: bytes = b""

    def feed(self, output: bytes) -> int:
        """Returns the number of support probes in `output`; each expects `PROBE_REPLY`."""
        output = self._partial_sequence + output if self._partial_sequence else output
        probe_count = 0
        if _SEQUENCE_PREFIX in output:
            for body in _SEQUENCE_PATTERN.findall(output):
                if body == b"?":
                    probe_count += 1
                else:
                    self._apply_report(body.decode(errors="replace"))
        self._partial_sequence = _find_partial_sequence(output)
        return probe_count

    def _apply_report(self, body: str) -> None:
        fields = dict(pair.partition("=")[::2] for pair in body.split(":"))
        if fields.get("id"):  # a child record, such as a background job
            return
        if fields.get("state") == "clear":
            self.status = None
        elif fields.get("state") in _PROGRAM_STATES:
            self.status = ProgramStatus(fields["state"], fields.get("kind", ""))
        else:
            return
        self._on_report(self.status)


def _find_partial_sequence(output: bytes) -> bytes:
    tail = output[-_MAX_SEQUENCE_BYTES - len(_SEQUENCE_PREFIX) - 1 :]
    start = tail.rfind(_SEQUENCE_PREFIX)
    if start >= 0 and _UNTERMINATED_SEQUENCE.match(tail, start + len(_SEQUENCE_PREFIX)):
        return tail[start:]
    start = tail.rfind(b"\x1b", -len(_SEQUENCE_PREFIX))
    return tail[start:] if start >= 0 and _SEQUENCE_PREFIX.startswith(tail[start:]) else b""

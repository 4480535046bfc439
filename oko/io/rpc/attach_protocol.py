"""The protocol between the service and an attached terminal. The thin CLI imports this.

Once `sessions.attach` is answered, both sides send frames: a kind, a length and that many bytes.
The client may lease its terminal to the service. Any later frame, in either direction, ends that lease.
"""

import re
import struct
lazy from collections.abc import Iterator

KEYS_FRAME, SIZE_FRAME = b"k", b"s"  # to the service
OUTPUT_FRAME, END_FRAME = b"o", b"e"  # from the service; END holds JSON, {cause, status, reconnect}
ALERT_FRAME = b"a"  # to the service, which from the first one also removes the agent's titles
# To the service, with the terminal's descriptor: the count of output frames written, then the local keys.
LEASE_FRAME = b"l"
RELEASE_FRAME = b"r"  # from the service, it holds the keys that it has read and not handled
SIZE_STRUCT, FRAME_COUNT_STRUCT = struct.Struct("!HH"), struct.Struct("!Q")
_HEADER_STRUCT = struct.Struct("!cI")
ALERT_FD_VARIABLE = "OKO_ALERT_FD"  # a pipe on which the terminal UI sends `oko attach` its bell and title

_INPUT_MODES_RESET_SEQUENCE = (
    b"\x1b[<99u\x1b[>4m\x1b[?1;9;1000;1002;1003;1004;1005;1006;1015;1016;2004;2031l\x1b>"
)
# Resets each mode an agent may have set, and leaves the cursor where it is. Each screen has its own saved
# cursor, so the first save counts only if leaving the alternate screen is about to do nothing.
TERMINAL_RESET_SEQUENCE = (
    b"\x18\x1b[?2026l\x1b[<99u\x1b7\x1b[?1049l"
    + _INPUT_MODES_RESET_SEQUENCE
    + b"\x1b7\x1b[r\x1b8\x1b[?7;25h\x1b[4l\x1b[0m\x1b(B\x1b[0 q\x1b]8;;\x1b\\\x1b]112\x1b\\"
)

_QUERY_PATTERN = re.compile(
    rb"""\x1b(?:
        \[ (?: [>=]?0?c | \??\d+n | \?u | >0?q | \??\d+\$p
             | (?:1[13-9]|2[01])(?:;\d+)?t | \?[\d;]+[Sm] | \?2048h )
      | (?: \] (?![0128];) [^\x07\x1b]*;\? | P[+$]q[^\x07\x1b]* | _G[^\x07\x1b]*a=q[^\x07\x1b]* )
        (?:\x07|\x1b\\)
    )""",
    re.VERBOSE,
)
INCOMPLETE_SEQUENCE_PATTERN = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[\]P_][^\x07\x1b]*\x1b?)?\Z")
_MAX_QUERY_BYTES = 256
_REPORT_PATTERN = re.compile(rb"(?:\x1b\[(?:[IO]|<[\d;]+[Mm]|\?[\d;]+n))+")


def encode_frame(kind: bytes, payload: bytes) -> bytes:
    return _HEADER_STRUCT.pack(kind, len(payload)) + payload


class FrameDecoder:
    def __init__(self) -> None:
        self.pending_bytes = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        self.pending_bytes += data
        while len(self.pending_bytes) >= _HEADER_STRUCT.size:
            kind, length = _HEADER_STRUCT.unpack_from(self.pending_bytes)
            if len(self.pending_bytes) < (end := _HEADER_STRUCT.size + length):
                return
            payload = bytes(self.pending_bytes[_HEADER_STRUCT.size : end])
            del self.pending_bytes[:end]
            yield kind, payload


class QueryFilter:
    """Removes terminal queries. Oko's emulator answers them, and a viewer's terminal would answer again."""

    def __init__(self) -> None:
        self._pending_bytes = b""

    def feed(self, output: bytes) -> bytes:
        output = self._pending_bytes + output
        if b"\x1b" not in output:
            return output
        incomplete_match = INCOMPLETE_SEQUENCE_PATTERN.search(output, max(len(output) - _MAX_QUERY_BYTES, 0))
        end = incomplete_match.start() if incomplete_match else len(output)
        self._pending_bytes = output[end:]
        return _QUERY_PATTERN.sub(b"", output[:end])


def compile_local_key_pattern(control_bytes: bytes) -> re.Pattern[bytes]:
    """Group 1 is the digit of a paste's marker. Each further group is one key, in any keyboard protocol."""
    alternatives = [rb"\x1b\[20([01])~"]
    for control_byte in control_bytes:
        code = ord(chr(control_byte | 0x40).lower())
        # Ctrl is 5 in kitty's protocol, and Caps Lock and Num Lock add to that.
        encodings = rb"(\x%02x|\x1b\[%d(?::\d*)*;(?:5|69|133|197)(?::1)?u|\x1b\[27;5;%d~)"
        alternatives.append(encodings % (control_byte, code, code))
    return re.compile(b"|".join(alternatives))


def is_typing(keys: bytes) -> bool:
    """False for a terminal's automatic reports: mouse, focus and colour scheme events."""
    return not _REPORT_PATTERN.fullmatch(keys)

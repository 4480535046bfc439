"""Names for keys, and the bytes that a terminal sends for them."""

import re

from oko.core.errors import UsageError

RETURN_KEY = b"\r"
DEFAULT_DETACH_KEY, DEFAULT_NEXT_KEY = "ctrl+\\", "ctrl+]"

_BYTES_BY_KEY_NAME = {
    "enter": RETURN_KEY,
    "return": RETURN_KEY,
    "esc": b"\x1b",
    "escape": b"\x1b",
    "tab": b"\t",
    "shift+tab": b"\x1b[Z",
    "space": b" ",
    "backspace": b"\x7f",
    "delete": b"\x1b[3~",
    "up": b"\x1b[A",
    "down": b"\x1b[B",
    "right": b"\x1b[C",
    "left": b"\x1b[D",
    "home": b"\x1b[H",
    "end": b"\x1b[F",
    "pageup": b"\x1b[5~",
    "pagedown": b"\x1b[6~",
}


def encode_key(name: str) -> bytes:
    if len(name) == 1 and name.isprintable():
        return name.encode()
    if sequence := _BYTES_BY_KEY_NAME.get(name.lower().replace("-", "+")):
        return sequence
    if control := re.fullmatch(r"(?:(?:ctrl|c)[+-]|\^)([a-z\[\]\\^_])", name.lower()):
        return bytes([ord(control[1]) & 0x1F])
    if alt_match := re.fullmatch(r"(?:alt|m)[+-](.+)", name, re.IGNORECASE):
        return b"\x1b" + encode_key(alt_match[1])
    raise UsageError(
        f"{name!r:.40} is not a key; a key is one character, ctrl+LETTER, alt+KEY or one of "
        f"{', '.join(_BYTES_BY_KEY_NAME)}. To type text, use `oko sessions send`"
    )


def encode_control_key(name: str, description: str) -> bytes:
    """For a key that `attach` handles itself. `description` names it in the error."""
    control_byte = encode_key(name)
    if len(control_byte) != 1 or control_byte[0] >= 0x20 or control_byte in b"\t\n\r\x1b":
        raise UsageError(f"{description} is Ctrl with a letter, such as ctrl+q; got {name}")
    return control_byte


def reject_suspend_key(keys: bytes) -> None:
    if encode_key("ctrl+z") in keys:
        raise UsageError("ctrl+z would suspend the agent, and it has no shell that could continue it")

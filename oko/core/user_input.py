"""Normalizes the encoding and the keys of files that users write. The thin CLI imports this."""

import codecs
import json
lazy import tomllib
lazy from typing import Any


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, or the UTF-16 with a byte order mark that Notepad and PowerShell write.

    Raises UnicodeError, which names the first invalid byte.
    """
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf_16 else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise UnicodeError(f"byte {error.start} is not valid {error.encoding.upper()}") from error


def parse_toml(content: bytes) -> dict[str, Any]:
    """Accepts any line endings. Raises UnicodeError for a wrong encoding, and otherwise ValueError."""
    if "\0" in (text := decode_text(content)):
        raise UnicodeError("it contains NUL bytes, as UTF-16 without a byte order mark does")
    return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))


def describe_read_error(error: Exception) -> str:
    """A decoder's own message has the position, but not the expected format."""
    if isinstance(error, UnicodeError):
        return f"it is not saved as UTF-8 ({error})"
    return f"it is not valid JSON ({error})" if isinstance(error, json.JSONDecodeError) else str(error)


def normalize_key(key: str) -> str:
    """`database_url`, `Database-URL` and `databaseUrl` are one key."""
    return "".join(filter(str.isalnum, key)).lower()

"""Writes the demo agent's transcript."""

import os
import time
import uuid
from _json import encode_basestring_ascii


def _format_current_time() -> str:
    timestamp = time.time()
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(timestamp))}.{int(timestamp % 1 * 1000):03}Z"


def _encode_json(value: object) -> str:
    """Equals `json.dumps` for a record's types. Importing `json` also imports `re`, which is slow."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_encode_json(key)}: {_encode_json(value[key])}" for key in value) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_encode_json, value)) + "]"
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    return "null" if value is None else str(value).lower()


class Transcript:
    """In pi's format. Like a real CLI's, it does not exist before the first message."""

    def __init__(self, session: str | None = None, path: str | None = None) -> None:
        self.session = session or str(uuid.uuid4())
        name = f"{_format_current_time().replace(':', '-').replace('.', '-')}_{self.session}.jsonl"
        self.path = path or os.path.join(os.environ["HOME"], ".oko-demo", "sessions", name)
        self._file: int | None = None
        self._pending_records: list[dict[str, object]] = []

    def add_message(self, **message: object) -> None:
        record = {"type": "message", "id": os.urandom(4).hex(), "timestamp": _format_current_time()}
        self._pending_records.append({**record, "message": message})

    def flush(self) -> None:
        if not self._pending_records:
            return
        if self._file is None:
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            self._file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            if not os.fstat(self._file).st_size:
                header = {"type": "session", "version": 3, "id": self.session}
                self._pending_records.insert(
                    0, header | {"timestamp": _format_current_time(), "cwd": os.getcwd()}
                )
        os.write(
            self._file, "".join(_encode_json(record) + "\n" for record in self._pending_records).encode()
        )
        self._pending_records.clear()

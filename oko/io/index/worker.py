"""A worker process: runs each pickled call that its parent sends, and exits at the end of its input."""

import gc
import os
import pickle
import sys

from oko.core.errors import Refusal

LENGTH_BYTES = 4


def encode_frame(value: object) -> bytes:
    body = pickle.dumps(value)
    return len(body).to_bytes(LENGTH_BYTES) + body


def main() -> None:
    gc.set_threshold(100_000)  # decoded records hold no cycles
    while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
        job = pickle.loads(sys.stdin.buffer.read(length))
        try:
            result = job()
        except Refusal as refusal:
            result = refusal
        except Exception as error:
            result = Refusal(f"reading transcripts failed: {type(error).__name__}: {error}")
        try:
            sys.stdout.buffer.write(encode_frame(result))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            os._exit(0)


if __name__ == "__main__":
    main()

"""Times a paste through a `PtyStream` on Linux's PTY and on a simulated PTY with macOS's 1 KB queues.

python -m benchmarks.small_pty
"""

import os
import statistics
import sys
import tempfile
import time

import trio

from oko.actors.terminals import pty_stream
from oko.actors.terminals.pty_stream import Pty, PtyStream
from oko.io.keeper.reader import PtyReader
from oko.io.terminal.journal import Journal
from tests.support.macos import small_pty

RUN_COUNT = 31
FRAME_REPEATS = (1, 6)  # of `small_pty.FRAME`, in each redraw
PASTE_BYTES = (8 << 10, 64 << 10, 512 << 10)


def open_linux_pty():
    master, slave = os.openpty()
    os.set_blocking(master, False)
    return master, slave


async def measure_paste(open_pty, paste_bytes, frame_repeats, directory):
    """Median milliseconds from the write until the screen shows that the agent has read all of it."""
    master, slave = open_pty()
    Journal(directory).reset_file(120, 40)
    stream = PtyStream(Pty(master, os.devnull, PtyReader(master, directory)), directory, lambda _: None)
    argv = [sys.executable, small_pty.__file__, str(frame_repeats)]
    agent = await trio.lowlevel.open_process(argv, stdin=slave, stdout=slave, env={"HOME": directory})

    async def wait_for_text(text):
        def is_paste_displayed():
            stream.drain_output()
            return any(text in line for line in stream.screen.lines)

        with stream:
            await stream.activity_signal.wait_until(is_paste_displayed)

    durations_seconds = []
    async with trio.open_nursery() as nursery:
        stream.start(nursery)
        await wait_for_text("ready")
        for run in range(1, RUN_COUNT + 1):
            started_at = time.perf_counter()
            stream.write(b"a" * (paste_bytes - 1) + b"\r")
            await wait_for_text(f"read {run * paste_bytes} bytes")
            durations_seconds.append(time.perf_counter() - started_at)
        nursery.cancel_scope.cancel()
    agent.kill()
    await agent.wait()
    stream.close()
    os.close(master)
    os.close(slave)
    return statistics.median(durations_seconds) * 1000


def main():
    print("| Paste | Redraw | Linux PTY | 1 KB queues, Linux code | 1 KB queues, macOS code |")
    for frame_repeats in FRAME_REPEATS:
        for paste_bytes in PASTE_BYTES:
            with tempfile.TemporaryDirectory(prefix="oko-") as directory:
                arguments = paste_bytes, frame_repeats, directory
                pty_stream.os, pty_stream._HAS_SMALL_QUEUES = os, False
                medians = [trio.run(measure_paste, open_linux_pty, *arguments)]
                small_pty.simulate_small_pty(pty_stream)
                for pty_stream._HAS_SMALL_QUEUES in (False, True):
                    medians.append(trio.run(measure_paste, small_pty.open_small_pty, *arguments))
            sizes = f"{paste_bytes >> 10} KB | {frame_repeats * len(small_pty.FRAME_BYTES) / 1024:.1f} KB"
            print(f"| {sizes} | {' | '.join(f'{median:.1f} ms' for median in medians)} |")


if __name__ == "__main__":
    main()

"""Wait lines, usage-limit texts and intervals. The first byte selects the parser."""

import struct

from fuzz.engine import run_fuzzer
from oko.core.intervals import count_unpaused_seconds
from oko.core.times import format_time
from oko.core.usage_limits import parse_reset_time
from oko.core.waits import parse_wait_lines

NOW = 1_767_254_400.0


def check_wait_lines(data: bytes) -> None:
    for name, wait in parse_wait_lines(data.decode(errors="replace")):
        if wait:
            assert name.lstrip("0").startswith(str(wait.pid).lstrip("0"))
            assert "\n" not in wait.what
            format_time(wait.since), format_time(wait.due or NOW)


def check_usage_limit(data: bytes) -> None:
    if reset_at := parse_reset_time(data.decode(errors="replace"), NOW):
        format_time(reset_at)


def check_intervals(data: bytes) -> None:
    (start, end), *pauses = struct.iter_unpack("bb", data[: len(data) // 2 * 2] or b"\0\0")
    pauses = [(min(pause), max(pause)) for pause in pauses[:8]]
    assert count_unpaused_seconds(start, end, pauses) == sum(
        not any(pause_start <= second < pause_end for pause_start, pause_end in pauses)
        for second in range(start, end)
    )


def check_input(data: bytes) -> None:
    if data:
        (check_wait_lines, check_usage_limit, check_intervals)[data[0] % 3](data[1:])


run_fuzzer(
    check_input,
    seeds=[
        b"\0czekam: up; gdzie: x; rodzaj: host; od: 2026-01-01T08:00:00Z; "
        b"termin: 9999-12-30T23:00:00.000000000-02:00; pomiar: 42s, up; id: 41-1\n",
        b'\0{"output":"koniec czekania: up; trwalo: 5s; id: 41-1\\nblad czekania: up; id: 41-2"}',
        b"\1usage limit reached|1767268800",
        b"\1Weekly limit reached, resets Jan 9th, 2026 at 10:30am (Europe/Warsaw)",
        b"\1You have hit your usage limit. Try again in ~2 days, 3 hours and 1.5 min.",
        b"\2\0\x40\x05\x10\x08\x20",
    ],
)

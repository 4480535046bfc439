"""Faults injected while a command runs. Each is a context manager, active until its block exits."""

import os
import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.oko import end

DAY_SECONDS = 86400


@contextmanager
def killed_service(trial):
    end(trial.pids["service"])
    yield


@contextmanager
def killed_keeper(trial):
    end(trial.pids["keeper"])
    yield


@contextmanager
def killed_command(trial):
    trial.command.kill()
    yield


@contextmanager
def full_disk(trial):
    """Fills `~/.oko` if it is a mount point; otherwise RLIMIT_FSIZE makes each write fail."""
    if os.path.ismount(trial.oko.state):
        padding_path = trial.oko.state / "ballast"
        subprocess.run(["dd", "if=/dev/zero", f"of={padding_path}", "bs=1M"], capture_output=True)
        yield
        padding_path.unlink()
    else:
        with limit_resource(trial.pids["service"], resource.RLIMIT_FSIZE, 0):
            yield


@contextmanager
def restart_on_a_full_disk(trial):
    with full_disk(trial):
        end(trial.pids["service"])
        trial.oko.run("up")
        yield


def service_out_of_descriptors(trial):
    return exhaust_descriptors(trial.pids["service"], free_count=trial.rng.randrange(3))


def keeper_out_of_descriptors(trial):
    return exhaust_descriptors(trial.pids["keeper"], free_count=trial.rng.randrange(6))


@contextmanager
def corrupt_terminal_files(trial):
    yield
    trial.command.wait()
    end(trial.pids["service"])
    if trial.rng.random() < 0.3:
        shutil.rmtree(trial.oko.state / "terminals")
    for path in trial.oko.state.glob("terminals/*/*"):
        with suppress(FileNotFoundError):
            content = path.read_bytes()
            corruptions = [b"", content[: len(content) // 2], trial.rng.randbytes(200), bytes(len(content))]
            path.write_bytes(trial.rng.choice(corruptions))


@contextmanager
def removed_keeper_socket(trial):
    (trial.oko.state / "keeper.sock").unlink()
    if trial.rng.random() < 0.5:
        (trial.oko.state / "keeper.lock").unlink()
    yield
    end(trial.pids["service"])


@contextmanager
def clock_set_forward(trial):
    trial.clock.shift_time(trial.rng.choice([90, 3 * DAY_SECONDS]))
    yield


@contextmanager
def clock_set_back(trial):
    trial.clock.shift_time(-trial.rng.choice([90, 3 * DAY_SECONDS]))
    yield


KILL_FAULTS = killed_service, killed_keeper, killed_command
EXHAUSTION_FAULTS = full_disk, restart_on_a_full_disk, service_out_of_descriptors, keeper_out_of_descriptors
CORRUPTION_FAULTS = corrupt_terminal_files, removed_keeper_socket
CLOCK_FAULTS = clock_set_forward, clock_set_back


@contextmanager
def limit_resource(pid, kind, soft_limit):
    original_limits = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (soft_limit, original_limits[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, kind, original_limits)


def exhaust_descriptors(pid, free_count=0):
    open_descriptors = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free_descriptors = [
        number for number in range(len(open_descriptors) + free_count + 1) if number not in open_descriptors
    ]
    return limit_resource(pid, resource.RLIMIT_NOFILE, free_descriptors[free_count])


class FakeClock:
    """The wall clock of the processes that `oko` starts within this context, set by Debian's libfaketime.

    Version 0.9.10 makes Python's `time.sleep` fail, so a command that sleeps, such as `down`, stays outside.
    """

    def __init__(self, oko):
        self._oko, self._original_env = oko, oko.env
        self._offset_path, self._offset_seconds = oko.home / "clock", 0
        self.shift_time(0)

    def __enter__(self):
        self._oko.env = self._original_env | {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self._offset_path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        return self

    def __exit__(self, *_):
        self._oko.env = self._original_env

    def shift_time(self, seconds):
        self._offset_seconds += seconds
        temporary_path = self._offset_path.with_suffix(".new")
        temporary_path.write_text(f"{self._offset_seconds:+}")
        temporary_path.replace(self._offset_path)

"""Runs the user's notification command."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from tempfile import TemporaryFile

import trio

from oko.core.errors import Refusal
from oko.core.text import truncate_to_line
from oko.io.system.environment import strip_oko_variables
from oko.io.system.home import Home
from oko.io.system.processes import kill_process_group

COMMAND_TIMEOUT_SECONDS = 30.0


async def run_command(home: Home, argv: Sequence[str], event: bytes) -> None:
    """Raises Refusal. Uses files instead of pipes, so that a background child cannot block the call."""
    description = f"the notify command `{shlex.join(argv)}`"
    program = os.path.expanduser(argv[0])
    try:
        with TemporaryFile() as stdin_file, TemporaryFile() as stderr_file:
            stdin_file.write(event + b"\n")
            stdin_file.seek(0)
            with trio.move_on_after(COMMAND_TIMEOUT_SECONDS) as cancel_scope:
                result = await trio.run_process(
                    [program, *argv[1:]],
                    stdin=stdin_file,
                    stdout=subprocess.DEVNULL,
                    stderr=stderr_file,
                    cwd=home.user_home,
                    env=strip_oko_variables(os.environ),
                    check=False,
                    start_new_session=True,
                    deliver_cancel=kill_process_group,
                )
            stderr_file.seek(0)
            stderr = truncate_to_line(stderr_file.read(4096).decode(errors="replace"), 300)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"{description} cannot be run: {error}; correct it in {home.get_path('config.toml')}"
        ) from error
    if cancel_scope.cancelled_caught:
        raise Refusal(f"{description} was killed after {COMMAND_TIMEOUT_SECONDS:g} s")
    if result.returncode:
        raise Refusal(f"{description} exited with status {result.returncode}{stderr and f': {stderr}'}")

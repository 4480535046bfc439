"""Stops the background job to which an agent's session has moved."""

import logging
import math
import os
from contextlib import suppress
from subprocess import STDOUT

import psutil
import trio

from oko.core.terminals import LaunchRecord
from oko.harness import get_harness
from oko.io.system.agent_process import get_start_time, list_process_tree
from oko.io.system.environment import strip_oko_variables
from oko.io.system.processes import terminate_process
from oko.io.system.shared_daemons import is_shared_daemon

_STOP_TIMEOUT_SECONDS = 10.0

log = logging.getLogger(__name__)


async def stop_job(launch_record: LaunchRecord) -> None:
    """Runs the CLI's stop command first, since its daemon treats a signalled worker as crashed."""
    if launch_record.job is None:
        return
    harness, processes = get_harness(launch_record.harness), _list_processes(launch_record)
    env = {
        name: value
        for name, value in strip_oko_variables(os.environ).items()
        if name not in harness.transcripts.root_variables
    }
    try:
        with trio.fail_after(_STOP_TIMEOUT_SECONDS):
            result = await trio.run_process(
                [*launch_record.program, *harness.driver.build_stop_args(launch_record.job)],
                env=harness.traits.strip_session_variables(env) | dict(launch_record.root_env),
                capture_stdout=True,
                stderr=STDOUT,
                check=False,
            )
        if result.returncode:
            log.info(
                "%s: stopping job %s printed %r", launch_record.name, launch_record.job, result.stdout[:500]
            )
    except (OSError, trio.TooSlowError) as error:
        log.warning("%s: stopping job %s failed: %r", launch_record.name, launch_record.job, error)
    async with trio.open_nursery() as nursery:
        for process in processes:
            nursery.start_soon(terminate_process, process)


def _list_processes(launch_record: LaunchRecord) -> list[psutil.Process]:
    """The worker and its descendants; none if `job_pid` has been reused."""
    processes = []
    with suppress(psutil.Error, OSError):
        if (
            (pid := launch_record.job_pid)
            and get_start_time(pid) <= (launch_record.ended_at or math.inf)
            and get_harness(launch_record.harness).traits.is_program(psutil.Process(pid).cmdline())
        ):
            for member in list_process_tree(pid, is_shared_daemon):
                with suppress(psutil.Error):
                    processes.append(psutil.Process(member))
    return processes

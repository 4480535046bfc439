"""Records agent exits, and finalizes the messages that were pending for those agents."""

import logging
from collections.abc import Sequence
from itertools import count

import trio

from oko.actors.registers import LaunchRegister, Registers
from oko.actors.registers.launches import STORE_RETRY_SECONDS
from oko.core.errors import Refusal
from oko.core.terminals import LaunchRecord
from oko.io.registers import delivery_recovery

log = logging.getLogger(__name__)


async def record_exits(
    registers: Registers, ended_launches: Sequence[LaunchRecord], task_status: trio.TaskStatus[None]
) -> None:
    """Reports started after the first attempt, and retries until success, as after a full disk."""
    for attempt in count():
        try:
            await registers.store.write(delivery_recovery.finalize_on_exit, ended_launches)
            await registers.launches.ask(LaunchRegister.store_launches, ended_launches)
        except Refusal as refusal:
            if not attempt:
                names = ", ".join(launch.name for launch in ended_launches)
                log.error("the exit of %s is not recorded yet: %s", names, refusal)
                task_status.started()
            await trio.sleep(STORE_RETRY_SECONDS)
        else:
            if not attempt:
                task_status.started()
            return

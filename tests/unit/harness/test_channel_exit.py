"""An agent's exit ends the wait for its channel to reconnect."""

import trio
import trio.testing

from oko.actors.terminals.channel import Channel
from oko.core.terminals import LaunchRecord
from oko.harness import get_harness


async def test_an_exit_ends_the_wait_for_a_connection(tmp_path, mock_clock):
    launch = LaunchRecord(id="t", name="a", harness="pi", cwd="/", started_at=0, has_channel=True)
    channel = Channel(get_harness("pi").driver.channel, launch, str(tmp_path), lambda _: True, lambda: None)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(channel.wait_until_connected)
        await trio.testing.wait_all_tasks_blocked()
        assert nursery.child_tasks

        channel.handle_agent_exit()
        await trio.testing.wait_all_tasks_blocked()
        assert not nursery.child_tasks

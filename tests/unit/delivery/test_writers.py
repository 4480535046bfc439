"""The dispatcher, a terminal's queue and its recovery write one delivery, on a mock clock."""

from contextlib import asynccontextmanager, closing
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import trio

from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.runtime import Actor, PriorityGate, detached, open_supervisor
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.delivery_queue import DeliveryQueue
from oko.actors.terminals.terminal import Terminal
from oko.core.delivery.records import SendPlan
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result
from oko.core.screen_state import Composer
from oko.io.registers import deliveries, delivery_recovery, undelivered, work
from oko.io.registers.delivery_recovery import RecoveredDeliveries
from tests.support.storage.memory_register import RECIPIENT, connect_memory_register

LONG_DELAY_SECONDS = 2 * Terminal.ask_timeout_seconds


class BatchingStore:
    """As in the work register, a transaction overtakes a result that waits for its batch."""

    def __init__(self, db):
        self.db = db

    async def write(self, change, *args):
        return change(self.db, *args)

    async def try_record_result(self, result):
        await trio.sleep(0.01)
        work.record_results(self.db, [result])
        return result


class QueueActor(Actor):
    ask_timeout_seconds = Terminal.ask_timeout_seconds

    def __init__(self, queue):
        self.queue = queue

    @detached
    async def deliver_message(self, handoff):
        return await self.queue.deliver_message(handoff)


class DeliveryScenario:
    """The agent takes `send_seconds` over a message, and `event` is its result."""

    def __init__(self, db, directory):
        self.db, self.store = db, BatchingStore(db)
        self.event, self.send_seconds, self.sent_ids = DeliveryEvent.PROVE, 1, []
        self.input_lock = trio.StrictFIFOLock()
        monitor = SimpleNamespace(
            input_lock=self.input_lock,
            launch=Mock(id="t", session="s", register_key="s", replaces=None),
            is_bound=True,
            process=SimpleNamespace(terminal_directory=str(directory)),
            wait_for_stable_screen=AsyncMock(return_value=Composer(busy=False)),
        )
        router = SimpleNamespace(
            can_use_channel=lambda *_: True,
            adapt_text=AsyncMock(side_effect=lambda message, _: message),
            find_blocking_reason=lambda *_: None,
            send_text=self._send_text,
        )
        tracker = Mock(
            wait_for_empty_composer=AsyncMock(),
            is_busy=lambda _: False,
            track_result=lambda _, result: result,
        )
        self.queue = DeliveryQueue(monitor, router, tracker, AsyncMock(), self.store, AsyncMock())

    async def _send_text(self, message, screen_state, *, is_busy):
        self.sent_ids.append(message.id)
        await trio.sleep(self.send_seconds)
        return build_delivery_result(self.event, message.id)

    @asynccontextmanager
    async def hold_input_lock(self, *, after_seconds=0):
        await trio.sleep(after_seconds)
        async with self.input_lock:
            yield

    async def dispatch_message(self):
        """Returns the status that the sender gets, once every writer has finished."""
        async with open_supervisor() as supervisor:
            actor = supervisor.spawn("terminal", QueueActor, self.queue)
            terminal = SimpleNamespace(ask=lambda _, handoff: actor.ask(QueueActor.deliver_message, handoff))
            fleet = Mock(activity={}, fan_out_gate=PriorityGate())
            terminals = SimpleNamespace(get_actor_to_write=AsyncMock(return_value=terminal))
            plan = SendPlan(sender="operator", text="Go", recipients=(RECIPIENT,))
            dispatcher = Dispatcher(Mock(), fleet, self.store, AsyncMock(), terminals, AsyncMock())
            _, (result,) = await dispatcher.dispatch_send(plan, [ResolvedTarget("s", None)])
            await trio.sleep(LONG_DELAY_SECONDS)
        return result.delivery

    def read_status(self):
        return deliveries.get_delivery(self.db, "M1").delivery


@pytest.fixture
def scenario(tmp_path, caplog):
    with closing(connect_memory_register()) as db:
        yield DeliveryScenario(db, tmp_path)
    assert [record.message for record in caplog.get_records("call")] == []  # no unlisted transition


@pytest.mark.parametrize(
    ("event", "expected_statuses", "is_undelivered"),
    [
        (DeliveryEvent.STOP_BEFORE_RETURN, ("typed", "typed"), False),
        (DeliveryEvent.ACCEPT, ("queued", "unknown"), True),
    ],
)
async def test_an_exit_is_recorded_after_the_result_of_the_message_in_progress(
    autojump_clock, scenario, nursery, event, expected_statuses, is_undelivered
):
    async def record_exit():
        async with scenario.hold_input_lock(after_seconds=0.5):
            await scenario.store.write(delivery_recovery.finalize_on_exit, [Mock(id="t", is_restarted=True)])

    scenario.queue.restore_state(RecoveredDeliveries())
    scenario.event = event
    nursery.start_soon(record_exit)

    assert (await scenario.dispatch_message(), scenario.read_status()) == expected_statuses
    assert bool(undelivered.list_targets(scenario.db)) == is_undelivered


async def test_a_message_whose_ask_timed_out_before_its_first_key_is_refused_and_never_sent(
    autojump_clock, scenario, nursery
):
    async def block_input(task_status):
        async with scenario.hold_input_lock():
            task_status.started()
            await trio.sleep(LONG_DELAY_SECONDS)

    scenario.queue.restore_state(RecoveredDeliveries())
    await nursery.start(block_input)

    assert (await scenario.dispatch_message(), scenario.read_status()) == ("refused", "refused")
    assert scenario.sent_ids == []


async def test_a_message_whose_ask_timed_out_later_gets_its_handlers_result(autojump_clock, scenario):
    scenario.queue.restore_state(RecoveredDeliveries())
    scenario.event, scenario.send_seconds = DeliveryEvent.STOP_BEFORE_RETURN, LONG_DELAY_SECONDS

    assert (await scenario.dispatch_message(), scenario.read_status()) == ("unknown", "typed")


async def test_a_message_that_was_recorded_before_a_recovery_is_sent_once(autojump_clock, scenario):
    scenario.event = DeliveryEvent.ACCEPT

    assert (await scenario.dispatch_message(), scenario.read_status()) == ("queued", "queued")
    assert scenario.sent_ids == ["M1"]

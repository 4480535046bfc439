import pytest
import trio
import trio.testing

from oko.actors.runtime import Actor, ActorDied, AskTimedOut, Backoff, Topic, detached, open_supervisor
from oko.core.errors import Refusal


class Counter(Actor):
    mailbox_size = 2
    ask_timeout_seconds = 5.0

    def __init__(self, recorded_start_times=None):
        self.count = 0
        if recorded_start_times is not None:
            recorded_start_times.append(trio.current_time())

    def add(self, increment):
        if increment < 0:
            raise Refusal("it only counts up")
        self.count += increment
        return self.count

    def crash(self):
        raise ZeroDivisionError("on purpose")

    async def sleep_in_mailbox(self, seconds):
        await trio.sleep(seconds)

    @detached
    async def sleep_detached(self, seconds):
        await trio.sleep(seconds)

    async def ask_actor(self, ref):
        await ref.ask(Counter.add, 1)


async def test_a_crash_fails_the_pending_ask_and_restarts_only_that_actor(autojump_clock):
    async with open_supervisor() as supervisor:
        crashing_actor, other_actor = supervisor.spawn("fragile", Counter), supervisor.spawn("other", Counter)
        await crashing_actor.ask(Counter.add, 1)
        await other_actor.ask(Counter.add, 1)

        with pytest.raises(ActorDied, match=r"fragile crashed .* on purpose"):
            await crashing_actor.ask(Counter.crash)

        assert (await crashing_actor.ask(Counter.add, 1), await other_actor.ask(Counter.add, 1)) == (1, 2)
        assert [(actor.name, actor.restarts) for actor in supervisor.list_statistics()] == [
            ("fragile", 1),
            ("other", 0),
        ]


async def test_a_refusal_does_not_crash_the_actor():
    async with open_supervisor() as supervisor:
        counter = supervisor.spawn("counter", Counter)
        await counter.ask(Counter.add, 1)

        with pytest.raises(Refusal, match="only counts up"):
            await counter.ask(Counter.add, -1)

        assert await counter.ask(Counter.add, 1) == 2


async def test_restart_delays_double_up_to_a_cap_and_reset_after_a_healthy_interval(autojump_clock):
    start_times = []
    async with open_supervisor(
        Backoff(initial_seconds=1, max_seconds=4, reset_after_seconds=30)
    ) as supervisor:
        counter = supervisor.spawn("counter", Counter, start_times)
        for lifetime_seconds in (0, 0, 0, 0, 30):
            await counter.ask(Counter.add, 0)
            await trio.sleep(lifetime_seconds)
            counter.tell(Counter.crash)
        await counter.ask(Counter.add, 0)

    assert start_times == [0, 1, 3, 7, 11, 42]


async def test_the_mailbox_is_bounded_and_the_ask_timeout_includes_queueing(autojump_clock):
    async with open_supervisor() as supervisor:
        counter = supervisor.spawn("counter", Counter)
        counter.tell(Counter.sleep_in_mailbox, 8)
        await trio.testing.wait_all_tasks_blocked()

        assert [counter.tell(Counter.add, 1) for _ in range(3)] == [True, True, False]
        with pytest.raises(AskTimedOut):
            await counter.ask(Counter.add, 100)

        assert trio.current_time() == 5
        assert await counter.ask(Counter.add, 0) == 2


async def test_a_detached_handler_blocks_no_message_and_fails_when_its_actor_stops(autojump_clock):
    async def ask_detached():
        with pytest.raises(ActorDied, match="has stopped"):
            await counter.ask(Counter.sleep_detached, 3)

    async with open_supervisor() as supervisor, trio.open_nursery() as nursery:
        counter = supervisor.spawn("counter", Counter)
        nursery.start_soon(ask_detached)
        await trio.testing.wait_all_tasks_blocked()

        assert (await counter.ask(Counter.add, 1), trio.current_time()) == (1, 0)
        supervisor.stop_actor(counter)


async def test_an_actor_that_asks_itself_crashes_and_does_not_deadlock():
    async with open_supervisor() as supervisor:
        counter = supervisor.spawn("counter", Counter)

        with pytest.raises(ActorDied, match="asked itself"):
            await counter.ask(Counter.ask_actor, counter)


async def test_a_slow_subscriber_is_dropped_and_the_publisher_never_blocks():
    topic = Topic()
    with topic.subscribe(backlog=2) as slow_subscription:
        for number in range(5):
            topic.publish_event(number)

        assert [number async for number in slow_subscription] == [0, 1]

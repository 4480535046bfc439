"""The rate limit of the messages that a host's executors send to their supervisors."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import trio
from trio.testing import MockClock

from oko.actors.teams.receiver import TeamReceiver
from oko.core.hosts.teams import PeerMessage
from oko.core.limits import MAX_HOST_MESSAGES_PER_MINUTE
from oko.core.roles import Role, RoleName


def test_messages_over_the_rate_limit_are_deferred_and_then_arrive_once_in_order():
    plans = []
    roles = {"x@dev": Role("x@dev", RoleName.EXECUTOR, "lead", "operator", "2027-01-01T00:00:00Z")}
    dispatcher = Mock(dispatch_send=AsyncMock(side_effect=lambda plan, _: plans.append(plan)))

    async def find_outcome(_query, key, _message_id):
        return any(plan.request_key == key for plan in plans)

    store = SimpleNamespace(read=find_outcome)
    receiver = TeamReceiver("dev", None, Mock(roles=roles), store, dispatcher, None)
    texts = [f"Text {index}" for index in range(MAX_HOST_MESSAGES_PER_MINUTE + 5)]
    messages = [PeerMessage(f"M{index}", "x", text) for index, text in enumerate(texts)]

    async def pull_messages():
        for delay_seconds, expected_count in ((0, len(texts) - 5), (59, len(texts) - 5), (2, len(texts))):
            await trio.sleep(delay_seconds)
            await receiver.receive_messages(messages, "machine")
            assert [plan.text for plan in plans] == texts[:expected_count]
            assert receiver.is_throttled == (expected_count < len(texts))

    trio.run(pull_messages, clock=MockClock(autojump_threshold=0))

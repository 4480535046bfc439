"""The inbox items of exits, undelivered texts and signs."""

import time

import pytest

from oko.core.delivery.state import DeliveryStatus
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import ExitReason
from tests.support.inbox import build_sign


@pytest.mark.parametrize(
    ("exit_reason", "exit_status", "turn_open", "expected_summaries"),
    [
        (ExitReason.LOST, -9, True, ["its process was killed by signal 9 during a turn"]),
        (ExitReason.EXITED, 3, False, ["its process exited with status 3"]),
        (ExitReason.EXITED, 0, True, ["its process exited with status 0 during a turn"]),
        (ExitReason.EXITED, 0, False, []),
        (ExitReason.ENDED, -15, True, []),
        (ExitReason.SHUT_DOWN, -15, True, []),
    ],
)
async def test_only_an_unrequested_exit_creates_a_died_item(
    fleet, exit_reason, exit_status, turn_open, expected_summaries
):
    fleet.set_activity(turn_open=turn_open)
    fleet.end_terminal(exit_reason, exit_status)
    assert [item.summary for item in await fleet.list_items()] == expected_summaries

    fleet.set_terminal(id="resumed")
    assert await fleet.list_items() == []


async def test_an_external_process_that_ends_during_a_turn_is_a_died_item_until_it_resumes(fleet):
    fleet.set_activity(turn_open=True, last_at=time.time() - 60)
    fleet.statuses.set_value(
        "a", ReportedStatus(ended_at=time.time() - 30, exit_detected_at=time.time() - 30)
    )
    assert await fleet.list_kinds() == ["died"]

    fleet.set_activity(turn_open=True)
    assert await fleet.list_items() == []


async def test_an_undelivered_text_is_an_item_and_part_of_the_died_item_but_not_a_sign(fleet):
    failure = FailedDelivery(
        id="M1",
        target="a",
        sender="operator",
        delivery=DeliveryStatus.REFUSED,
        cause="its agent ended",
        defect=None,
        excerpt="Then…",
        text="Then push.",
        failed_at=time.time(),
        is_notified=False,
    )
    fleet.end_terminal(ExitReason.LOST, -9)
    fleet.work.undelivered.set_value("a", (failure,))
    fleet.set_signs(build_sign("stopped with open work"))

    died_item, undelivered = await fleet.list_items()
    assert "M1" in died_item.detail
    assert undelivered.detail.endswith("Then push.")
    assert undelivered.command == "oko sessions resume a --text-of M1"

    fleet.work.undelivered.remove_key("a")
    assert await fleet.list_kinds() == ["died"]


async def test_a_sign_remains_when_read_and_is_removed_when_snoozed(fleet):
    fleet.set_signs(build_sign())
    await fleet.set_read()
    assert await fleet.list_kinds() == ["sign"]

    fleet.set_signs(build_sign(snoozed_until="2100-01-01T00:00:00Z"))
    assert await fleet.list_items() == []

"""The inbox items of a message whose host reports it several times."""

from contextlib import closing

import pytest
from attrs import evolve

from oko.core.callers import OPERATOR
from oko.core.delivery.records import Recipient, SendPlan
from oko.core.delivery.transitions import (
    HELD_STATE,
    PASTE_CLEARED_STATE,
    PASTED_STATE,
    REFUSED_STATE,
    SUBMITTED_STATE,
    UNKNOWN_STATE,
)
from oko.core.errors import Refusal
from oko.core.hosts.protocol import LinkedDelivery, RequestReport, RequestState
from oko.core.hosts.settlement import settle_delivery
from oko.io.registers import deliveries, remote_deliveries, undelivered, work
from oko.io.registers.database import Database
from oko.io.system.home import Home

RECIPIENT = Recipient(
    session="s@dev",
    terminal=None,
    follows_successor=True,
    is_executor=False,
    opening="",
    fingerprint="",
    coordinate=0,
    address="a",
)


def record_host_state(db, state, key="key"):
    (delivery,) = remote_deliveries.list_by_key(db, key)
    linked = LinkedDelivery(address="a", message="M7@dev", delivery=state.delivery, stage=state.stage)
    report = RequestReport(state=RequestState.STARTED, deliveries=(linked,))
    settlement = settle_delivery(delivery, report, {}, delivery.sent_at)
    remote_deliveries.record_settlements(db, [(delivery, settlement)], is_late=True)


@pytest.mark.parametrize(
    ("host_states", "expected_targets"),
    [
        pytest.param([UNKNOWN_STATE, REFUSED_STATE], ["s@dev"], id="refused after the host's recovery"),
        pytest.param([PASTED_STATE, PASTED_STATE], ["s@dev"], id="reported again after a reconnect"),
        pytest.param([PASTED_STATE, PASTE_CLEARED_STATE], ["s@dev"], id="cleared from the composer"),
        pytest.param([PASTED_STATE, SUBMITTED_STATE], [], id="submitted after all"),
        pytest.param([SUBMITTED_STATE, REFUSED_STATE], [], id="a proof is final"),
        pytest.param([HELD_STATE, REFUSED_STATE], [], id="a queued text is the host's to report"),
    ],
)
def test_a_failure_after_a_lost_reply_stays_in_the_inbox(tmp_path, host_states, expected_targets):
    with closing(Database(Home(str(tmp_path)))) as database:
        plan = SendPlan(sender=OPERATOR, text="Go", recipients=(RECIPIENT,))
        database.write(remote_deliveries.record_send, plan, "dev", "machine", "key")

        for state in host_states:
            database.write(record_host_state, state)

        assert database.read(undelivered.list_targets) == expected_targets
        expected_state = SUBMITTED_STATE if SUBMITTED_STATE in host_states else host_states[-1]
        record = database.read(deliveries.get_delivery, "M1")
        assert (record.delivery, record.stage) == expected_state


def test_a_failed_message_is_retryable_only_while_no_later_copy_may_have_arrived(tmp_path):
    def drain_failures(db):
        return work.drain_changes(db, include_events=False).undelivered["s@dev"]

    with closing(Database(Home(str(tmp_path)))) as database:
        plan = SendPlan(sender=OPERATOR, text="Go", recipients=(RECIPIENT,))
        retry_plan = evolve(plan, text_of="M1")
        database.write(remote_deliveries.record_send, plan, "dev", "machine", "key")
        database.write(record_host_state, REFUSED_STATE)
        assert database.write(drain_failures)[0].is_retryable

        database.write(remote_deliveries.record_send, retry_plan, "dev", "machine", "retry")
        (failure,) = database.write(drain_failures)
        assert not failure.is_retryable
        assert "its later copy M2 is unknown" in failure.describe_failure()
        with pytest.raises(Refusal, match="already sent again as M2"):
            database.write(remote_deliveries.record_send, retry_plan, "dev", "machine", "second retry")

        database.write(record_host_state, REFUSED_STATE, "retry")
        assert [failure.is_retryable for failure in database.write(drain_failures)] == [True, True]

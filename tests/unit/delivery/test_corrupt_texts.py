"""A stored text that has changed on disk is detected, and is never sent."""

from contextlib import closing

import pytest

from oko.core.delivery.records import Recipient, SendPlan
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint, matches_fingerprint
from oko.harness import load_harnesses
from oko.io.registers import deliveries, undelivered
from oko.io.registers.delivery_recovery import recover_terminal_deliveries
from tests.support.storage.memory_register import connect_memory_register

NORMALIZED_TEXT = "cafe\u0301\tand e\u200b\u0301"


@pytest.fixture(params=[b"Drop the table", b"Keep \xff\xfee table"], ids=["valid UTF-8", "invalid UTF-8"])
def db(request):
    """Holds M1, whose text is corrupt, and M2."""
    with closing(connect_memory_register()) as db:
        for text in ("Keep the table", "Report back"):
            recipient = Recipient(
                session="s",
                terminal="t",
                follows_successor=False,
                is_executor=False,
                opening="Hello. ",
                fingerprint=compute_fingerprint(f"Hello. {text}"),
                coordinate=0,
            )
            plan = SendPlan(sender="operator", text=text, recipients=(recipient,))
            (message,) = deliveries.record_send(db, plan, None, "2027-01-01T00:00:00Z")
            deliveries.record_results(db, [build_delivery_result(DeliveryEvent.HOLD, message.id)])
        db.execute("UPDATE sends SET text = CAST(? AS TEXT) WHERE id = 1", (request.param,))
        yield db


def test_recovery_reports_a_corrupt_held_text_and_retains_the_others(db):
    recovered_deliveries = recover_terminal_deliveries(db, "t", None)

    assert [message.text for message in recovered_deliveries.held_messages] == ["Hello. Report back"]
    (failure,) = undelivered.select_by_target(db, ["s"])["s"]
    assert (failure.id, failure.delivery) == ("M1", "refused")
    assert "corrupt" in failure.cause


def test_a_corrupt_text_is_listed_and_cannot_be_read_for_a_retry(db):
    assert deliveries.list_corrupt_ids(db) == ["M1"]
    assert deliveries.read_verified_text(db, "M2") == "Report back"
    with pytest.raises(Refusal, match="M1 is corrupt"):
        deliveries.read_verified_text(db, "M1")


@pytest.mark.parametrize("harness", load_harnesses())
def test_a_text_matches_the_fingerprint_of_its_typed_form(harness):
    typed_text = load_harnesses()[harness].driver.normalize_for_transcript(NORMALIZED_TEXT)

    assert matches_fingerprint(NORMALIZED_TEXT, compute_fingerprint(typed_text))
    assert not matches_fingerprint(NORMALIZED_TEXT.replace("and", "end"), compute_fingerprint(typed_text))

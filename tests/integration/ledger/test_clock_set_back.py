"""Background classification after the system clock was set back."""

import time

import pytest

from tests.support.ledger.ledgers import RULE_TEXT, Ledger
from tests.support.polling import poll_until


@pytest.mark.parametrize("is_role_last", [False, True])
def test_a_new_message_is_classified_and_the_history_is_not(oko, classifier_model, is_role_last):
    ledger = Ledger(oko)
    writer = ledger.create_session("Never send this history.", now=time.time() - 7200)
    writer.now = time.time() + 1800
    writer.add_user_message("Never send this either.").add_answer("Noted.").save()
    if is_role_last:
        classifier_model.serve_model(oko)
    oko.get_output("sessions", "role", "set", writer.session, "supervisor", "--by", "operator")
    if not is_role_last:
        classifier_model.serve_model(oko)

    writer.now = time.time() - 3600
    writer.add_user_message(RULE_TEXT).save()
    oko.get_output("up")

    assert poll_until(ledger.list_rule_texts, "the message to be classified") == [RULE_TEXT]
    assert [
        message["text"] for request in classifier_model.received_data for message in request.data["messages"]
    ] == [RULE_TEXT]

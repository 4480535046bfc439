"""The delivery life cycle: the table's own properties, and that the register follows it."""

from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from oko.core.delivery import transitions as states
from oko.core.delivery.records import SendPlan
from oko.core.delivery.transitions import TRANSITIONS, DeliveryEvent, DeliveryState, build_delivery_result
from oko.io.registers import deliveries, undelivered
from tests.support.storage.memory_register import RECIPIENT, connect_memory_register


def list_events(state):
    return [event for event, transition in TRANSITIONS.items() if state in transition.sources]


def find_reachable_states(state, excluded_events=()):
    reached_states, pending_states = {state}, [state]
    while pending_states:
        targets = {
            TRANSITIONS[event].target
            for event in list_events(pending_states.pop())
            if event not in excluded_events
        }
        pending_states += targets - reached_states
        reached_states |= targets
    return reached_states


def open_register():
    db = connect_memory_register()
    deliveries.record_send(
        db, SendPlan(sender="operator", text="Go", recipients=(RECIPIENT,)), None, "2027-01-01T00:00:00Z"
    )
    return closing(db)


def read_state(db):
    record = deliveries.get_delivery(db, "M1")
    return DeliveryState(record.delivery, record.stage)


def test_every_event_is_reachable_and_every_state_can_terminate():
    reachable_states = find_reachable_states(states.RECORDED_STATE)

    assert {transition.target for transition in TRANSITIONS.values()} == reachable_states
    for state in reachable_states:
        assert any(successor.stage == "done" for successor in find_reachable_states(state)), state
        assert state.stage != "done" or find_reachable_states(state) == {state}


def test_an_unconfirmed_message_is_never_released_again():
    for state in find_reachable_states(states.RECORDED_STATE):
        if state.stage == "awaited":  # a reclaimed message is never pasted a second time
            assert states.RELEASED_STATE not in find_reachable_states(state, [DeliveryEvent.RECLAIM]), state


@given(st.data())
def test_the_register_follows_each_path_and_lists_a_failed_queued_message(data):
    with open_register() as db:
        state, is_undelivered = read_state(db), False
        assert state == states.RECORDED_STATE
        for _ in range(8):
            if not list_events(state):
                break
            event = data.draw(st.sampled_from(list_events(state)))
            deliveries.record_results(db, [build_delivery_result(event, "M1")])

            previous_state, state = state, TRANSITIONS[event].target
            if state.delivery in ("submitted", "unconfirmed", "queued"):
                is_undelivered = False
            elif previous_state.delivery == "queued" and not state.delivery.is_successful:
                is_undelivered = True
            assert (read_state(db), bool(undelivered.list_targets(db))) == (state, is_undelivered)


@given(st.lists(st.sampled_from(DeliveryEvent), max_size=5))
def test_no_event_reverts_a_proven_delivery(events):
    with open_register() as db:
        for event in (DeliveryEvent.PROVE, *events):
            deliveries.record_results(db, [build_delivery_result(event, "M1")])

        assert read_state(db) == states.SUBMITTED_STATE


def test_a_failure_in_the_same_batch_hides_neither_a_proof_nor_a_queued_message():
    for event, expected_state in (
        (DeliveryEvent.PROVE, states.SUBMITTED_STATE),
        (DeliveryEvent.ACCEPT, states.REFUSED_STATE),
    ):
        with open_register() as db:
            results = [build_delivery_result(event, "M1"), build_delivery_result(DeliveryEvent.REFUSE, "M1")]
            deliveries.record_results(db, results)

            assert read_state(db) == expected_state
            assert bool(undelivered.list_targets(db)) == (event is DeliveryEvent.ACCEPT)


def test_an_unlisted_transition_is_stored_and_logged(caplog):
    with open_register() as db:
        deliveries.record_results(
            db, [build_delivery_result(event, "M1") for event in (DeliveryEvent.HOLD, DeliveryEvent.ACCEPT)]
        )

        assert read_state(db) == states.ACCEPTED_STATE
    assert caplog.messages == ["unlisted transition of M1, from queued/held to queued/awaited"]

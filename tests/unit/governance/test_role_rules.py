from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from oko.core.errors import Refusal
from oko.core.roles import (
    Role,
    RoleName,
    add_role,
    list_closed_roles,
    remove_role,
    transfer_roles,
    validate_roles,
)
from oko.core.times import format_time

SESSION_IDS = st.sampled_from("abcde")
ROLE_CHANGES = st.lists(
    st.tuples(st.sampled_from(["lead", "follow", "clear", "hand on"]), SESSION_IDS, SESSION_IDS)
)


def apply_change(roles, change, session, other_session, timestamp):
    if change == "clear":
        return remove_role(roles, session)
    if change == "hand on":
        return transfer_roles(roles, session, other_session, timestamp)
    if change == "lead" or session == other_session:
        return add_role(roles, Role(session, RoleName.SUPERVISOR, None, "operator", timestamp))
    return add_role(roles, Role(session, RoleName.EXECUTOR, other_session, "operator", timestamp))


@given(ROLE_CHANGES)
def test_every_executor_has_a_supervisor_and_the_history_records_each_past_role(changes):
    roles, history, supervisors_by_time = {}, [], {}
    for seconds, change in enumerate(changes):
        timestamp = format_time(seconds)
        with suppress(Refusal):
            updated_roles = apply_change(roles, *change, timestamp)
            history += list_closed_roles(roles, updated_roles, timestamp)
            roles = updated_roles
        supervisors_by_time[timestamp] = {session: role.supervisor for session, role in roles.items()}
        validate_roles(list(roles.values()))
        assert all(
            roles[listed_role.supervisor].role is RoleName.SUPERVISOR
            for listed_role in roles.values()
            if listed_role.supervisor
        )

    for timestamp, expected_supervisors in supervisors_by_time.items():
        active_roles = [
            listed_role
            for listed_role in history
            if listed_role.recorded_at <= timestamp < listed_role.closed_at
        ]
        active_roles += [
            listed_role for listed_role in roles.values() if listed_role.recorded_at <= timestamp
        ]
        assert sorted(
            (listed_role.session, listed_role.supervisor) for listed_role in active_roles
        ) == sorted(expected_supervisors.items())

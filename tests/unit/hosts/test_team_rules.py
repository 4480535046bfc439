"""The pure rules of teams across machines."""

import pytest

from oko.core.attention.actions import MethodCall
from oko.core.attention.ranking import Sign
from oko.core.errors import Refusal
from oko.core.hosts.signs import localize_record_ids, rebuild_signs
from oko.core.hosts.teams import PeerExecutor, find_successor, plan_transfers
from oko.core.roles import Role, RoleName, list_closed_roles, require_assignable_supervisor, transfer_roles
from oko.io.storage.attention_files import load_attention_declaration
from oko.io.system.home import Home


def test_a_role_moves_only_from_a_replaced_key_and_never_multiplies():
    def plan(*pairs):
        return plan_transfers({"a", "b"}, [PeerExecutor(key, "peer:1", previous) for key, previous in pairs])

    assert plan(("c", "a"), ("b", None)) == {"a": "c"}
    assert len(plan(("c", "a"), ("d", "a"))) == 1
    assert plan(("c", "a"), ("a", None)) == plan(("c", "unrecorded")) == plan(("b", "a")) == {}


def test_the_history_leads_from_a_cleared_session_to_its_successor():
    roles, history = {"a": Role("a", RoleName.EXECUTOR, "peer:1", "operator", "2027-01-01T00:00:00Z")}, []
    for second, (old_session, new_session) in enumerate(("ab", "bc"), 1):
        timestamp = f"2027-01-01T00:00:0{second}Z"
        new_roles = transfer_roles(roles, old_session, new_session, timestamp)
        roles, history = new_roles, history + list_closed_roles(roles, new_roles, timestamp)

    assert find_successor("a", roles, history) == "c"
    assert find_successor("a", {}, history + list_closed_roles(roles, {}, "2027-01-01T00:00:09Z")) is None


def test_only_its_own_machine_names_a_peer_as_a_supervisor():
    require_assignable_supervisor({}, "peer:1", "peer:1")
    for peer_key in (None, "peer:2"):
        with pytest.raises(Refusal, match="another machine"):
            require_assignable_supervisor({}, "peer:1", peer_key)


def test_record_ids_are_named_from_this_machine():
    assert localize_record_ids("D1, I2@mac, M3@box, MD5", "dev", "mac") == "D1@dev, I2, M3@box, MD5"


@pytest.mark.parametrize(
    ("method", "params", "expected_command"),
    [
        ("sessions.send", {"id": "a", "defect": "D2@mac"}, "oko sessions send a@dev --defect D2"),
        ("sessions.send", {"id": "a,near", "defect": "D2"}, "oko sessions send a_near@dev --defect D2@dev"),
        ("work.merge", {"ids": ["a"], "resolve": True}, "oko merge a@dev --resolve"),
        ("sessions.send", {"executorsOf": "lead", "id": "a"}, "oko sessions screen a@dev"),
        ("work.remove", {"ids": ["a"], "discard": True}, "oko sessions screen a@dev"),
        ("work.remove", {"ids": []}, "oko sessions screen a@dev"),
        ("service.stop", {}, "oko sessions screen a@dev"),
    ],
)
def test_a_hosts_sign_gets_an_action_that_is_built_here(tmp_path, method, params, expected_command):
    signs = [
        Sign(name, "x\n\x1b[2J", "Delete it all: rm -r ~", "rm -r ~", MethodCall(method, params), "1")
        for name in ("looping", "undeclared")
    ]

    (sign,) = rebuild_signs(signs, "a@dev", "dev", "mac", load_attention_declaration(Home(str(tmp_path))))

    assert (sign.command, sign.action) == (expected_command, f"Run: {expected_command}")
    assert sign.evidence.isprintable()

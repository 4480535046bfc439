"""The terminal UI's pure model: rows, selection, keys, the editor and the answer guard."""

import re
from pathlib import Path

import pytest

from oko.core.inbox.items import InboxKind
from oko.tui.model.editor import Editor
from oko.tui.model.fleet import KIND_ORDER, Delivery, Fleet, RowChange, is_dismissible
from oko.tui.model.guard import ARMING_DELAY_SECONDS, KEY_REPEAT_DELAY_SECONDS, AnswerGuard
from oko.tui.model.keymap import ACTIONS, Keymap
from oko.tui.model.listing import Listing
from tests.support.tui.fake_feed import build_agent, build_item


def build_listing(agents, items=()):
    fleet = Fleet()
    fleet.load_snapshot({"agents": agents, "inbox": items})
    (listing := Listing(fleet)).rebuild_rows()
    return fleet, listing


def list_labels(listing):
    labels = (" " * row.depth + row.record["name"] if row.record else row.text for row in listing.rows)
    return list(filter(None, labels))


def test_the_clients_copy_of_the_inbox_kinds_matches_the_service():
    assert tuple(InboxKind) == KIND_ORDER
    assert [is_dismissible({"kind": kind}) for kind in InboxKind] == [
        kind.is_removed_when_read for kind in InboxKind
    ]


def test_items_precede_agents_which_are_grouped_by_repository_and_supervisor():
    agents = [build_agent(name) for name in ("z", "a10", "a2")] + [
        build_agent("b", repository="worktree", supervisor="s-z"),
        build_agent("orphan", repository="api", supervisor="s-absent"),
        build_agent("gone", "ended"),
    ]
    items = [
        build_item("a2", "finished"),
        build_item("a10", "finished", read=True),
        build_item("z", "permission", minute=2),
        build_item("b", "permission", minute=1, read=True),
    ]
    _, listing = build_listing(agents, items)

    assert list_labels(listing) == ["Inbox", "b", "z", "a2", "api", "orphan", "shop", "a2", "a10", "z", " b"]


def test_the_selection_remains_with_its_agent_when_rows_are_inserted_above_it():
    """agent-deck#3282."""
    fleet, listing = build_listing([build_agent("m"), build_agent("n")])
    listing.move_selection(1)

    fleet.update_agent({"key": "s-a", **build_agent("a")})
    fleet.update_item(build_item("a", "permission"))
    listing.rebuild_rows()

    assert listing.selected_row.key == "agent s-n"


def test_an_unchanged_selection_moves_to_each_item_and_then_to_the_last_items_agent():
    fleet, listing = build_listing([build_agent(name) for name in "abc"])
    events = [build_item("c", "plan"), build_item("b", "permission")]
    events += [{"id": "plan-c", "gone": True}, {"id": "permission-b", "gone": True}]
    selected_keys = []
    for event in events:
        fleet.update_item(event)
        listing.rebuild_rows()
        selected_keys.append(listing.selected_row.key)

    assert selected_keys == ["item plan-c", "item plan-c", "item permission-b", "agent s-b"]


def test_after_the_last_dialog_the_selection_returns_to_a_skipped_one():
    items = [build_item(name, "permission", request="ls") for name in "abc"]
    fleet, listing = build_listing([], [*items, build_item("d", "finished")])
    listing.move_selection(1)
    for name, expected_key in (("b", "item permission-c"), ("c", "item permission-a")):
        fleet.update_item({"id": f"permission-{name}", "gone": True})
        listing.rebuild_rows()
        assert listing.selected_row.key == expected_key


def test_the_selection_follows_a_terminal_into_its_first_session():
    fleet, listing = build_listing([build_agent("a"), build_agent("m", session=None), build_agent("z")])
    listing.move_selection(1)

    fleet.update_agent({"key": "t-m", "gone": True})
    for name in "bm":
        fleet.update_agent({"key": f"s-{name}", **build_agent(name)})
    listing.rebuild_rows()

    assert listing.selected_row.key == "agent s-m"


def test_next_cycles_through_the_items_only():
    _, listing = build_listing([build_agent("a")], [build_item("a", "plan"), build_item("b", "died")])
    keys = [listing.select_next_item() and listing.selected_row.key for _ in range(2)]
    assert keys == ["item died-b", "item plan-a"]


def test_mark_all_selects_the_filtered_agents_that_have_a_terminal():
    agents = [
        build_agent("a", title="Fix Cart"),
        build_agent("b", title="cart", terminal=None),
        build_agent("c"),
    ]
    _, listing = build_listing(agents)
    listing.filter_text = "CART shop"
    listing.rebuild_rows()

    listing.toggle_all_marks()
    assert listing.marks == {"s-a"}
    listing.toggle_all_marks()
    assert listing.marks == set()


def test_only_a_change_that_can_move_a_row_is_a_change_of_position():
    fleet, _ = build_listing([build_agent("a")])
    agents = [build_agent("a", tokens={"input": 5}), build_agent("a", "working"), build_agent("a", "ended")]
    changes = [fleet.update_agent({"key": "s-a", **agent}) for agent in agents]
    assert changes == [RowChange.NONE, RowChange.TEXT, RowChange.POSITION]


def test_a_delivery_event_that_precedes_the_response_is_not_overwritten():
    fleet = Fleet()
    fleet.deliveries["s-a"] = Delivery()
    fleet.update_delivery({"id": "M1", "target": "s-a", "delivery": "submitted", "stage": "done"})
    fleet.record_send_result("s-a", "queued", "M1")
    assert fleet.deliveries["s-a"].status == "submitted"


def test_an_override_removes_its_key_from_the_default_action():
    keymap = Keymap({"deny_with_reason": ["d", "ctrl+d"], "end": []})
    assert [keymap.find_action(key) for key in ("d", "D", "X", "a")] == [
        "denyWithReason",
        None,
        None,
        "allow",
    ]
    assert keymap.format_key("deny") == ""


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"alow": ["y"]}, "'alow' is not one of allow, deny"),
        ({"allow": ["control-y"]}, "'control-y' is not a character"),
        ({"allow": ["y"], "deny": ["y"]}, "bound to both allow and deny"),
        ({"allow": ["1"]}, "`choose` must be set too"),
    ],
)
def test_an_invalid_override_is_refused(overrides, message):
    with pytest.raises(ValueError, match=message):
        Keymap(overrides)


def test_every_action_has_its_default_keys_and_is_documented():
    documented_names = re.findall(r"`(\w+)`", (Path(__file__).parents[3] / "docs/ui.md").read_text())
    for action in ACTIONS:
        assert Keymap().get_keys(action.name) == action.keys
        assert action.name in documented_names


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        (["ctrl+w", "x"], "one x"),
        (["home", "backspace", "delete", "ctrl+right", "ctrl+k"], "ne"),
        (["ctrl+left", "ctrl+u", "ctrl+j", "f5"], "\ntwo"),
        (["up"], "earlier"),
        (["up", "up", "down"], "one two"),
    ],
)
def test_editor_keys(keys, expected_text):
    editor = Editor("one two", ["earlier"])
    for key in keys:
        editor.apply_key(key)
    assert editor.text == expected_text


def paint_request(guard, now, offset=0, height=10, line_count=10):
    start = guard.limit_offset(offset, line_count)
    guard.set_viewport((start, start + height, line_count))
    guard.record_paint(now)


def test_a_request_that_the_user_selected_is_armed_by_its_paint():
    guard = AnswerGuard()
    guard.set_target("a", 1, is_user_choice=True)
    assert not guard.accepts_key(5)
    paint_request(guard, 2)
    assert (guard.accepts_key(1.9), guard.accepts_key(2)) == (False, True)


@pytest.mark.parametrize("is_user_choice", [False, True])
def test_a_target_that_changed_without_user_input_is_armed_after_the_delay(is_user_choice):
    guard = AnswerGuard()
    guard.record_inbox_change(0.9 if is_user_choice else -10)
    guard.set_target("a", 1, is_user_choice=is_user_choice)
    paint_request(guard, 2)
    armed_at = 2 + ARMING_DELAY_SECONDS
    assert (guard.accepts_key(armed_at - 0.01), guard.accepts_key(armed_at)) == (False, True)


def test_a_key_that_is_held_down_never_answers():
    guard = AnswerGuard()
    guard.set_target("a", 0)
    paint_request(guard, 0)
    for pressed_at in (repeat_index / 10 for repeat_index in range(50)):
        assert not guard.accepts_key(pressed_at)
        guard.record_refused_key(pressed_at)


@pytest.mark.parametrize(("key", "next_pressed_at"), [("2", 3.1), ("1", 3 + KEY_REPEAT_DELAY_SECONDS)])
def test_a_held_key_answers_only_the_first_question(key, next_pressed_at):
    guard = AnswerGuard()
    guard.record_key("1", 0)
    guard.record_answer()
    guard.set_target("second question", 0, is_user_choice=True)
    paint_request(guard, 0)
    for pressed_at in (0.66, *(repeat_index / 10 for repeat_index in range(7, 31))):
        guard.record_key("1", pressed_at)
        assert not guard.accepts_key(pressed_at)

    guard.record_key(key, next_pressed_at)
    assert guard.accepts_key(next_pressed_at)


def test_events_produce_the_same_counts_and_rows_as_a_snapshot_of_their_result():
    fleet, listing = build_listing([build_agent(name) for name in "abc"], [build_item("a", "finished")])
    agents = [build_agent("a", "working"), build_agent("b")]
    items = [build_item("a", "finished", read=True), build_item("b", "plan", request="Second", minute=2)]
    for event in ({"key": "s-a", **agents[0]}, {"key": "s-c", "gone": True}):
        fleet.update_agent(event)
    listing.rebuild_rows()
    events = [build_item(name, "plan", request="First") for name in "bc"]
    for event in (*events, *items, {"id": "plan-c", "gone": True}):
        assert fleet.update_item(event) is RowChange.POSITION
        listing.rebuild_rows(preserves_agent_rows=True)

    expected_fleet, expected_listing = build_listing(agents, items)
    for name in ("state_counts", "pending_count", "sorted_items", "dialog_items"):
        assert getattr(fleet, name) == getattr(expected_fleet, name)
    assert [row.key for row in listing.rows] == [row.key for row in expected_listing.rows]
    assert fleet.update_item(items[1] | {"summary": "Other"}) is RowChange.TEXT


def test_a_long_request_is_armed_only_after_every_line_was_painted():
    guard = AnswerGuard()
    guard.set_target("a", 0, is_user_choice=True)
    paint_request(guard, 1, 0, line_count=30)
    paint_request(guard, 2, 20, line_count=30)  # limited to the second page
    assert not guard.accepts_key(3)
    paint_request(guard, 4, 20, line_count=30)
    assert guard.accepts_key(4)


def test_next_moves_to_a_more_urgent_item_that_arrived_above_the_selection():
    fleet, listing = build_listing([], [build_item(name, "finished") for name in "ab"])
    fleet.update_item(build_item("c", "permission"))
    listing.rebuild_rows()
    listing.select_next_item()
    assert listing.selected_row.key == "item permission-c"


def test_the_selected_agent_remains_listed_while_it_is_ended_as_during_a_restart():
    fleet, listing = build_listing([build_agent(name) for name in "ab"])
    fleet.update_agent({"key": "s-a", **build_agent("a", "ended")})
    listing.rebuild_rows()
    assert listing.selected_row.key == "agent s-a"

    listing.move_selection(1)
    listing.rebuild_rows()
    assert [row.key for row in listing.rows if row.key] == ["agent s-b"]


def test_the_selection_leaves_an_ended_session_for_the_next_session_of_its_terminal():
    fleet, listing = build_listing([build_agent(name) for name in "ab"])
    fleet.update_agent({"key": "s-a", **build_agent("a", "ended")})
    fleet.update_agent({"key": "s-new", **build_agent("z", session="s-new", terminal="t-a")})
    listing.rebuild_rows()

    assert listing.selected_row.key == "agent s-new"

"""System clock changes between commands."""

import json
from pathlib import Path

import pytest

from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.ledger.ledgers import Ledger

LIBFAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)

pytestmark = [pytest.mark.linux, pytest.mark.skipif(not LIBFAKETIME, reason="libfaketime is not installed")]


def build_clock_options(day):
    clock = {"FAKETIME": f"@2030-01-{day:02} 12:00:00", "TZ": "UTC", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    # A faked mtime would make Python recompile each module, and invalidate its bytecode for other processes.
    return {"env": {"LD_PRELOAD": str(LIBFAKETIME), "NO_FAKE_STAT": "1", **clock}}


def test_a_role_interval_never_ends_before_its_start(oko):
    session = Ledger(oko).create_session("Hello.").session
    for day in (20, 10, 30):
        oko.get_output(
            "sessions", "role", "set", session, "supervisor", "--by", "operator", **build_clock_options(day)
        )

    intervals = json.loads((oko.state / "session-role-history.json").read_text())["intervals"]

    assert [(interval["recordedAt"][8:10], interval["closedAt"][8:10]) for interval in intervals] == [
        ("20", "20"),
        ("10", "30"),
    ]


def test_the_daily_call_count_persists_when_the_clock_returns_to_a_day(oko):
    with FakeChatCompletions() as judge:
        judge.serve_model(oko, "--daily-calls", "1")
        exit_codes = [
            oko.run("model", "probe", **build_clock_options(day)).returncode for day in (20, 21, 20)
        ]

    assert (exit_codes, len(judge.received_data)) == ([0, 0, 1], 2)


def test_rule_order_is_preserved_when_the_clock_is_set_back(oko):
    writer = (
        Ledger(oko).create_session("Never push.").advance_clock(-3600).add_user_message("Always push.").save()
    )
    for number in (2, 1):
        oko.get_output("tasks", "kind", writer.session, number, "rule", "--sweep")

    assert Ledger(oko).list_rule_texts() == ["Never push.", "Always push."]

"""Durations and dates as users type them."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from oko.core.errors import UsageError
from oko.core.times import parse_time
from tests.support.transcripts.readers import search_match_texts
from tests.support.transcripts.writers import ClaudeWriter

UTC_PLUS_8 = {"TZ": "CST-8"}
SERVER_FLAGS = ("--url", "http://127.0.0.1:1", "--model", "m")


def get_start_time(oko, *arguments, **options):
    return oko.get_json("work", "progress", *arguments, **options)["since"]


def test_a_duration_is_accepted_in_common_formats(oko):
    oko.get_output("up")
    for text in ("90", "1m30s", "1M 30S", "1.5 min", "1 minute and 30 seconds", "0:01:30", "90000ms"):
        assert oko.get_json("model", "set", *SERVER_FLAGS, "--deadline", text)["model"]["deadline"] == 90, (
            text
        )


def test_every_duration_flag_accepts_a_compound_duration(oko):
    oko.start("a")

    assert "nothing to snooze" in oko.run_expecting_error(
        "sessions", "attention", "snooze", "a", "--for", "1h30m"
    )
    oko.get_output("sessions", "wait", "a", "--until", "idle", "--timeout", "1m30s")
    oko.get_output("wait", "--due", "1h30m", "--", "true")
    oko.get_output("tasks", "rules", "--open", "--hours", "1h30m")
    assert len(oko.get_json("sessions", "agents", "--hours", "1h30m")["sessions"]) == 1
    assert time.time() - parse_time(get_start_time(oko, "--hours", "1h30m")) == pytest.approx(5400, abs=30)


@pytest.mark.parametrize(
    ("text", "cause"), [("1:30", "is ambiguous"), ("1h30", "such as 90s"), ("-5m", "got -5m")]
)
def test_an_invalid_duration_is_a_usage_error(oko, text, cause):
    assert cause in oko.run_expecting_error("wait", "--due", text, "--", "true", code=2)


def test_socket_parameters_accept_the_same_values(oko):
    oko.env |= UTC_PLUS_8
    oko.start("a")

    assert oko.call("sessions.wait", ids=["a"], until="idle", timeout="1m30s")["met"]
    assert oko.call("tasks.rules", open=True, hours="1h30m")["rules"] == []
    since_time = oko.call("work.progress", hours="1h30m")["since"]
    assert time.time() - parse_time(since_time) == pytest.approx(5400, abs=30)
    assert oko.call("reflection.report", since="5 Jan 2026")["since"] == "2026-01-04T16:00:00.000Z"
    with pytest.raises(UsageError, match=r"takes a duration.*got soon.*timeout"):
        oko.call("sessions.wait", ids=["a"], until="idle", timeout="soon")


def test_a_declaration_accepts_durations(oko):
    oko.write("declarations/attention.json", {"activityHours": "1h30m", "stalledCall": {"floor": "2m"}})

    assert time.time() - parse_time(get_start_time(oko)) == pytest.approx(5400, abs=30)


def test_a_date_is_resolved_in_the_time_zone_of_the_command_not_the_service(oko):
    oko.get_output("up", env={"TZ": "UTC0"})
    expected_times = {
        "2026-01-25": "2026-01-24T16:00",
        "2026/1/25": "2026-01-24T16:00",
        "25.01.2026": "2026-01-24T16:00",
        "1/25/2026": "2026-01-24T16:00",
        "Jan 25, 2026 2:30 PM": "2026-01-25T06:30",
        "Sun Jan 25 14:30:00 CST 2026": "2026-01-25T06:30",
        "2026-01-25 14:30 UTC": "2026-01-25T14:30",
        "1769351400": "2026-01-25T14:30",
    }
    for text, expected_time in expected_times.items():
        assert get_start_time(oko, "--since", text, env=UTC_PLUS_8) == f"{expected_time}:00.000Z", text


def test_gmt_is_not_local_time_during_british_summer_time(oko):
    since_time = get_start_time(
        oko, "--since", "1 July 2026 12:00 GMT", env={"TZ": "GMT0BST,M3.5.0/1,M10.5.0"}
    )

    assert since_time == "2026-07-01T12:00:00.000Z"


def test_relative_dates_count_from_now(oko):
    offset_hours = 12 - datetime.now(UTC).hour  # a zone in which midnight is hours away
    env = {"TZ": f"NOON{-offset_hours:+}"}
    now = datetime.now(timezone(timedelta(hours=offset_hours)))
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    oko.get_output("up")

    for text, expected_value in {
        "yesterday": midnight - 86400,
        "Today": midnight,
        "09:30:00": midnight + 9.5 * 3600,
        "1h30m": now.timestamp() - 5400,
        "3 days ago": now.timestamp() - 3 * 86400,
    }.items():
        assert parse_time(get_start_time(oko, "--since", text, env=env)) == pytest.approx(
            expected_value, abs=60
        ), text


@pytest.mark.parametrize(("short_duration", "long_duration"), [("1mo", "1 month ago"), ("2y", "2 years ago")])
def test_months_and_years_count_from_today_with_or_without_ago(oko, short_duration, long_duration):
    env = {"TZ": f"NOON{datetime.now(UTC).hour - 12:+}"}  # a zone in which midnight is hours away
    oko.get_output("up")

    assert get_start_time(oko, "--since", short_duration, env=env) == get_start_time(
        oko, "--since", long_duration, env=env
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [("01/05/2027", "write 2027-01-05 or 2027-05-01"), ("2027-13-01", "takes a date"), ("5", "takes a date")],
)
def test_an_ambiguous_or_invalid_date_is_a_usage_error(oko, text, cause):
    assert cause in oko.run_expecting_error("sessions", "search", "x", "--since", text, code=2)


def test_search_accepts_a_date_that_messages_refuses(oko):
    ClaudeWriter(oko.home, "one").add_user_message("word early").advance_clock(86400).add_answer(
        "word late"
    ).save()

    assert search_match_texts(oko, "word", "--since", "2026-01-02") == ["word late"]
    assert "takes an RFC 3339 time" in oko.run_expecting_error(
        "sessions", "messages", "one", "--since", "today", code=2
    )


@pytest.mark.parametrize("text", ["2026-01-31", "31 January 2026"])
def test_a_ruling_retains_its_calendar_date_in_any_time_zone(oko, text):
    ruling = ("--text", "No SSH", "--subject", "no-ssh", "--by", "operator", "--said-at", text)

    assert "said on 2026-01-31" in oko.get_output("rulings", "record", *ruling, env=UTC_PLUS_8)


def test_common_values_import_no_parser_library(oko):
    script = (
        "import json, sys; from oko.cli import parser; parser.parse_seconds('5m'); "
        "parser.normalize_date('2027-01-05'); parser.normalize_date('2h'); "
        "print(json.dumps(list(sys.modules)))"
    )

    modules = json.loads(subprocess.check_output([sys.executable, "-c", script], env=oko.env))

    assert {"dateparser", "pytimeparse"}.isdisjoint(modules)

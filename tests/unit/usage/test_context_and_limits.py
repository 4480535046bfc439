"""Context use and usage limits, from what each CLI reports locally."""

import subprocess
import sys

import pytest

from oko.core.agents import UsageSummary
from oko.core.limit_windows import select_current_windows
from oko.core.text import format_cost
from oko.core.times import format_time
from oko.core.usage.prices import ModelOverride
from oko.harness.extension import ExtensionProtocol
from tests.support.transcripts.usage import add_claude_response, add_token_count
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, PiWriter
from tests.support.usage import read_logs, summarize_writers


def test_a_session_with_no_request_has_no_cost_and_no_context(tmp_path):
    assert summarize_writers(ClaudeWriter(tmp_path).add_user_message("go")) == UsageSummary(None, None)


def test_a_cost_that_omits_an_unpriced_model_is_marked(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=150_000)
    complete = summarize_writers(claude)
    partial = summarize_writers(add_claude_response(claude, "m2", model="local-7b", input_tokens=1000))

    assert (complete.has_unpriced, partial.has_unpriced, partial.cost) == (False, True, complete.cost)
    assert format_cost(partial.cost, has_unpriced=True) == f"{format_cost(complete.cost)}+"


def test_the_context_is_the_prompt_of_the_main_conversations_last_request(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=150_000)
    add_claude_response(
        claude, "m2", input_tokens=1000, cache_read_input_tokens=40_000, cache_creation_input_tokens=9000
    )
    add_claude_response(claude, "sub-agent", input_tokens=10, record_fields={"isSidechain": True})

    assert summarize_writers(claude.add_provider_error("overloaded")).context_percent == 25


def test_the_context_is_unknown_from_a_compaction_until_the_next_request(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=100_000)
    codex = add_token_count(CodexWriter(tmp_path), 100_000, context_window=200_000)
    pi = PiWriter(tmp_path).add_message("assistant", model="claude-sonnet-4-5", usage={"input": 100_000})
    for writer in claude, codex, pi:
        assert summarize_writers(writer).context_percent == 50
        assert summarize_writers(writer.compact("summary")).context_percent is None

    assert summarize_writers(add_claude_response(claude, "m2", input_tokens=2000)).context_percent == 1


def test_a_session_with_a_1m_window_does_not_remain_at_100_percent(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=150_000)
    assert summarize_writers(claude, reported_window=1_000_000).context_percent == 15

    assert summarize_writers(add_claude_response(claude, "m2", input_tokens=300_000)).context_percent == 30
    add_claude_response(claude.compact("summary"), "m3", input_tokens=100_000)
    assert summarize_writers(claude).context_percent == 10


def test_the_window_is_the_override_then_the_reported_one_then_the_tables(tmp_path):
    codex = add_token_count(CodexWriter(tmp_path).record("turn_context", model="gpt-5.1"), 40_000)
    assert summarize_writers(codex).context_percent == 10

    add_token_count(codex, 50_000, context_window=250_000)
    assert summarize_writers(codex).context_percent == 20
    overrides = {"gpt-5.1": ModelOverride(context_window=100_000)}
    assert summarize_writers(codex, overrides=overrides).context_percent == 50


def list_windows(codex, now):
    ((_, log),) = read_logs(codex)
    windows = select_current_windows(log.limits.values(), now)
    return [(window.name, window.used_percent) for window in windows]


def test_a_codex_window_is_named_by_its_length_and_dropped_after_its_reset(tmp_path):
    codex = CodexWriter(tmp_path)
    now = codex.now
    weekly_limit = {"used_percent": 12.0, "window_minutes": 10080, "resets_at": now + 86400}
    add_token_count(codex, 10, rate_limits={"primary": weekly_limit | {"used_percent": 11.0}})
    five_hour_limit = {"used_percent": 80, "window_minutes": 299, "resets_in_seconds": 600}
    codex.add_event(
        "token_count", info=None, rate_limits={"primary": weekly_limit, "secondary": five_hour_limit}
    )
    add_token_count(
        codex, 20, rate_limits={"limit_id": "other", "limit_name": "Spark", "primary": weekly_limit}
    )

    assert list_windows(codex, now + 60) == [("5h", 80), ("7d", 12), ("Spark 7d", 12)]
    assert list_windows(codex, now + 700) == [("7d", 12), ("Spark 7d", 12)]
    assert list_windows(codex, now + 86400) == []


@pytest.mark.parametrize("rate_limits", ["full", {"primary": {"used_percent": "all"}}, {"primary": None}])
def test_unknown_codex_limits_do_not_lose_the_tokens(tmp_path, rate_limits):
    codex = add_token_count(CodexWriter(tmp_path), 1000, context_window=2000, rate_limits=rate_limits)

    assert (list_windows(codex, codex.now), summarize_writers(codex).context_percent) == ([], 50)


def test_the_claude_channel_reports_the_window_and_the_limits():
    protocol = ExtensionProtocol()
    limits = [
        {"kind": "five_hour", "percentUsed": 23.5, "resetsAt": format_time(5000)},
        {"kind": "spend_limit", "percentUsed": 104},
    ]
    usage = {"harness": "claude", "session": "s", "measuredAt": 1000, "contextWindow": 200_000}
    protocol.receive_message({"session": "s", "usage": usage | {"rateLimits": limits}})
    reading = protocol.state.usage_reading

    assert reading.context_window == 200_000
    assert [(window.name, window.used_percent, window.resets_at) for window in reading.limits] == [
        ("5h", 23.5, 5000),
        ("spend_limit", 104, None),
    ]
    protocol.receive_message({"session": "s", "usage": usage | {"rateLimits": "none"}})
    assert protocol.state.usage_reading is None


def test_pricing_uses_no_network_and_only_a_lookup_imports_the_table():
    program = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
import oko.service.handlers.usage
from oko.core.usage.prices import PriceKey
from oko.io.usage.price_table import look_up_prices
assert "genai_prices" not in sys.modules
assert look_up_prices(PriceKey("gpt-5.1")).periods
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env={})

    assert (process.returncode, process.stderr) == (0, "")

"""Each request is priced at its own rate. The expected rates are the providers' list prices."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from oko.core.errors import Refusal
from oko.core.times import parse_time
from oko.core.usage.prices import ModelOverride, PriceKey
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from oko.io.usage import price_table
from tests.support.transcripts.usage import add_claude_response, add_token_count
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter, PiWriter
from tests.support.usage import open_cache, sum_groups, summarize_writers


def test_a_one_hour_cache_write_costs_twice_the_input_rate(tmp_path):
    cache_lifetimes = {"ephemeral_5m_input_tokens": 40_000, "ephemeral_1h_input_tokens": 60_000}
    claude = add_claude_response(
        ClaudeWriter(tmp_path), "m1", cache_creation_input_tokens=100_000, cache_creation=cache_lifetimes
    )
    writers = [claude]
    for writer, usage in (
        (PiWriter(tmp_path), {"cacheWrite1h": 60_000}),
        (OmpWriter(tmp_path), {"cttl": {"ephemeral1h": 60_000}}),
    ):
        writer.add_message("assistant", model="claude-sonnet-4-5", usage={"cacheWrite": 100_000, **usage})
        writers.append(writer)

    costs = [usage_total.cost for usage_total in sum_groups(*writers).values()]

    assert costs == [pytest.approx(0.04 * 3.75 + 0.06 * 6)] * 3


def test_the_long_context_rate_is_selected_per_request(tmp_path):
    claude = ClaudeWriter(tmp_path)
    for index in range(3):
        add_claude_response(claude, f"m{index}", input_tokens=200_000)
    assert summarize_writers(claude).cost == pytest.approx(0.6 * 3)

    # The second block adds only output, which the whole prompt prices.
    for output_tokens in 1, 1000:
        add_claude_response(
            claude, "long", input_tokens=1, cache_read_input_tokens=200_000, output_tokens=output_tokens
        )
    assert summarize_writers(claude).cost == pytest.approx(0.6 * 3 + 6e-6 + 0.2 * 0.6 + 0.001 * 22.5)


def test_old_usage_preserves_the_rate_of_its_day(tmp_path):
    """Opus 4.6 lost its long-context surcharge on 2026-03-13."""
    claude = ClaudeWriter(tmp_path, now=parse_time("2026-03-12T23:59:58Z"))
    add_claude_response(claude, "last second", model="claude-opus-4-6", input_tokens=500_000)
    add_claude_response(claude, "midnight", model="claude-opus-4-6", input_tokens=500_000)

    assert summarize_writers(claude).cost == pytest.approx(0.5 * 10 + 0.5 * 5)


@pytest.mark.parametrize("provider_id", ["anthropic", "openai", "google", "deepseek", "minimax"])
def test_costs_equal_those_that_the_library_computes_per_request(tmp_path, provider_id):
    generator, expected_cost = random.Random(provider_id), 0
    (provider,) = (provider for provider in get_snapshot().providers if provider.id == provider_id)
    models = [
        model.id
        for model in provider.models
        if provider.model_match.is_match(model.id.lower()) and provider.find_model(model.id) is model
    ]
    pi = PiWriter(tmp_path, now=parse_time("2025-06-01T00:00:00Z"))
    for _ in range(150):
        model = generator.choice(models)
        uncached_cost, output, cache_read, five_minute_cost, one_hour_cost = (
            generator.randrange(120_000) for _ in range(5)
        )
        cache_write = five_minute_cost + one_hour_cost
        usage = {"input": uncached_cost, "output": output, "cacheRead": cache_read, "cacheWrite": cache_write}
        pi.advance_clock(generator.randrange(8 * 86400))
        pi.add_message("assistant", model=model, usage=usage | {"cacheWrite1h": one_hour_cost})
        library_usage = genai_prices.Usage(
            input_tokens=uncached_cost + cache_read + cache_write,
            output_tokens=output,
            cache_read_tokens=cache_read,
            cache_write_tokens=cache_write,
            cache_write_1h_tokens=one_hour_cost,
        )
        requested_at = datetime.fromtimestamp(pi.now, UTC)
        expected_cost += genai_prices.calc_price(
            library_usage, model, genai_request_timestamp=requested_at
        ).total_price

    assert summarize_writers(pi).cost == pytest.approx(float(expected_cost))


def test_a_time_of_day_rate_applies_within_one_series(tmp_path):
    """In mid-2025 DeepSeek charged 0.27 from 00:30 to 16:30 UTC, and otherwise 0.135."""
    pi = PiWriter(tmp_path, now=parse_time("2025-06-01T00:00:00Z"))
    for _ in range(5):  # at 00:00, 08:00, 16:00, 00:00 and 08:00
        pi.add_message("assistant", model="deepseek-chat", usage={"input": 10**6}).advance_clock(8 * 3600)

    assert summarize_writers(pi).cost == pytest.approx(2 * 0.135 + 3 * 0.27)


def test_codex_cached_tokens_and_its_service_tier_have_their_own_rates(tmp_path):
    codex = CodexWriter(tmp_path, now=parse_time("2026-11-01T00:00:00Z")).record(
        "turn_context", model="gpt-5.4"
    )
    add_token_count(codex, 100_000, cached_input_tokens=80_000)
    assert summarize_writers(codex).cost == pytest.approx(0.02 * 2.5 + 0.08 * 0.25)

    codex.add_event("thread_settings_applied", thread_settings={"service_tier": "priority"})
    add_token_count(codex, 10_000)
    assert summarize_writers(codex).cost == pytest.approx(0.07 + 0.01 * 5)


def test_an_advisor_is_priced_as_its_own_model(tmp_path):
    advisor_iteration = {"type": "advisor_message", "model": "claude-opus-4-1", "input_tokens": 10_000}
    claude = ClaudeWriter(tmp_path)
    for _ in range(2):
        add_claude_response(claude, "m1", input_tokens=10_000, iterations=[advisor_iteration])

    assert summarize_writers(claude).cost == pytest.approx(0.01 * 3 + 0.01 * 15)


@pytest.mark.parametrize(
    "model", ["us.anthropic.claude-sonnet-4-5-20250929-v1:0", "anthropic/claude-sonnet-4.5", "proxy/gpt-5.4"]
)
def test_a_gateway_name_has_a_price(model):
    assert price_table.look_up_prices(PriceKey(model)).periods[0].tiers[0].input > 0


def test_an_unpriced_model_is_reported_and_its_cost_is_unknown(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", model="local-7b", input_tokens=1000)
    assert summarize_writers(claude).cost is None

    (usage_total,) = sum_groups(add_claude_response(claude, "m2", input_tokens=1000)).values()
    assert (usage_total.cost, usage_total.unpriced_models, usage_total.tokens.input) == (
        0.003,
        {"local-7b"},
        2000,
    )


def test_the_cost_that_pi_recorded_is_used_only_for_an_unpriced_model(tmp_path):
    pi = PiWriter(tmp_path)
    for model in "local-7b", "claude-sonnet-4-5":
        pi.add_message("assistant", model=model, usage={"input": 1000, "cost": {"total": 0.5}})

    (usage_total,) = sum_groups(pi).values()
    assert (usage_total.cost, usage_total.unpriced_models) == (0.503, set())


def test_an_override_applies_to_usage_that_is_already_cached(tmp_path):
    claude = add_claude_response(ClaudeWriter(tmp_path), "m1", input_tokens=1000, output_tokens=1000)
    add_claude_response(claude, "m2", model="local-7b", input_tokens=1000, cache_read_input_tokens=1000)
    assert summarize_writers(claude).cost == 0.018

    overrides = {
        "claude-*": ModelOverride(output=0),
        "local-*": ModelOverride(input=9, output=9),
        "local-7b": ModelOverride(input=1, output=2),
    }
    assert summarize_writers(claude, overrides=overrides).cost == 0.003 + 0.002


def test_cached_prices_are_dropped_when_the_table_changes(tmp_path, monkeypatch):
    cache, key = open_cache(tmp_path), PriceKey("claude-sonnet-4-5")
    prices = price_table.resolve_prices(cache, [key])
    assert price_table.load_cached_prices(cache) == prices

    monkeypatch.setattr(price_table, "read_file_signature", lambda path: "another release")
    assert key not in price_table.load_cached_prices(cache)


@pytest.mark.parametrize("setting", ["input = -1", "contextWindow = 0", "output = 'free'", "price = 1"])
def test_an_invalid_override_is_refused(tmp_path, setting):
    (tmp_path / ".oko").mkdir()
    (tmp_path / ".oko/config.toml").write_text(f'[models."local-7b"]\n{setting}')

    with pytest.raises(Refusal, match=setting.split()[0]):
        load_config(Home(str(tmp_path)))

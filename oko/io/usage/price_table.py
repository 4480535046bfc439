"""Reads the price table that genai-prices bundles, and never its network updates.

Its import is slow and large, so a service calls `resolve_prices` in a worker, and results are cached.
"""

import operator
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec

lazy from genai_prices import data_snapshot, types

from oko.core.durations import DAY_SECONDS
from oko.core.usage.prices import (
    ModelOverride,
    ModelPrices,
    PriceKey,
    PricePeriod,
    PriceTier,
    apply_override,
    build_tier,
    find_override,
)
from oko.core.usage.request_log import UNKNOWN_MODEL
from oko.io.system.files import read_file_signature
from oko.io.usage.cache import UsageCache

_ENTRY_NAME = "prices"
_RATE_NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
# None infers the provider from the model's name. The others have their own names for other makers' models.
_PROVIDER_IDS = (None, "aws", "google", "zai", "openrouter")
_PLACEHOLDER_KEYS = (PriceKey(UNKNOWN_MODEL), PriceKey("demo"))

type PriceMap = dict[PriceKey, ModelPrices]


def load_prices(
    cache: UsageCache,
    overrides: Mapping[str, ModelOverride],
    keys: Collection[PriceKey],
    run_job: Callable[[Callable[[], PriceMap]], PriceMap] = operator.call,
) -> PriceMap:
    """Returns the prices of `keys` with `overrides` applied. `run_job` runs the job that reads the table."""
    prices = load_cached_prices(cache)
    if missing_keys := {*keys} - prices.keys():
        prices |= run_job(partial(resolve_prices, cache, missing_keys))
    return {key: apply_override(prices[key], find_override(overrides, key.model)) for key in keys}


def load_cached_prices(cache: UsageCache) -> PriceMap:
    """Omits the prices that were resolved from another installation of the table."""
    entry = cache.load_entry(_ENTRY_NAME, tuple[str, list[tuple[PriceKey, ModelPrices]]])
    cached_prices = dict(entry[1]) if entry and entry[0] == _get_table_signature() else {}
    return dict.fromkeys(_PLACEHOLDER_KEYS, ModelPrices()) | cached_prices


def resolve_prices(cache: UsageCache, keys: Collection[PriceKey]) -> PriceMap:
    """Adds `keys` to the cached prices, and returns them all."""
    prices = load_cached_prices(cache) | {key: look_up_prices(key) for key in keys}
    cache.save_entry(_ENTRY_NAME, (_get_table_signature(), list(prices.items())))
    return prices


def _get_table_signature() -> str:
    spec = find_spec("genai_prices")
    return str(spec and spec.origin and read_file_signature(f"{os.path.dirname(spec.origin)}/data.py"))


def look_up_prices(key: PriceKey) -> ModelPrices:
    """Samples the library's price at each date and time of day at which it can change."""
    if not (model := _find_model(key.model)):
        return ModelPrices()
    option_name, _, option_value = key.variant.partition("=")
    options = {option_name: option_value} if key.variant else None
    start_times, seconds_of_day = {0.0}, {0}
    for constraint in _list_constraints(model):
        if isinstance(constraint, types.StartDateConstraint):
            start_times.add(datetime.combine(constraint.start_date, datetime.min.time(), UTC).timestamp())
        elif isinstance(constraint, types.TimeOfDateConstraint):
            for boundary_time in constraint.start_time, constraint.end_time:
                date_time = datetime.combine(datetime(2000, 1, 2), boundary_time, boundary_time.tzinfo or UTC)
                seconds_of_day.add(int(date_time.timestamp()) % DAY_SECONDS)
    periods = (
        PricePeriod(
            starts_at,
            second,
            _build_tiers(model.get_prices(datetime.fromtimestamp(starts_at + second, UTC), options)),
        )
        for starts_at in sorted(start_times)
        for second in sorted(seconds_of_day)
    )
    return ModelPrices(tuple(periods), model.context_window)


def _find_model(name: str) -> types.ModelInfo | None:
    """A gateway's prefix, as in `litellm/gpt-5`, is dropped if no provider knows the whole name."""
    for candidate in dict.fromkeys((name, name.rpartition("/")[2])):
        for provider_id in _PROVIDER_IDS:
            with suppress(LookupError):
                return data_snapshot.get_snapshot().find_provider_model(candidate, None, provider_id, None)[1]
    return None


def _list_constraints(model: types.ModelInfo) -> Iterator[object]:
    if isinstance(model.prices, list):
        yield from (conditional_price.constraint for conditional_price in model.prices)
    yield from (variant.constraint for variant in model.price_variants or ())


def _build_tiers(model_price: types.ModelPrice) -> tuple[PriceTier, ...]:
    rates_by_threshold: dict[int, dict[str, float]] = {0: {}}
    for name in _RATE_NAMES:
        rate = getattr(model_price, f"{name}_mtok")
        if isinstance(rate, types.TieredPrices):
            rates_by_threshold[0][name] = float(rate.base)
            for tier in rate.tiers:
                rates_by_threshold.setdefault(tier.start, {})[name] = float(tier.price)
        elif rate is not None:
            rates_by_threshold[0][name] = float(rate)
    rates: dict[str, float] = {}
    tiers = []
    for threshold_tokens, changed_rates in sorted(rates_by_threshold.items()):
        rates |= changed_rates
        tiers.append(build_tier(threshold_tokens, rates))
    return tuple(tiers)

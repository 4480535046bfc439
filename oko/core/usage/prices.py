"""A model's prices by period and prompt size, and the user's overrides of them."""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from attrs import asdict, field, frozen
from attrs.validators import ge, gt, optional
from msgspec import Struct
from msgspec.structs import replace

from oko.core.durations import DAY_SECONDS


class PriceKey(NamedTuple):
    model: str
    variant: str = ""  # a request option that changes the price, such as `speed=fast`


class PriceTier(Struct, frozen=True, array_like=True, gc=False):
    """US dollars per million tokens, for all tokens of a request whose prompt exceeds `threshold_tokens`."""

    threshold_tokens: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


class PricePeriod(Struct, frozen=True, array_like=True):
    """Applies from the Unix time `starts_at`, on each day from `second_of_day` (UTC)."""

    starts_at: float
    second_of_day: int
    tiers: tuple[PriceTier, ...]  # by ascending threshold; the first threshold is 0


class ModelPrices(Struct, frozen=True, array_like=True):
    # Ascending, from (0, 0); each `starts_at` is a UTC midnight. Empty for an unpriced model.
    periods: tuple[PricePeriod, ...] = ()
    context_window: int | None = None

    def find_tiers(self, timestamp: float) -> tuple[tuple[PriceTier, ...], float]:
        """Returns the tiers that apply at `timestamp`, and the time until which they are certain to."""
        tiers: tuple[PriceTier, ...] = ()
        ends_at, second_of_day = math.inf, timestamp % DAY_SECONDS
        midnight = timestamp - second_of_day
        for period in self.periods:
            if period.starts_at > timestamp:
                return tiers, min(ends_at, period.starts_at)
            if period.second_of_day <= second_of_day:
                tiers, ends_at = period.tiers, midnight + DAY_SECONDS if period.second_of_day else math.inf
            else:
                ends_at = min(ends_at, midnight + period.second_of_day)
        return tiers, ends_at


@frozen(kw_only=True)
class ModelOverride:
    """A `[models."NAME"]` table of `config.toml`. Prices are in US dollars per million tokens."""

    input: float | None = field(default=None, validator=optional(ge(0)))
    output: float | None = field(default=None, validator=optional(ge(0)))
    cache_read: float | None = field(default=None, validator=optional(ge(0)))
    cache_write: float | None = field(default=None, validator=optional(ge(0)))
    cache_write_1h: float | None = field(default=None, validator=optional(ge(0)))
    context_window: int | None = field(default=None, validator=optional(gt(0)))


def build_tier(threshold_tokens: int, rates: Mapping[str, float]) -> PriceTier:
    """A missing cache rate is the `input` rate, and a missing `cache_write_1h` is `cache_write`."""
    input_rate = rates.get("input", 0.0)
    cache_write_rate = rates.get("cache_write", input_rate)
    return PriceTier(
        threshold_tokens,
        input_rate,
        rates.get("output", 0.0),
        rates.get("cache_read", input_rate),
        cache_write_rate,
        rates.get("cache_write_1h", cache_write_rate),
    )


def find_override(overrides: Mapping[str, ModelOverride], model: str) -> ModelOverride:
    """An exact name has priority over the first glob pattern that matches."""
    matches = (override for pattern, override in overrides.items() if fnmatchcase(model, pattern))
    return overrides.get(model) or next(matches, ModelOverride())


def apply_override(prices: ModelPrices, override: ModelOverride) -> ModelPrices:
    """Each rate of `override` replaces that rate in every period and tier."""
    rates = asdict(override, filter=lambda key, value: value is not None and key.name != "context_window")
    if not prices.periods and {"input", "output"} <= rates.keys():
        return replace(prices, periods=(PricePeriod(0.0, 0, (build_tier(0, rates),)),))
    periods = (
        replace(period, tiers=tuple(replace(tier, **rates) for tier in period.tiers))
        for period in prices.periods
    )
    return replace(prices, periods=tuple(periods)) if rates else prices

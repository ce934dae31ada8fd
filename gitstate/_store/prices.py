"""What a model call cost, by the list prices that come with the genai-prices package. Nothing is fetched."""

from __future__ import annotations

import contextlib
import datetime
import functools
import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_LONGEST_MODEL = 200


@functools.cache
def price_list_version() -> str:
    """Read without importing the package, which takes longer than listing thousands of runs."""
    import importlib.metadata

    return importlib.metadata.version("genai-prices")


def price(model: str, time: int, *, input: int, output: int, cached: int = 0, cache_written: int = 0) -> float | None:
    """In US dollars, at the prices of that time. None if the model is unknown. `input` includes the cache's tokens."""
    if not (known := _listed_as(model[:_LONGEST_MODEL])):
        return None
    prices = known.get_prices(datetime.datetime.fromtimestamp(time, datetime.UTC))
    if (rates := _rates.get(id(prices))) is None:
        rates = _rates[id(prices)] = _Rates.of(prices)
    if cached + cache_written <= input <= rates.most_input:
        counts = 1, input - cached - cache_written, output, cached, cache_written
        return round(sum(map(operator.mul, counts, rates.dollars)), 12)
    try:
        return _total(prices, input, output, cached, cache_written)
    except (ValueError, ArithmeticError):  # counts that contradict each other
        return None


def _total(prices: ModelPrice, input: int = 0, output: int = 0, cached: int = 0, cache_written: int = 0) -> float:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=input, output_tokens=output, cache_read_tokens=cached, cache_write_tokens=cache_written
    )
    return float(prices.calc_price(usage)["total_price"])


class _Rates(NamedTuple):
    """The package takes as long to price a call as we take to read it, so it is asked once for each kind of token."""

    prices: ModelPrice
    """Held, so that no other object gets its id."""
    most_input: float
    """With more tokens of input than this, other rates apply."""
    dollars: tuple[float, ...]
    """For the call, and for a token of uncached input, of output, read from the cache and written to it."""

    @classmethod
    def of(cls, prices: ModelPrice) -> _Rates:
        starts = [tier.start for rate in vars(prices).values() for tier in getattr(rate, "tiers", ())]
        try:
            call = _total(prices)
            tokens = [_total(prices, *counts) - call for counts in [(1,), (0, 1), (1, 0, 1), (1, 0, 0, 1)]]
        except (ValueError, ArithmeticError):
            return cls(prices, -1, ())
        return cls(prices, min(starts, default=math.inf), (call, *tokens))


_rates: dict[int, _Rates] = {}


@functools.lru_cache(maxsize=1024)
def _listed_as(model: str) -> ModelInfo | None:
    import genai_prices

    for provider, name in _spellings(model):
        with contextlib.suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
    return None


def _spellings(model: str) -> Iterator[tuple[str | None, str]]:
    """Gateways put the vendor first, as in openai/gpt-4o, and Gemini's API puts `models/`."""
    yield None, model.removeprefix("models/")
    vendor, slash, name = model.partition("/")
    if slash:
        yield vendor, name
        yield "openrouter", model

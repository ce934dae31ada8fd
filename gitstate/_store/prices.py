"""What a model call cost, by the list prices that come with the genai-prices package. Nothing is fetched."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator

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
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=input, output_tokens=output, cache_read_tokens=cached, cache_write_tokens=cache_written
    )
    when = datetime.datetime.fromtimestamp(time, datetime.UTC)
    try:
        found = genai_prices.calc_price(usage, known[1], provider_id=known[0], genai_request_timestamp=when)
    except (ValueError, ArithmeticError):  # counts that contradict each other
        return None
    return float(found.total_price)


@functools.lru_cache(maxsize=1024)
def _listed_as(model: str) -> tuple[str | None, str] | None:
    """The provider and the name under which the list has a model."""
    import genai_prices

    for provider, name in _spellings(model):
        try:
            genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider)
        except LookupError:
            continue
        return provider, name
    return None


def _spellings(model: str) -> Iterator[tuple[str | None, str]]:
    """Gateways put the vendor first, as in openai/gpt-4o, and Gemini's API puts `models/`."""
    yield None, model.removeprefix("models/")
    vendor, slash, name = model.partition("/")
    if slash:
        yield vendor, name
        yield "openrouter", model

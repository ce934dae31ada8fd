"""Our quick way to a call's price gives what genai-prices gives."""

import datetime
import random

import genai_prices
import pytest
from genai_prices.data import providers

from gitstate._store.prices import price


def test_listed_models_cost_what_the_package_says_at_any_size_and_time():
    chance, checked = random.Random(0), 0
    models = [(provider.id, model.id) for provider in providers for model in provider.models]
    named = [(None, name) for name in ("gemini-2.5-pro", "claude-sonnet-4-5", "deepseek-chat", "o3")]
    for provider, model in named * 20 + chance.sample(models, 200):
        input = chance.choice([0, 900, 128_000, 200_000, 200_001, 900_000])
        output, cached, written = chance.randrange(5000), chance.randint(0, input // 2), chance.randint(0, input // 2)
        when = datetime.datetime.fromtimestamp(time := chance.randrange(1_700_000_000, 1_800_000_000), datetime.UTC)
        usage = genai_prices.Usage(
            input_tokens=input, output_tokens=output, cache_read_tokens=cached, cache_write_tokens=written
        )
        try:
            expected = genai_prices.calc_price(usage, model, genai_request_timestamp=when).total_price
        except LookupError:
            assert provider
            continue
        ours = price(model, time, input=input, output=output, cached=cached, cache_written=written)
        assert ours == pytest.approx(float(expected), abs=1e-11), model
        checked += 1
    assert checked > 120

"""Prices: the table's bands and service tiers, and `[prices]`."""

import pytest

from axon import Usage
from axon.models.prices import Price, lookup
from tests.support.provider import block, message

OK = block(0, {"type": "text", "text": "ok"})
TIERED = {
    "input_cost_per_token": 2,
    "output_cost_per_token": 10,
    "cache_read_input_token_cost": 1,
    "input_cost_per_token_above_1k_tokens": 4,
    "output_cost_per_token_above_1k_tokens": 15,
    "input_cost_per_token_priority": 5,
    "output_cost_per_token_priority": 30,
    "input_cost_per_token_flex": 1,
    "output_cost_per_token_flex": 5,
    "input_cost_per_token_above_1k_tokens_flex": 3,
}


@pytest.mark.parametrize(
    ("usage", "tier", "dollars"),
    [
        (Usage(10, 1), None, 30),
        (Usage(10, 1), "default", 30),
        (Usage(10, 1), "priority", 80),
        (Usage(10, 1), "fast", 80),
        (Usage(10, 1), "flex", 15),
        (Usage(10, 1, reasoning_tokens=1), "priority", 80),
        (Usage(10, cache_read_tokens=10), "priority", 25),
        (Usage(1000), None, 2000),
        (Usage(2000, 1), None, 8015),
        (Usage(2000), "flex", 6000),
        (Usage(2000), "priority", 20_000),
    ],
)
def test_rates_follow_the_service_tier_and_the_length_of_the_input(usage, tier, dollars):
    assert Price(TIERED).of(usage, tier) == dollars


def test_the_tables_priority_rates_are_read():
    price = Price(lookup("gpt-5.5"))
    assert price.of(Usage(1000, 100), "priority") == pytest.approx(2.5 * price.of(Usage(1000, 100)))


def test_the_tables_ranges_are_read_with_their_rate_for_reasoning():
    row = lookup("dashscope/qwen-plus")
    short, long = row["tiered_pricing"]
    limit = int(short["range"][1])
    price = Price(row)
    assert price.of(Usage(limit)) == pytest.approx(limit * short["input_cost_per_token"])
    assert price.of(Usage(limit + 1)) == pytest.approx((limit + 1) * long["input_cost_per_token"])
    assert price.of(Usage(0, 10, reasoning_tokens=10)) == pytest.approx(10 * short["output_cost_per_reasoning_token"])


def test_an_alias_has_the_price_of_its_model():
    assert Price(lookup("claude-sonnet-latest")).known


def test_an_unlisted_claude_has_limits_but_no_price():
    row = lookup("claude-opus-9")
    assert (row["max_input_tokens"], row["max_output_tokens"]) == (1_000_000, 128_000)
    assert not Price(row).known


@pytest.mark.parametrize(
    ("name", "cache_rates", "dollars"),
    [
        ("claude/m", ", cache_read = 2, cache_write = 30", 2 + 3),
        ("claude/m", "", 10 + 1),
        ("claude/claude-opus-9", "", 1 + 1.25),
        ("anthropic/claude-opus-5-5", "", 0.5 + 1.25),
    ],
)
async def test_a_configured_price_has_cache_rates(project, model, name, cache_rates, dollars):
    project.write(".env", f"ANTHROPIC_API_KEY=a-made-up-key\nANTHROPIC_BASE_URL={model.url}")
    project.settings(f'prices."{name}" = {{ input = 10, output = 0{cache_rates} }}', model=name)
    model.replies(message(OK, input_tokens=0, cache_read_input_tokens=10**6, cache_creation_input_tokens=10**5))
    assert (await project.request()).usage.cost_usd == pytest.approx(dollars)


@pytest.mark.parametrize(("reported", "factor"), [({"service_tier": "batch"}, 0.5), ({"speed": "fast"}, 2)])
async def test_a_reply_is_priced_at_the_tier_that_served_it(project, model, reported, factor):
    project.write(".env", f"ANTHROPIC_API_KEY=a-made-up-key\nANTHROPIC_BASE_URL={model.url}")
    project.settings(model="anthropic/claude-opus-5-5")
    model.replies(message(OK, service_tier="standard"), message(OK, **reported))
    standard = (await project.request()).usage.cost_usd
    assert (await project.request()).usage.cost_usd == pytest.approx(standard * factor)


async def test_the_tier_that_was_asked_for_applies_if_none_is_reported(project, model):
    project.write(".env", f"OPENAI_API_KEY=a-made-up-key\nOPENAI_BASE_URL={model.url}")
    project.settings('params.extra = { service_tier = "priority" }', model="openai/gpt-5.5")
    model.replies("ok")
    usage = (await project.request()).usage
    assert usage.cost_usd == pytest.approx(Price(lookup("gpt-5.5")).of(usage) * 2.5)

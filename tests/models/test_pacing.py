"""Requests that wait their turn: under a provider's refusals, and under the limits in the settings."""

import asyncio
import threading
import time

import pytest

import axon
from tests.support.entries import payloads
from tests.support.provider import Response, delta, error, frame


async def batch(project, count, models=(None,)):
    """The result or error of each of that many requests to each model, all made at once."""
    async with project.open():
        requests = [axon.request(f"r{n}", model=model, fresh=True) for n in range(count) for model in models]
        return await asyncio.gather(*requests, return_exceptions=True)


def limit(project, model, setting, more="", **options):
    """Makes the project's model one whose provider has that setting."""
    table = f'[providers.limited]\nbase_url = "{model.url}"\n{setting}'
    project.settings(f"{more}\n{table}", model="limited/m", **options)


def taking_at_once(most, seconds):
    """A reply that takes that long, and is a 429 if the provider is at work on `most` already."""
    slots = threading.Semaphore(most)

    def reply(body):
        if not slots.acquire(blocking=False):
            return error(429)
        time.sleep(seconds)
        slots.release()
        return "ok"

    return reply


def held_until(event):
    return Response([event, frame(delta("stop", content="ok")), frame("[DONE]")])


async def until_received(model, count):
    while len(model.requests) < count:
        await asyncio.sleep(0.005)


async def test_a_batch_finds_the_providers_limit_and_uses_no_retry(project, model):
    project.settings(retry="max_retries = 0")
    model.always = taking_at_once(8, 0.05)
    results = await batch(project, 100)
    assert [result.text for result in results] == ["ok"] * 100
    assert len(model.requests) < 220


async def test_a_batch_fails_after_its_retries_if_nothing_gets_through(project, model):
    model.always = error(429)
    results = await batch(project, 20)
    assert {result.status for result in results} == {429}
    assert len(model.requests) == 20 * 3


async def test_a_model_that_refuses_all_is_given_up_on_though_its_fallback_answers(project, model):
    project.settings('fallback_models = ["chat/other"]')
    model.always = lambda body: "ok" if body["model"] == "other" else error(429)
    assert [result.text for result in await batch(project, 10)] == ["ok"] * 10


async def test_a_request_that_is_always_refused_fails_though_others_got_through(project, model):
    others_end = threading.Event()

    def reply(body):
        if body["messages"][-1]["content"] != "r0":
            return held_until(others_end)
        others_end.set()
        return error(429, headers={"retry-after-ms": "1"})

    model.always = reply
    refused, *served = await batch(project, 3)
    assert refused.status == 429
    assert [result.text for result in served] == ["ok", "ok"]


async def test_retry_after_holds_back_the_providers_other_models(project, model):
    project.settings(retry="max_retries = 0")
    model.replies(error(429, headers={"Retry-After": "0.2"}), "ok")
    started = time.monotonic()
    async with project.open():
        with pytest.raises(axon.ProviderError):
            await axon.request("Go")
        await axon.request("Go", model="chat/other")
    assert time.monotonic() - started >= 0.2


async def test_max_concurrency_covers_all_of_a_providers_models(project, model):
    limit(project, model, "max_concurrency = 2")
    model.always = taking_at_once(2, 0.02)
    await batch(project, 5, models=["limited/m", "limited/other"])
    assert len(model.requests) == 10


async def test_a_wait_for_the_rate_is_no_part_of_the_first_token_timeout(project, model):
    limit(project, model, 'rate = "2/second"', retry="first_token_timeout_ms = 700")
    model.always = "ok"
    started = time.monotonic()
    results = await batch(project, 3)
    assert time.monotonic() - started >= 1
    assert [payloads(result.entries, "engine:retry") for result in results] == [[], [], []]


async def test_a_request_that_is_cancelled_in_the_queue_is_never_sent_and_keeps_no_slot(project, model):
    limit(project, model, "max_concurrency = 1")
    first_ends = threading.Event()
    model.replies(held_until(first_ends), "ok")
    async with project.open():
        first = asyncio.ensure_future(axon.request("first", fresh=True))
        await until_received(model, 1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(axon.request("second", fresh=True), 0.1)
        first_ends.set()
        await first
        await axon.request("third", fresh=True)
    assert [model.said("user", number)[-1] for number in range(len(model.requests))] == ["first", "third"]


async def test_a_request_in_the_queue_holds_none_of_its_runs_budget(project, model):
    limit(project, model, 'rate = "1/hour"', more="budget.max_tokens = 1000")
    project.script(
        """
        import asyncio

        async def main():
            await axon.request("first", fresh=True)
            queued = asyncio.ensure_future(axon.request("queued", fresh=True))
            await asyncio.sleep(0.05)
            await asyncio.wait_for(axon.request("elsewhere", model="chat/m", fresh=True), 10)
            queued.cancel()
        """
    )
    model.always = "ok"
    await project.run()
    assert model.said("user") == ["elsewhere"]


@pytest.mark.parametrize("setting", ["max_concurrency = 0", 'rate = "fast"'])
async def test_a_bad_limit_is_named(project, model, setting):
    limit(project, model, setting)
    with pytest.raises(axon.ConfigError, match=setting.split()[0]):
        await project.request()

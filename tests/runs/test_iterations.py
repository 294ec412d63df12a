"""After a rewind, what was given to one iteration of a loop never goes to another."""

import pytest

import axon
from tests.support.approvals import TOOLS, effects

SCRIPT = """
import asyncio, os, time
DURABLE = True
ORDERS = ["a", "b", "c"]

def look_up(order):
    if os.path.exists(f"broken-{{order}}"):
        raise ValueError(order)

async def is_good(order):
    try:
        await axon.step("look up", look_up, order)
    except ValueError:
        return False
    return True

async def decide(order):
    return {ask}

async def main():
    good, got = [], {{}}
{body}
    return got
"""
ONE_LOOP = """
    for order in ORDERS:
        if await is_good(order):
            got[order] = {ask}
"""
SORT_OUT = """
    for order in ORDERS:
        if await is_good(order):
            good.append(order)
"""
# In each of these, the order that was retried is asked about at just the point where the next order had been.
LOOPS = {
    "for": ONE_LOOP,
    "second for": SORT_OUT + "    for n, order in enumerate(good):\n        got[order] = {ask}",
    "comprehension": SORT_OUT + "    got = {{order: {ask} for order in good}}",
    "while": SORT_OUT + "    while good:\n        order = good.pop(0)\n        got[order] = {ask}",
    "function": SORT_OUT + "    got = dict(zip(good, await asyncio.gather(*map(decide, good))))",
}
LOOPS_WITH_NO_ITEM = {
    "range": SORT_OUT + "    for n in range(len(good)):\n        got[good[n]] = {ask}",
    "while": SORT_OUT + "    while good:\n        got[good.pop(0)] = {ask}",
    "large": SORT_OUT + "    for row in [[order] * 999 for order in good]:\n        got[row[0]] = {ask}",
    "tasks": SORT_OUT + "    got = dict(zip(good, await asyncio.gather(*(axon.receive('reply') for _ in good))))",
}
ASK = '(await axon.ui.ask("Refund?", output=str, park=True)).selected'
RECEIVE = 'await axon.receive("reply")'


def write(project, body, ask):
    project.script(SCRIPT.format(body=body.format(ask=ask), ask=ask))
    project.write("broken-b", "")


async def supplying(opened, attempt, *values):
    """Gives a run each of the values when it parks, and returns its result. It must need them all."""
    for value in values:
        with pytest.raises(axon.Parked) as parked:
            await attempt
        wait = parked.value.waits[0]
        attempt = opened.send("reply", value) if wait.kind == "event" else opened.answer(wait.id, value)
    return await attempt


def retry(project, opened, run_id):
    (project.root / "broken-b").unlink()
    return opened.resume(run_id, retry_failed=True)


@pytest.mark.parametrize(("loop", "ask"), [("for", RECEIVE), *((loop, ASK) for loop in LOOPS)])
async def test_only_the_retried_iteration_is_asked_and_the_others_keep_what_they_got(project, loop, ask):
    write(project, LOOPS[loop], ask)
    async with project.open() as opened:
        first = await supplying(opened, axon.scripts.request("main"), "for a", "for c")
        retried = await supplying(opened, retry(project, opened, first.run_id), "for b")
    assert retried.output == {"a": "for a", "b": "for b", "c": "for c"}


@pytest.mark.parametrize("loop", LOOPS_WITH_NO_ITEM)
async def test_an_event_that_may_not_belong_is_awaited_again_and_is_not_dropped_silently(project, loop):
    write(project, LOOPS_WITH_NO_ITEM[loop], RECEIVE)
    async with project.open() as opened:
        first = await supplying(opened, axon.scripts.request("main"), "for a", "for c")
        with pytest.raises(axon.Parked, match=r'had taken.*"for [ac]"'):
            await retry(project, opened, first.run_id)
        with pytest.raises(axon.AxonError, match=r'(?s)had taken.*"for a".*--force'):
            await supplying(opened, opened.resume(first.run_id), "a", "b", "c")
        result = await opened.resume(first.run_id, force=True)
    assert result.output == {"a": "a", "b": "b", "c": "c"}


async def test_the_same_question_in_two_places_is_two_questions(project):
    body = """
    if not await is_good("b"):
        got["go on"] = {ask}
    got["refund"] = {ask}
    """
    write(project, body, ASK)
    async with project.open() as opened:
        first = await supplying(opened, axon.scripts.request("main"), "yes", "no")
        assert (await retry(project, opened, first.run_id)).output == {"refund": "no"}


@pytest.mark.parametrize(
    "ask", ['await axon.step("now", time.time_ns)', 'await axon.step("n", os.urandom, len(order) * 8)']
)
async def test_a_step_that_is_the_same_in_each_iteration_keeps_its_value(project, ask):
    write(project, ONE_LOOP.replace("ORDERS", '"abcd"'), ask)
    async with project.open() as opened:
        first = await axon.scripts.request("main")
        retried = (await retry(project, opened, first.run_id)).output
    assert retried.pop("b") not in first.output.values()
    assert retried == first.output


async def test_a_retried_iteration_sleeps_its_own_sleep(project, advance):
    write(project, ONE_LOOP.replace("ORDERS", '"bc"'), 'await axon.sleep("1d"), await axon.step(order, int)')
    async with project.open() as opened:
        with pytest.raises(axon.Parked) as parked:
            await axon.scripts.request("main")
        advance("1d")
        await opened.resume_due()
        with pytest.raises(axon.Parked):
            await retry(project, opened, parked.value.run_id)
        assert project.sql("SELECT 1 FROM entries WHERE type = 'script:step' AND payload ->> '$.name' = 'b'") == []
        advance("1d")
        (result,) = (await opened.resume_due()).values()
    assert list(result.output) == ["b", "c"]


async def test_a_rejection_stays_with_its_iteration(project):
    project.tool(TOOLS)
    project.write("effects", "")
    body = """
    for order in "bc":
        if await is_good(order):
            try:
                got[order] = await send(order and "ann")
            except axon.Rejected:
                got[order] = "rejected"
    """
    write(project, body, "None")
    async with project.open() as opened:
        with pytest.raises(axon.Parked) as parked:
            await axon.scripts.request("main")
        await opened.reject(*parked.value.approvals)
        with pytest.raises(axon.Parked) as again:
            await retry(project, opened, parked.value.run_id)
        assert (await opened.approve(*again.value.approvals)).output == {"b": "ann", "c": "rejected"}
    assert effects(project) == ["ann"]


async def test_a_nested_scripts_answer_stays_with_its_iteration(project):
    project.script(f"DURABLE = True\nasync def main(size: int):\n    return {ASK}", name="confirm")
    write(project, ONE_LOOP, '(await axon.scripts.request("confirm", dict(size=len(order)))).output')
    project.write("broken-a", "")
    async with project.open() as opened:
        first = await supplying(opened, axon.scripts.request("main"), "for c")
        retried = await supplying(opened, retry(project, opened, first.run_id), "for b")
    assert retried.output == {"b": "for b", "c": "for c"}

"""`axon.map`."""

from contextlib import nullcontext

import pytest

import axon

TWO_REQUESTS = """
    import os
    DURABLE = True

    async def rate(name):
        await axon.request(f"Meet {name}")
        await axon.step("check", lambda: 1 / (name != "bo" or os.path.exists("mended")))
        return (await axon.request("Who was that?")).text

    async def main(errors: str):
        results = await axon.map(rate, ["al", "bo", "cy"], concurrency=2, errors=errors)
        return [type(result).__name__ if isinstance(result, Exception) else result for result in results]
"""

SAVES = """
    import os
    DURABLE = True

    async def work(item):
        await axon.step("check", lambda: 1 / (item[0] != "b" or os.path.exists("mended")))
        await save(item[0].lower())

    async def main():
        await axon.map(work, [name * 30_000 for name in {names!r}], concurrency=1, errors="keep")
"""


@pytest.fixture
def remembering(model):
    """It answers with all that the user has said in the thread."""
    model.always = lambda body: "/".join(each["content"] for each in body["messages"] if each["role"] == "user")


def last_progress(result):
    return [entry.payload for entry in result.entries if entry.type == "batch:progress"][-1]


async def test_results_come_in_order_and_no_more_items_run_than_allowed(project):
    project.script("""
        import asyncio
        running = []

        async def work(n):
            running.append(n)
            most = len(running)
            await asyncio.sleep(0.001 * (n % 3))
            running.remove(n)
            return n, most

        async def main():
            return await axon.map(work, range(30), concurrency=4)
    """)
    numbers, counts = zip(*(await project.run()).output, strict=True)
    assert numbers == tuple(range(30))
    assert max(counts) == 4


async def test_a_kept_failure_is_reported_and_retried_in_its_own_thread(project, model, remembering):
    project.script(TWO_REQUESTS)
    result = await project.run(errors="keep")
    assert result.output == ["Meet al/Who was that?", "ZeroDivisionError", "Meet cy/Who was that?"]
    progress = last_progress(result)
    assert (progress.total, progress.done, progress.failed) == (3, 2, 1)
    assert [(failure.index, failure.item) for failure in progress.failures] == [(1, "bo")]

    project.write("mended", "")
    async with project.open() as opened:
        retried = await opened.resume(result.run_id, retry_failed=True)
    assert retried.output == [f"Meet {name}/Who was that?" for name in ("al", "bo", "cy")]
    assert len(model.requests) == 6
    assert last_progress(retried).failed == 0


@pytest.mark.parametrize(("names", "asks"), [("abc", False), ("xbca", False), ("abC", True)])
async def test_a_retried_items_write_asks_only_if_an_item_that_wrote_has_left_the_batch(project, names, asks):
    project.tool("""
        @axon.tool(effect="write-local")
        def save(name: str):
            with open("saved", "a") as file:
                file.write(name)
    """)
    project.script(SAVES.format(names="abc"))
    first = await project.run()
    project.script(SAVES.format(names=names))
    project.write("mended", "")
    async with project.open() as opened:
        with pytest.raises(axon.Parked, match="already made") if asks else nullcontext():
            await opened.resume(first.run_id, retry_failed=True)
    assert sorted((project.root / "saved").read_text()) == sorted("ac" if asks else names)


async def test_the_first_failure_ends_the_batch_and_a_resume_finishes_it(project, remembering):
    project.script(TWO_REQUESTS)
    with pytest.raises(ZeroDivisionError):
        await project.run(errors="raise")
    project.write("mended", "")
    ((run_id,),) = project.sql("SELECT id FROM runs WHERE parent_id IS NULL")
    async with project.open() as opened:
        assert (await opened.resume(run_id)).output == [f"Meet {name}/Who was that?" for name in ("al", "bo", "cy")]


async def test_a_spent_budget_is_never_kept_as_an_items_failure(project, remembering):
    project.settings("[budget]\nmax_tokens = 20")
    project.script(TWO_REQUESTS)
    project.write("mended", "")
    with pytest.raises(axon.BudgetExceeded):
        await project.run(errors="keep")


async def test_items_that_wait_park_the_batch(project, advance):
    project.script("""
        DURABLE = True

        async def remind(days):
            await axon.sleep(f"{days}d")
            return days

        async def main():
            return await axon.map(remind, [2, 1, 1], concurrency=2)
    """)
    async with project.open() as opened:
        with pytest.raises(axon.Parked):
            await axon.scripts.request("main")
        advance("1d")
        (outcome,) = (await opened.resume_due()).values()
        assert isinstance(outcome, axon.Parked)
        advance("1d")
        (outcome,) = (await opened.resume_due()).values()
    assert outcome.output == [2, 1, 1]


async def test_it_works_outside_a_script(project, remembering):
    async def greet(name):
        return (await axon.request(name)).text

    async with project.open():
        assert await axon.map(greet, ["al", "bo"]) == ["al", "bo"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plain, [1]", "Write `async def plain`"),
        ("lambda n: n, [1]", "this one gave a value of type int"),
        ("yields, [1]", "Collect what it yields"),
        ("plain, yields(1)", "async for item in"),
        ("[1], str", "function and then"),
        ("str, 'abc'", "not a str"),
        ("str, [], 0", "1 or"),
    ],
)
async def test_a_mistaken_call_names_the_remedy(project, arguments, message):
    project.script(f"def plain(n): pass\nasync def yields(n): yield\nawait axon.map({arguments})")
    with pytest.raises(axon.ConfigError, match=message):
        await project.run()

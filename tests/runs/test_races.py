"""What a durable script did after the failure that ended it. A resume keeps its order, and repeats no write unasked."""

import pytest

from tests.support.approvals import TOOLS, effects
from tests.support.provider import chat_response, error

MORE_TOOLS = """
    @axon.tool(effect="none")
    async def after(name: str, effects: int) -> str:
        '''Returns its name once there have been that many effects.'''
        while effects and not (os.path.exists("effects") and len(open("effects").read().split()) >= effects):
            await asyncio.sleep(0.01)
        return name

    @axon.tool(effect="none")
    async def hangs_once() -> str:
        if not os.path.exists("hung"):
            open("hung", "w").close()
            await asyncio.sleep(60)
        return "answer"
"""
BESIDE_A_FAILURE = """
    import asyncio

    DURABLE = True

    async def main():
        failure, result = await asyncio.gather(axon.request("Hi"), work(), return_exceptions=True)
        if isinstance(failure, Exception):
            raise failure
        return result
"""
RACES = {
    "as_completed": """
    async def work():
        winner = await next(iter(asyncio.as_completed(runners := start())))
        await send(winner)
        return [winner, *await asyncio.gather(*runners)]
    """,
    "wait": """
    async def work():
        done, _ = await asyncio.wait(runners := start(), return_when="FIRST_COMPLETED")
        winner = await send(done.pop().result())
        return [winner, *await asyncio.gather(*runners)]
    """,
    "a queue": """
    async def work():
        queue = asyncio.Queue()
        for runner in (runners := start()):
            runner.add_done_callback(queue.put_nowait)
        winner = await send((await queue.get()).result())
        return [winner, *await asyncio.gather(*runners)]
    """,
    "a flag": """
    async def work():
        winners = []

        async def claim(number, runner):
            name = await runner
            if not winners:
                winners.append(name)
                await send(name)
            return name

        names = await asyncio.gather(*(claim(*each) for each in enumerate(start())))
        return winners + names
    """,
}


@pytest.fixture(autouse=True)
def tools(project):
    project.settings('policy.allow = ["send"]')
    project.tool(TOOLS + MORE_TOOLS)


def fail(project, code=3):
    return project.json("run", "-s", "main", code=code)["run_id"]


@pytest.mark.parametrize("first", ['asyncio.sleep(0.4, "first")', 'after("first", 0)'], ids=["a sleep", "a call"])
@pytest.mark.parametrize("race", RACES)
def test_a_race_ends_as_it_did(project, model, race, first):
    start = f"""
    async def runner(awaitable):
        await asyncio.sleep(0.3)  # The request has failed by now.
        return await awaitable

    def start():
        return [asyncio.ensure_future(runner(each)) for each in (after("second", 1), {first})]
    """
    project.script(BESIDE_A_FAILURE + start + RACES[race])
    model.replies(error(400), "Hello")

    assert project.json("resume", fail(project))["output"] == ["first", "second", "first"]
    assert effects(project) == ["first"]


def test_a_retry_does_not_win_a_race_that_is_over(project, model):
    project.script("""
        import asyncio

        DURABLE = True

        async def main():
            order = []

            async def run(name, awaitable):
                await awaitable
                order.append(name)

            jobs = run("step", axon.step("read", lambda: open("input").read())), run("sleep", asyncio.sleep(0.3))
            failure, _ = await asyncio.gather(*jobs, return_exceptions=True)
            if failure:
                raise failure
            return order
    """)
    run_id = fail(project, code=1)
    project.write("input", "Here")

    assert project.json("resume", run_id)["output"] == ["sleep", "step"]


def test_a_poll_and_a_stream_that_was_left_early_see_what_they_saw(project, model):
    work = """
    async def work():
        await asyncio.sleep(0.3)
        task = asyncio.ensure_future(slow())
        polls = 0
        while not task.done():
            await asyncio.wait([task], timeout=0.01)
            polls += 1
        stream = axon.stream("Count", fresh=True)
        async for entry in stream:
            if entry.type == "axon:agent:message:delta":
                break
        await stream.result()
        return await send(f"{polls}:{entry.payload.content}")
    """
    project.script(BESIDE_A_FAILURE + work)
    counting = chat_response(["one two three"], serial=0)
    counting.parts = [part for frame in counting.parts for part in (frame, 0.05)]
    model.replies(error(400), counting, "Hello")

    output = project.json("resume", fail(project))["output"]
    assert effects(project) == ["slow", output.strip()]


@pytest.mark.parametrize("write", ["send", "through_a_function"])
def test_a_write_that_followed_a_timeout_is_not_replaced_unasked(project, model, write):
    work = f"""
    async def through_a_function(text):
        await send(text)

    async def work():
        await asyncio.sleep(0.3)
        try:
            text = await asyncio.wait_for(hangs_once(), 1)
        except TimeoutError:
            text = "timeout"
        await {write}(text)
    """
    project.script(BESIDE_A_FAILURE + work)
    model.replies(error(400), "Hello")

    assert project.json("resume", fail(project), code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["timeout"]


LOOP = """
    DURABLE = True

    async def main():
        failures = []
        for name in ["ann", "bob", "cy", "dan"]:
            try:
                reply = (await axon.request(f"Greet {name}")).text
            except axon.ProviderError as failure:
                failures.append(failure)
                ON_FAILURE
            await send(f"{name}:{reply}")
        if failures:
            raise failures[0]
"""


def test_a_write_that_followed_a_fallback_is_not_replaced_unasked(project, model):
    project.script(LOOP.replace("ON_FAILURE", 'reply = await axon.step("default", lambda: "default")'))
    model.replies(error(400), "b", "c", "d", "a")

    assert project.json("resume", fail(project), code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["ann:default", "bob:b", "cy:c", "dan:d"]


def test_the_writes_of_other_iterations_need_no_approval(project, model):
    project.script(LOOP.replace("ON_FAILURE", "continue"))
    model.replies(error(400), "b", error(400), "d", "a", "c")

    assert project.json("resume", fail(project))["status"] == "succeeded"
    assert effects(project) == ["bob:b", "dan:d", "ann:a", "cy:c"]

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
    async def after_the_failure() -> None:
        while not os.path.exists("greeted"):
            await asyncio.sleep(0.01)

    @axon.tool(effect="write-external")
    def fails_once(text: str) -> str:
        if not os.path.exists("failed"):
            open("failed", "w").close()
            raise ConnectionError("Down")
        return _note(text)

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

    async def greet():
        try:
            await axon.request("Hi")
        finally:
            open("greeted", "w").close()

    async def main():
        failure, result = await asyncio.gather(greet(), work(), return_exceptions=True)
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
    project.settings('policy.allow = ["send", "fails_once"]')
    project.tool(TOOLS + MORE_TOOLS)


def fail(project, code=3):
    return project.json("run", "-s", "main", code=code)["run_id"]


def slow_count(seconds):
    """A reply of three words, with that pause after each frame."""
    reply = chat_response(["one two three"], serial=0)
    reply.parts = [part for frame in reply.parts for part in (frame, seconds)]
    return reply


@pytest.mark.parametrize("first", ['asyncio.sleep(0.4, "first")', 'after("first", 0)'], ids=["a sleep", "a call"])
@pytest.mark.parametrize("race", RACES)
def test_a_race_ends_as_it_did(project, model, race, first):
    start = f"""
    async def runner(awaitable):
        await after_the_failure()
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
                await axon.step("note", str, name)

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
        await after_the_failure()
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
    model.replies(error(400), slow_count(0.05), "Hello")

    output = project.json("resume", fail(project))["output"]
    assert effects(project) == ["slow", output.strip()]


def test_a_stream_that_was_interrupted_is_not_asked_for_again(project, model):
    work = """
    async def work():
        await after_the_failure()
        stream = axon.stream("Count", fresh=True)
        async for entry in stream:
            if entry.type == "axon:agent:message:delta":
                break
        stream.interrupt()
        return await send(entry.payload.content)
    """
    project.script(BESIDE_A_FAILURE + work)
    model.replies(error(400), slow_count(0.2), "Hello")

    output = project.json("resume", fail(project))["output"]
    assert effects(project) == [output.strip()]
    assert len(model.requests) == 3


def test_a_stream_that_is_retried_by_a_second_resume_has_its_text(project, model):
    project.script("""
        import asyncio, pathlib

        DURABLE = True

        async def read():
            text = ""
            async for entry in axon.stream("Count"):
                if entry.type == "axon:agent:message:delta":
                    text += entry.payload.content
            return text

        async def main():
            jobs = axon.step("read", lambda: pathlib.Path("input").read_text()), read()
            results = await asyncio.gather(*jobs, return_exceptions=True)
            for result in results:
                if isinstance(result, Exception):
                    raise result
            return results
    """)
    model.replies(error(400), error(400), "one two")
    run_id = fail(project, code=1)
    project.write("input", "Here")
    project.json("resume", run_id, code=3)

    assert project.json("resume", run_id)["output"] == ["Here", "one two"]


FALLBACKS = {
    "timeout": """
        try:
            async with asyncio.timeout(2):
                return await send(await hangs_once())
        except TimeoutError:
            return await send("backup")
    """,
    "wait_for": """
        for carrier in (hangs_once, lambda: after("backup", 0)):
            try:
                return await send(await asyncio.wait_for(carrier(), 2))
            except TimeoutError:
                continue
    """,
    "another tool": """
        try:
            return await fails_once("primary")
        except axon.ToolError:
            return await send("backup")
    """,
    "another try": """
        for _ in range(3):
            try:
                return await fails_once("backup")
            except axon.ToolError:
                await asyncio.sleep(0.01)
    """,
}


def beside_a_failure(body):
    return f"{BESIDE_A_FAILURE}\n    async def work():\n        await after_the_failure(){body}"


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_a_failure_that_the_script_got_past_is_not_retried(project, model, fallback):
    project.script(beside_a_failure(FALLBACKS[fallback]))
    model.replies(error(400), "Hello")

    assert project.json("resume", fail(project))["output"] == "backup"
    assert effects(project) == ["backup"]


def test_retry_failed_leaves_a_write_that_the_script_has_made_good(project, model):
    project.script(beside_a_failure(FALLBACKS["another try"]))
    model.replies(error(400), "Hello")

    assert project.json("resume", fail(project), "--retry-failed")["output"] == "backup"
    assert effects(project) == ["backup"]


@pytest.mark.parametrize("fallback", ["timeout", "wait_for"])
def test_retry_failed_asks_before_it_replaces_what_followed_a_timeout(project, model, fallback):
    project.script(beside_a_failure(FALLBACKS[fallback]))
    model.replies(error(400), "Hello")

    assert project.json("resume", fail(project), "--retry-failed", code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["backup"]


def test_retry_failed_retries_an_item_that_timed_out(project):
    project.script("""
        import asyncio

        DURABLE = True

        async def work(name):
            return await asyncio.wait_for(hangs_once(), 2)

        async def main():
            return [repr(result) for result in await axon.map(work, ["ann"], errors="keep")]
    """)
    first = project.json("run", "-s", "main")
    assert first["output"] == ["TimeoutError()"]

    assert project.json("resume", first["run_id"], "--retry-failed")["output"] == ["'answer'"]


def test_a_retried_timeout_keeps_its_new_time_through_another_stop(project):
    project.settings("")
    project.script("""
        import asyncio

        DURABLE = True

        async def main():
            async with asyncio.timeout(2):
                await send(await hangs_once())
                await slow()
    """)
    (approval,) = project.json("resume", fail(project, code=1), code=5)["approvals"]

    project.axon("approve", approval)
    assert effects(project) == ["answer", "slow"]


def test_an_edit_that_writes_with_another_tool_asks_before_it_redoes_an_item(project, model):
    project.script(LOOP.replace("ON_FAILURE", "continue"))
    model.replies(error(400), "b", "c", "d", "a")
    run_id = fail(project)
    project.write("failed", "")
    project.script(LOOP.replace("ON_FAILURE", "continue").replace("await send", "await fails_once"))

    assert project.json("resume", run_id, code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["bob:b", "cy:c", "dan:d", "ann:a"]


def test_retry_failed_asks_before_a_write_whose_fallback_has_run(project):
    project.script("""
        DURABLE = True
        try:
            await fails_once("primary")
        except axon.ToolError:
            await fails_once("backup")
    """)
    run_id = project.json("run", "-s", "main")["run_id"]

    assert project.json("resume", run_id, "--retry-failed", code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["backup"]


@pytest.mark.parametrize(
    "collect",
    [
        "await asyncio.gather(*map(read, NAMES), return_exceptions=True)",
        'await axon.map(read, NAMES, errors="keep")',
        "[await keep_error(name) for name in NAMES]",
    ],
)
def test_errors_that_were_collected_with_the_one_raised_are_retried_with_it(project, collect):
    run_id = fail_in_phases(project, collect, "await asyncio.gather(*map(send, names))")

    assert project.json("resume", run_id)["status"] == "succeeded"
    assert sorted(effects(project)) == ["ann", "bob", "cy", "dan"]


def test_each_member_of_an_exception_group_is_retried(project):
    write = "if errors := [each for each in results if isinstance(each, OSError)]: raise ExceptionGroup('', errors)"
    run_id = fail_in_phases(project, "[await keep_error(name) for name in NAMES]", write)

    assert project.json("resume", run_id)["status"] == "succeeded"


def test_writes_in_other_groups_than_before_need_approval(project):
    in_pairs = "[await send('+'.join(pair)) for pair in zip(names[::2], names[1::2])]"
    run_id = fail_in_phases(project, "[await keep_error(name) for name in NAMES]", in_pairs)

    assert project.json("resume", run_id, code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["bob+dan"]


@pytest.mark.parametrize("flags", [[], ["--retry-failed"]])
def test_a_batch_behind_a_semaphore_needs_no_approval(project, flags):
    project.script("""
        import asyncio, pathlib

        DURABLE = True

        async def deliver(text):
            await send(text)

        async def work(name, slots):
            async with slots:
                await deliver(await axon.step("read", lambda: pathlib.Path(name).read_text()))

        async def main():
            slots = asyncio.Semaphore(1)
            jobs = [work(name, slots) for name in ("ann", "bob", "cy", "dan")]
            results = await asyncio.gather(*jobs, return_exceptions=True)
            for error in filter(None, results):
                raise error
    """)
    run_id = fail_for_two_names(project)

    assert project.json("resume", run_id, *flags)["status"] == "succeeded"
    assert effects(project) == ["bob", "dan", "ann", "cy"]


def fail_in_phases(project, collect, write):
    project.script(f"""
        import asyncio, pathlib

        DURABLE = True
        NAMES = ["ann", "bob", "cy", "dan"]

        async def read(name):
            return await axon.step("read", lambda path: pathlib.Path(path).read_text(), name)

        async def keep_error(name):
            try:
                return await read(name)
            except OSError as error:
                return error

        async def main():
            results = {collect}
            names = [result for result in results if isinstance(result, str)]
            {write}
            for result in reversed(results):
                if isinstance(result, Exception):
                    raise result
    """)
    return fail_for_two_names(project)


def fail_for_two_names(project):
    for name in ("bob", "dan"):
        project.write(name, name)
    run_id = fail(project, code=1)
    for name in ("ann", "cy"):
        project.write(name, name)
    return run_id


def test_the_hint_names_retry_failed_if_the_script_caught_a_failure(project):
    project.script("""
        DURABLE = True
        try:
            await fails_once("ann")
        except axon.ToolError:
            pass
        raise RuntimeError("1 failed")
    """)
    assert "Add --retry-failed" in project.axon("run", "-s", "main", code=1).stderr


def test_a_race_keeps_its_winner_after_a_kill_in_the_resume(project, model):
    work = """
    async def work():
        await after_the_failure()
        await axon.step("reused before the kill", int)
        if os.path.exists("fuse"):
            os.remove("fuse")
            os.kill(os.getpid(), 9)
        runners = [asyncio.ensure_future(each) for each in (after("second", 1), asyncio.sleep(0.1, "first"))]
        winner = await send(await next(iter(asyncio.as_completed(runners))))
        await asyncio.gather(*runners)
        return winner
    """
    project.script("    import os" + BESIDE_A_FAILURE + work)
    model.replies(error(400), "Hello")
    run_id = fail(project)
    project.write("fuse", "")
    project.axon("resume", run_id, code=-9)

    assert project.json("resume", run_id)["output"] == "first"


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


@pytest.mark.parametrize("fallback", ['await axon.step("default", lambda: "default")', '"default"'])
def test_a_write_that_followed_a_retried_failure_is_not_replaced_unasked(project, model, fallback):
    project.script(LOOP.replace("ON_FAILURE", f"reply = {fallback}"))
    model.replies(error(400), "b", "c", "d", "a")

    assert project.json("resume", fail(project), code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["ann:default", "bob:b", "cy:c", "dan:d"]


def test_the_writes_of_other_iterations_need_no_approval(project, model):
    project.script(LOOP.replace("ON_FAILURE", "continue"))
    model.replies(error(400), "b", error(400), "d", "a", "c")

    assert project.json("resume", fail(project))["status"] == "succeeded"
    assert effects(project) == ["bob:b", "dan:d", "ann:a", "cy:c"]

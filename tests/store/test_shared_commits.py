"""Turns that go on together share their commits, and each is as safe as a turn that is alone."""

import asyncio

import pytest

import axon
from axon.testing.model import ScriptedModel
from tests.support.provider import call

pytestmark = pytest.mark.stores
TURNS = 40  # More entries than a quick commit takes.
ADD = """
    async def add(a: int, b: int) -> int:
        return a + b
"""


async def run_turns(project):
    """Runs the turns at once. Returns how many calls another connection found in the log as each tool started."""
    stored_calls = []

    async def add(a, b):
        stored_calls.append(project.types().count("capsule:call"))
        return a + b

    def reply(request):
        return "Done." if request.results else call("add", a=1, b=2)

    engine = ScriptedModel()
    engine.replies(*[reply] * 2 * TURNS)
    project.tool(ADD)
    async with project.open(model=engine, tools={"add": add}):
        await asyncio.gather(*(axon.request("Go", fresh=True) for _ in range(TURNS)))
    return stored_calls


async def test_the_calls_of_many_turns_are_stored_together_before_any_tool_starts(project):
    assert await run_turns(project) == [TURNS] * TURNS


async def test_each_thread_is_indexed_up_to_its_last_entry(project):
    await run_turns(project)

    ends = project.sql("SELECT thread_id, max(seq) FROM entries GROUP BY thread_id")
    assert sorted(project.sql("SELECT id, seq FROM threads")) == sorted(ends)

"""Calls from a tool to a sync tool of its own file: which of them pass the gate."""

import pytest

import axon
from tests.support.entries import payloads

BOX = """
    import functools

    def double(n: int):
        return 2 * n

    @functools.cache
    def cached(n: int):
        return 2 * n

    def hide(function):
        return lambda n: function(n)

    @hide
    @axon.tool(effect="write-local")
    def hidden(n: int):
        return 2 * n

    class Box:
        __slots__ = ()
        def method(self, n: int):
            return 2 * n
        @staticmethod
        def static(n: int):
            return 2 * n
        @classmethod
        def of_class(cls, n: int):
            return 2 * n
    box = Box()

    async def awaits_each():
        await double(1), await cached(1), await box.method(1), await Box.static(1), await Box.of_class(1)

    def in_thread():
        return hidden(2)

    async def caller():
        return EXPRESSION
"""


async def call_tool(project, expression, name="caller"):
    """The result of a tool of BOX, and the ids of the tools that it called through the gate."""
    project.tool(BOX.replace("EXPRESSION", expression), "box")
    project.script(f"async def main(): return await {name}()")
    result = await project.run()
    return result.output, [call.tool for call in payloads(result.entries, "capsule:call")][1:]


@pytest.mark.parametrize(
    ("expression", "tool"),
    [
        ("await double(2)", "box.double"),
        ("await double(*[2], **{})", "box.double"),
        ("await double(double(1))", "box.double"),
        ("await cached(2)", "box.cached"),
        ("await hidden(2)", "box.hidden"),
        ("await box.method(2)", "box.method"),
        ("await Box.static(2)", "box.static"),
        ("await Box.of_class(2)", "box.of_class"),
    ],
)
async def test_an_awaited_call_passes_the_gate(project, expression, tool):
    assert await call_tool(project, expression) == (4, [tool])


@pytest.mark.parametrize(
    "expression",
    ["double(2)", "box.method(2)", "Box().method(2)", "Box.static(2)", "cached.cache_clear() or cached(2)"],
)
async def test_a_call_without_await_is_part_of_the_body(project, expression):
    assert await call_tool(project, expression) == (4, [])


async def test_a_call_still_passes_the_gate_once_python_has_optimised_its_loop(project):
    _, called = await call_tool(project, "[await double(double(n)) for n in range(100)]")
    assert called == ["box.double"] * 100


async def test_a_write_passes_the_gate_without_await_though_a_decorator_hides_it(project):
    assert await call_tool(project, "None", name="in_thread") == (4, ["box.hidden"])


async def test_a_sibling_can_be_proposed_by_its_function(project):
    proposed, _ = await call_tool(project, "axon.propose(double, n=1)")
    assert proposed == {"tool": "box.double", "args": {"n": 1}}


async def test_outside_a_run_a_tool_is_an_ordinary_function(project):
    project.settings('policy.deny = ["box.*"]')
    project.tool(BOX, "box")
    async with project.open():
        from src.tools import box

        assert box.hidden(2) == 4
        with pytest.raises(axon.PolicyDenied):
            await axon.tools.box.hidden(2)


async def test_a_thread_that_has_lost_its_run_cannot_slip_past_the_gate(project):
    run_in_pool = "await __import__('asyncio').get_running_loop().run_in_executor(None, {}hidden, 2)"
    with pytest.raises(axon.ConfigError, match="copy_context"):
        await call_tool(project, run_in_pool.format(""))

    with_context = run_in_pool.format("__import__('contextvars').copy_context().run, ")
    assert await call_tool(project, with_context) == (4, ["box.hidden"])

"""Python tools: how they are found, described and run."""

import asyncio

import pytest

import axon
from tests.support.entries import payloads
from tests.support.provider import call


async def test_a_file_exports_its_all_or_its_public_functions_and_its_object(project, model):
    project.tool(
        """
        import functools
        import time
        from os.path import join
        from dataclasses import dataclass

        LIMIT = 3

        @dataclass
        class Row:
            x: int

        def public(): ...
        def _private(): ...

        @functools.cache
        def cached(n: int): ...

        if True:
            async def conditional(): ...
        """,
        "time",
    )
    project.tool(
        """
        from ._shared import helper
        __all__ = ["helper"]
        def hidden(): ...
        """,
        "listed",
    )
    project.tool("def helper(): return 'helped'", "_shared")
    project.tool(
        """
        notes = []
        def note(): ...
        """,
        "notes",
    )
    project.tool(
        """
        class Box:
            size = 1
            def get(self): ...
            def _peek(self): ...
            @property
            def costly(self): raise SystemError
        box = Box()
        """,
        "box",
    )
    project.script("async def main(): return await helper(), await conditional()")
    model.replies("ok")
    await project.request()
    assert list(model.offered) == ["box__get", "helper", "note", "public", "cached", "conditional"]
    assert (await project.run()).output == ("helped", None)


async def test_a_name_in_two_files_needs_its_explicit_path(project):
    project.tool("def twin(): return 1", "a")
    project.tool(
        """
        def twin(): return 2
        def axon(): return 3
        """,
        "b-c",
    )
    project.script("async def main(): return await axon.tools.a.twin(), await axon.tools['b-c'].axon()")
    project.script("await twin()", "bare")
    assert (await project.run()).output == (1, 3)
    with pytest.raises(axon.ConfigError, match=r"More than one file .* axon.tools.a.twin"):
        await project.run("bare")


@pytest.mark.parametrize(
    "doc",
    [
        "Args:\n        city: Where to look.",
        ":param city: Where to look.",
        "Parameters\n    ----------\n    city : str\n        Where to look.",
    ],
)
async def test_the_schema_comes_from_the_signature_and_docstring(project, model, doc):
    project.tool(f'def weather(city: str, days: int = 3):\n    """Get the weather.\n\n    {doc}\n    """')
    model.replies("ok")
    await project.request()
    assert model.offered["weather"] == {
        "name": "weather",
        "description": "Get the weather.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where to look."},
                "days": {"type": "integer", "default": 3},
            },
            "required": ["city"],
        },
    }


async def test_one_validator_gives_the_schema_and_the_conversion(project, model):
    project.tool("""
        import enum
        from dataclasses import dataclass
        from datetime import date
        from pathlib import Path
        from typing import Annotated
        from pydantic import BaseModel, Field

        class Color(enum.Enum):
            RED = "red"

        class Inner(BaseModel):
            n: int = Field(gt=0)

        @dataclass
        class Limited:
            n: Annotated[int, Field(lt=5)]

        def check(color: Color, inner: Inner, path: Path, either: str | Path, day: date, flag: bool = False):
            return [type(value).__name__ for value in (color, inner, path, either, day)] + [flag]

        def limit(box: Limited | None = None, top: int = Field(2, le=9)):
            return top
    """)
    good = {"color": "red", "inner": {"n": 1}, "path": "a", "either": "b", "day": "2027-01-01", "flag": None}
    bad = [{"color": "blue"}, {"inner": {"n": 0}}, {"day": None}, {"colour": "red"}]
    limits = [call("limit"), call("limit", top=10), call("limit", box={"n": 5})]
    model.replies([call("check", **good), *(call("check", **good | change) for change in bad), *limits], "ok")
    await project.request()
    right, *wrong, default, high, boxed = model.said("tool")
    assert right == '["Color","Inner","PosixPath","str","date",false]'
    assert default == "2"
    expected = ["'color' cannot be 'blue'", "greater than 0", "'day' cannot be None", "Did you mean 'color'"]
    for words, text in zip(expected, wrong, strict=True):
        assert words in text
    assert "less than or equal to 9" in high
    assert "less than 5" in boxed
    assert model.offered["check"]["parameters"]["properties"]["color"]["enum"] == ["red"]
    assert model.offered["limit"]["parameters"]["properties"]["top"]["maximum"] == 9


async def test_a_script_passes_and_gets_real_values(project):
    project.write("src/shapes.py", "from dataclasses import dataclass\n@dataclass\nclass Point:\n    x: int")
    project.tool("""
        import sqlite3
        from src.shapes import Point
        def move(point: Point, /, *steps: int, **named: int) -> Point:
            return Point(point.x + sum(steps) + sum(named.values()))
        def keep(db: sqlite3.Connection):
            return {(1, 2): db}
    """)
    project.script("""
        import sqlite3
        from src.shapes import Point
        assert await move(Point(1), 2, "3", far=4) == Point(10)
        db = sqlite3.connect(":memory:")
        assert await keep(db) == {(1, 2): db}
        db.close()
    """)
    moved, kept = payloads((await project.run()).entries, "capsule:result")
    assert moved.data == {"x": 10}
    assert "sqlite3.Connection" in kept.data["[1,2]"]


async def test_a_huge_result_is_cut_for_the_model_only(project, model):
    project.tool("def big(): return 'a' + 'x' * 5_000_000 + 'z'")
    project.script("""
        async def main():
            await axon.request("Go")
            return len(await big())
    """)
    model.replies(call("big"), "ok")
    assert (await project.run()).output == 5_000_002
    (text,) = model.said("tool")
    assert len(text) < 51_000
    assert "cut: 4,950,002 of 5,000,002" in text
    assert text[0] + text[-1] == "az"


async def test_parallel_calls_cannot_starve_each_other_and_answer_in_order(project, model):
    project.tool("""
        import threading, time
        everyone = threading.Barrier(100)
        def meet(n: int):
            everyone.wait(20)
            time.sleep((100 - n) / 2000)
            return n
    """)
    model.replies([call("meet", n=n) for n in range(100)], "ok")
    await project.request()
    assert model.said("tool") == [str(n) for n in range(100)]


async def test_other_runs_stream_while_a_sync_tool_blocks(project):
    project.tool("""
        import threading
        done = threading.Event()
        def block(): return done.wait(20)
        async def release(): done.set()
    """)
    async with project.open(model="mock"):
        blocked = asyncio.create_task(axon.tools.kit.block())
        await asyncio.sleep(0.05)
        assert (await axon.request("still here")).text == "still here"
        await axon.tools.kit.release()
        assert await blocked


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("def fail():\n    raise ValueError('boom')", r"fail failed: ValueError: boom \(at src/tools/kit.py:2\)"),
        ("def fail():\n    raise SystemExit(3)", "SystemExit: 3"),
        ("async def fail():\n    raise SystemExit(3)", "SystemExit: 3"),
        ("def fail():\n    next(iter([]))", "StopIteration"),
        ("import asyncio\nasync def fail():\n    raise asyncio.CancelledError", "was cancelled"),
        ("import asyncio\n@axon.tool(timeout=0.01)\nasync def fail():\n    await asyncio.sleep(9)", "timeout of 0.01"),
    ],
)
async def test_a_failure_goes_to_the_model_or_raises_in_the_script(project, model, body, said):
    project.tool(body)
    project.script("await fail()")
    with pytest.raises(axon.ToolError, match=said) as caught:
        await project.run()
    model.replies(call("fail"), "sorry")
    assert (await project.request()).text == "sorry"
    assert model.said("tool") == [f"Error: {caught.value}"]


async def test_progress_and_prints_are_entries_of_the_call(project):
    project.tool("""
        async def work():
            yield "half"
            yield "all"
        def chatty():
            print("hello")
    """)
    project.script("""
        async def main():
            await chatty()
            return await work()
    """)
    result = await project.run()
    outputs = [output.data for output in payloads(result.entries, "capsule:stdout")]
    assert result.output == "all"
    assert result.stdout == ""
    assert "".join(outputs) == "hello\nhalfall"


async def test_a_request_inside_a_tool_gets_a_thread_of_its_own(project, model):
    project.tool("async def consult(): return (await axon.request('Inner')).text")
    model.replies(call("consult"), "inner answer", "outer answer")
    result = await project.request("Outer")
    assert model.said("user", 1) == ["Inner"]
    assert model.said("tool") == ["inner answer"]
    assert result.text == "outer answer"
    assert result.usage.input_tokens == 30
    assert len({entry.thread_id for entry in result.entries}) == 2


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def fetch(:\n    pass", r"src/tools/broken.py:1: SyntaxError"),
        ("x = 1\nimport no_such_library\ndef fetch(): ...", r"src/tools/broken.py:2: .*no_such_library.* Install it"),
        ("def fetch(): ...\nraise SystemExit", r"src/tools/broken.py:2: SystemExit"),
        ("@axon.tool(effect='writes-local')\ndef fetch(): ...", r"broken.py:1: .*Did you mean 'write-local'"),
        ("__all__ = ['fetch']", r"__all__ lists 'fetch'"),
    ],
)
async def test_a_broken_file_stops_only_what_needs_it_and_before_any_token(project, model, source, said):
    project.tool()
    project.tool(source, "broken")
    project.script("async def main(): return await add(1, 2)")
    project.script(
        """
        await axon.request("Go")
        await fetch()
        """,
        "needs",
    )
    assert (await project.run()).output == 3
    with pytest.raises(axon.ConfigError, match=said):
        await project.request()
    project.settings('tools = ["add"]')
    with pytest.raises(axon.ConfigError, match=said):
        await project.run("needs")
    model.replies("ok")
    assert (await project.request()).text == "ok"


async def test_unknown_names_come_with_the_nearest(project):
    project.tool()
    async with project.open():
        with pytest.raises(axon.ConfigError, match=r"No tool 'kit.ad'.*Did you mean 'kit.add'"):
            await axon.tools.kit.ad()
        with pytest.raises(axon.ToolError, match="too many positional"):
            await axon.tools.kit.add(1, 2, 3)
    project.settings('tools = ["ad"]')
    with pytest.raises(axon.ConfigError, match=r"axon.toml:2: 'ad' in tools .* Did you mean 'add'"):
        await project.request()


async def test_a_misspelt_nested_field_is_not_dropped(project):
    project.tool("""
        from dataclasses import dataclass
        @dataclass
        class F:
            days: int = 0
        def purge(f: list[F] | None): ...
    """)
    async with project.open():
        with pytest.raises(axon.ToolError, match=r"unknown field 'day'\. Did you mean 'days'"):
            await axon.tools.kit.purge([{"day": 30}])

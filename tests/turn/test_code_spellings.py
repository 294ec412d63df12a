"""In code mode, the model spells tools as scripts do."""

import re
from textwrap import dedent

import pytest

import axon
from tests.support import mcp
from tests.support.provider import call


def code(text):
    return call("run_code", code=dedent(text).strip())


def shown(model):
    return re.findall(r"async def (\S+)\(", model.offered["run_code"]["description"])


@pytest.fixture(autouse=True)
def kanban(project):
    project.settings('mode = "code"')
    project.tool(
        """
        class Kanban:
            def list(self, column: str = "todo"): return [column]
            @axon.tool(effect="write-external")
            def send(self, to: str): return to
        kanban = Kanban()
        """,
        "kanban",
    )
    project.tool("def add(a: int): return a + 1\ndef sum(): return 7")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("await kanban.list('done')", '["done"]'),
        ("await kanban__list()", '["todo"]'),
        ("board = kanban\nlist_cards = board.list\nawait list_cards(column='x')", '["x"]'),
        ("await add(1) + await kit.add(1) + await kit.sum() + sum([1])", "12"),
        ("kanban = await kanban.list()\nkanban.append(1)\nkanban", '["todo",1]'),
        ("def f(kanban): return kanban.upper()\n[f('a'), await kanban.list()]", '["A",["todo"]]'),
        ("await kanban.lst()", "There is no function kanban.lst. Did you mean 'kanban.list'?"),
        ("await kanban.add(1)", "There is no function kanban.add."),
        ("kanban.nothing", "AttributeError"),
    ],
)
async def test_code_calls_a_tool_through_its_namespace(project, model, text, said):
    model.replies(code(text), "Done.")
    await project.request()
    assert said in model.said("tool")[0]


async def test_the_signatures_have_dots_where_python_allows(project, model):
    project.tool("class Ids:\n    def next(self): return 1\nid = Ids()", "id")
    model.replies("Done.")
    await project.request()
    assert sorted(shown(model)) == ["add", "id__next", "kanban.list", "kanban.send", "kit.sum"]


@pytest.mark.parametrize("send", ["board.send", "kanban__send"])
async def test_a_call_passes_the_gate_and_resumes(project, model, send):
    model.replies(code("board = kanban"), code(f"await {send}('ann')"), "Done.")
    with pytest.raises(axon.ApprovalRequired) as parked:
        await project.request()
    async with project.open() as opened:
        await opened.approve(*parked.value.approvals)
    assert model.said("tool")[-1] == "ann"


async def test_a_search_finds_a_tool_by_that_spelling(project, model):
    project.tool("\n".join(f"def filler{n}(): ..." for n in range(40)), "many")
    model.replies(call("find_tools", query="list"), "Done.")
    await project.request()
    assert model.said("tool") == ['{"kanban.list":""}']
    assert shown(model) == ["kanban.list"]


@mcp.real
async def test_an_mcp_server_is_a_namespace(project, model):
    project.settings('mode = "code"\npolicy.allow = ["demo"]\n' + mcp.table())
    model.replies(code("await demo.get_sum(a=1, b=2)"), "Done.")
    await project.request()
    assert "demo.get_sum" in shown(model)
    assert "is 3" in model.said("tool")[0]

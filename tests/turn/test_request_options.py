"""A request's own `system`, `tools`, `params` and `budget`."""

import json

import pytest

import axon
from tests.support import mcp
from tests.support.entries import payloads
from tests.support.processes import wait_until
from tests.support.provider import STALL, call, delta, error, sse

KIT = """
    from typing import Callable

    def add(a: int, b: int) -> int: return a + b
    def pad(n: int) -> str: return "x" * n
    def apply(function: Callable[[int], int]) -> int: return function(1)

    @axon.tool(effect="write-external")
    def send(to: str) -> str: return to

    async def consult() -> str:
        return (await axon.request("Well?")).text
"""
KANBAN = """
    class Kanban:
        def list(self): return []
        def move(self): return None
    kanban = Kanban()
"""
OWN = {"system": "Be brief.", "tools": ["send", "add"], "params": {"temperature": 0}, "budget": {"max_tool_calls": 2}}


@pytest.fixture(autouse=True)
def kit(project):
    project.tool(KIT)
    project.tool(KANBAN, "kanban")


@pytest.fixture
def helper(project):
    project.settings('sub_agents = ["helper"]\ntools = ["add"]')
    project.write("src/agents/helper.toml", 'system_prompt = "Help."\ntools = ["add", "pad"]')


def offered_in(body):
    return sorted(tool["function"]["name"] for tool in body.get("tools", []))


async def test_the_next_turn_has_the_agents_settings_again(project, model):
    project.settings('system_prompt = "Persona"\nparams = { temperature = 1, max_tokens = 99 }')
    model.replies("One.", "Two.", "Three.")
    await project.request(thread="t")
    await project.request(thread="t", system="{{ 1 + 1 }} {% raw", tools=[], params={"temperature": 0})
    await project.request(thread="t")
    before, own, after = model.requests
    assert model.said("system", 1) == ["{{ 1 + 1 }} {% raw"]
    assert offered_in(own) == []
    assert own["temperature"] == 0
    assert own["max_tokens"] == 99
    assert after | {"messages": after["messages"][:2]} == before


async def test_a_rendered_prompt_comes_back_unchanged_after_a_compaction(project, model):
    project.settings("context_window = 2000")
    project.tool("import uuid\ndef nonce(): return uuid.uuid4().hex", "nonces")
    project.write("src/boot.md", "Persona {{ nonce() }}")
    model.always = "Done."
    await project.request("word " * 700, thread="t")
    own = await project.request("word " * 700, thread="t", system="Be brief.")
    assert payloads(own.entries, "thread:compacted")
    assert model.said("system") == ["Be brief."]
    await project.request(thread="t")
    assert model.said("system") == model.said("system", 0)


@pytest.mark.parametrize(
    ("written", "offered"),
    [
        ("['add', 'kanban.m*']", ["add", "kanban__move"]),
        ("[add, kanban.list, axon.tools.kit.pad]", ["add", "kanban__list", "pad"]),
        ("{kanban}", ["kanban__list", "kanban__move"]),
        ("[imported]", ["pad"]),
        ("['effect:write-*']", ["send"]),
    ],
)
async def test_tools_are_chosen_by_name_glob_or_global(project, model, written, offered):
    project.script(f"""
        from src.tools.kit import pad as imported
        await axon.request("Go", tools={written})
    """)
    model.replies("Done.")
    await project.run()
    assert sorted(model.offered) == offered


async def test_a_tool_that_is_left_out_cannot_be_called(project, model):
    model.replies(call("pad", n=1), "Done.")
    await project.request(tools=["add"])
    assert "it was not offered" in model.said("tool")[0]


async def test_with_no_tools_no_server_starts_and_no_skill_is_listed(project, model):
    project.settings('skills = ["*"]\n' + mcp.table(command="/no/such/program"))
    project.write("src/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\nTidy.")
    model.replies("Done.")
    await project.request(tools=[])
    assert "tidy" not in json.dumps(model.requests)


@mcp.real
async def test_an_mcp_servers_tools_are_narrowed_and_checked(project, model):
    project.settings(mcp.table())
    model.replies("Done.")
    async with project.open():
        await axon.request("Go", tools=["demo.echo"])
        with pytest.raises(axon.ConfigError, match=r"Did you mean 'demo\.echo'"):
            await axon.request("Go", tools=["demo.ecko"])
    assert list(model.offered) == ["demo__echo"]


async def test_a_sub_agent_is_narrowed_and_keeps_its_prompt(project, model, helper):
    model.replies(call("call_agent", agent="helper", task="Go"), "Helped.", "Done.")
    await project.request(tools=["call_agent", "pad"], system="Lead.")
    assert [offered_in(body) for body in model.requests] == [["call_agent"], ["pad"], ["call_agent"]]
    assert model.said("system", 1) == ["Help."]


async def test_a_request_that_a_tool_makes_is_narrowed(project, model):
    model.replies(call("consult"), "Advice.", "Done.")
    await project.request(tools=["consult", "add"])
    assert offered_in(model.requests[1]) == ["add", "consult"]


async def test_a_sub_agent_spends_the_requests_budget(project, model, helper):
    model.replies(call("call_agent", agent="helper", task="Go"))
    model.always = call("pad", n=1)
    with pytest.raises(axon.BudgetExceeded, match="all 3 tool calls"):
        await project.request(budget={"max_tool_calls": 3})


async def test_a_budget_cannot_be_widened(project, model):
    project.settings("budget.max_tool_calls = 1")
    model.always = call("pad", n=1)
    with pytest.raises(axon.BudgetExceeded, match="all 1 tool calls"):
        await project.request(budget={"max_tool_calls": 9})


async def test_they_hold_after_an_approval_in_another_process(project, model):
    model.replies(call("send", to="ann"))
    with pytest.raises(axon.ApprovalRequired) as parked:
        await project.request(**OWN)
    model.always = call("add", a=1, b=2)
    done = project.axon("approve", *parked.value.approvals, code=axon.BudgetExceeded.exit_code)
    assert "all 2 tool calls" in done.stderr
    assert model.said("system") == ["Be brief."]
    assert sorted(model.offered) == ["add", "send"]
    assert model.requests[-1]["temperature"] == 0


async def test_no_tools_stays_no_tools_on_a_resume(project, model):
    project.settings(retry="max_retries = 0")
    model.replies(error(503), "Done.")
    with pytest.raises(axon.ProviderError):
        await project.request(tools=[])
    async with project.open() as opened:
        await opened.resume(project.sql("SELECT id FROM runs")[0][0])
    assert model.offered == {}


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        ("tools=['kanban.list', 'add']", True),
        ("tools=[add]", False),
        ("tools=[add, kanban.list], system='New'", False),
        ("tools=[add, kanban.list], params={'temperature': 0}", False),
        ("tools=[add, kanban.list], budget={'max_tokens': 99}", False),
    ],
)
async def test_a_durable_script_knows_a_request_by_them(project, model, edited, is_same):
    script = """
        DURABLE = True
        async def main():
            await axon.request("Go", %s)
            return await send("ann")
    """
    project.script(script % "tools=[add, kanban.list]")
    model.replies("Done.")
    with pytest.raises(axon.ApprovalRequired) as parked:
        await project.run()
    project.script(script % edited)
    async with project.open() as opened:
        if is_same:
            assert (await opened.approve(*parked.value.approvals)).output == "ann"
        else:
            with pytest.raises(axon.AxonError, match="it asks for"):
                await opened.approve(*parked.value.approvals)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"system": ["a"]}, r"system= takes text, and not \['a'\]"),
        ({"tools": "add"}, "tools= takes a list, and not 'add'"),
        ({"tools": [len]}, "len>, which is not a tool"),
        ({"tools": ["addd"]}, "'addd' matches none .* Did you mean 'add'"),
        ({"tools": ["shell"]}, "'shell' matches none .* only narrow them: add it to `tools` in axon.toml"),
        ({"tools": ["apply"]}, "kit.apply cannot be offered to a model: argument 'function'"),
        ({"params": {"temprature": 0}}, "params=: unknown key 'temprature'. Did you mean 'temperature'"),
        ({"params": {"temperature": "0"}}, "temperature cannot be '0'. Write a number"),
        ({"budget": 5}, r"budget= takes a dict, and not 5\. Its keys are max_tokens,"),
        ({"budget": {"max_tool_calls": 0}}, r"cannot be 0.*tools=\[\]"),
        ({"budget": {"max_cost_usd": 1}}, "the price of chat/m is unknown"),
    ],
)
async def test_a_mistake_names_the_value_and_the_remedy(project, options, said):
    with pytest.raises(axon.ConfigError, match=said):
        await project.request(**options)


@pytest.mark.postgres
def test_they_hold_when_a_killed_workers_run_is_queued_again(project, model):
    project.script(f"DURABLE = True\nawait axon.request('Go', **{OWN})")
    model.replies(sse(delta(content="Hm"), STALL))
    model.always = call("add", a=1, b=2)
    run_id = project.axon("run", "-s", "main", "--queue").stdout.strip()
    first = project.worker()
    wait_until(lambda: model.requests)
    first.kill()
    project.worker()
    wait_until(lambda: project.sql("SELECT status FROM runs WHERE id = ?", run_id) == [("failed",)])
    assert len(model.said("tool")) == 2
    assert model.said("system") == ["Be brief."]
    assert sorted(model.offered) == ["add", "send"]
    assert model.requests[-1]["temperature"] == 0

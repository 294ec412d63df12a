"""Tools that no model can call, since JSON cannot hold their arguments."""

import pytest
from mcp import Client, StdioServerParameters, stdio_client

import axon
from tests.support.paths import AXON
from tests.support.provider import call

WHY = "argument 'function': The type"


@pytest.fixture(autouse=True)
def kit(project):
    project.tool("""
        from collections.abc import Callable

        def apply(function: Callable[[int], int]) -> int:
            return function(1)

        def count(n: int, on_step: Callable[[int], None] | None = None) -> int:
            return n
    """)


@pytest.mark.parametrize("rules", ['["*"]', '["kit.*"]', '["app*", "count"]'])
async def test_a_glob_leaves_it_out_and_a_script_calls_it(project, model, rules):
    project.settings(f"tools = {rules}")
    project.script("""
        async def main():
            await axon.request("Go")
            return await apply(lambda n: n + 1)
    """)
    model.replies("Done.")
    assert (await project.run()).output == 2
    assert list(model.offered) == ["count"]


async def test_an_optional_argument_is_left_out_and_not_its_tool(project, model):
    model.replies(call("count", n=3), "Done.")
    await project.request()
    assert list(model.offered["count"]["parameters"]["properties"]) == ["n"]
    assert model.said("tool") == ["3"]


async def test_naming_it_for_a_model_is_an_error(project):
    project.settings('tools = ["apply"]')
    with pytest.raises(axon.ConfigError, match=rf"axon.toml:2: kit.apply cannot be offered.*{WHY}.*kit.py:3"):
        await project.request()


def test_the_catalog_says_why(project):
    assert "scripts only" in project.axon("list", "apply").stdout
    assert WHY in project.axon("inspect", "apply").stdout
    findings = project.json("doctor")["findings"]
    assert [finding["level"] for finding in findings if WHY in finding["message"]] == ["ok"]


async def test_an_mcp_client_is_not_offered_it_and_is_told_why(project):
    server = StdioServerParameters(command=str(AXON), args=["mcp"], cwd=project.root)
    async with Client(stdio_client(server)) as client:
        listed = [tool.name for tool in (await client.list_tools()).tools]
        refused = await client.call_tool("apply", {"function": "f"})
    assert listed == ["count", "agent__default", "axon__status"]
    assert WHY in refused.content[0].text

"""Engines that a user writes, and the table of built-in protocols."""

from typing import get_args, get_type_hints

import pytest

import axon
from axon.core.settings import ProviderSettings
from axon.engines.protocols.table import PROTOCOLS
from axon.engines.providers import PROVIDERS
from tests.support.entries import payloads

SETTINGS = """
    fallback_models = ["chat/m"]
    prices."mine/m" = { input = 1e6, output = 2e6 }

    [providers.mine]
    engine = "src.my_engine:MyEngine"
    api_key = "my-own-key"
"""
ENGINE = """
    from pathlib import Path

    import axon

    class MyEngine:
        def __init__(self, endpoint):
            self.endpoint = endpoint
            self.attempts = 0
            self.recovered = False

        async def stream(self, request, listener):
            self.attempts += 1
            match request.messages[-1].text:
                case "flaky" if self.attempts == 1:
                    raise axon.ProviderError("busy", transient=True)
                case "picky" if not self.recovered:
                    raise axon.ProviderError("ask another way", status=400)
                case "down":
                    raise axon.ProviderError("down", status=503)
                case "sloppy":
                    return "text"
            text = f"{self.endpoint.model} has a key of {len(self.endpoint.key)}"
            listener.text(text)
            return axon.ModelResponse(text, usage=axon.Usage(10, 5))

        async def recover(self, request, error):
            self.recovered = error.status == 400
            return self.recovered

        async def aclose(self):
            Path("closed").touch()
"""


@pytest.fixture(autouse=True)
def my_engine(project):
    project.write("src/my_engine.py", ENGINE)
    project.settings(SETTINGS, model="mine/m")


def test_an_engine_is_priced_and_closed_in_a_run_from_the_shell(project):
    report = project.json("run", "-p", "Go")
    assert report["output"] == "m has a key of 10"
    assert report["cost_usd"] == 20
    assert (project.root / "closed").exists()


async def test_a_model_with_no_price_is_not_taken_to_be_free(project):
    assert (await project.request(model="mine/gpt-4o")).usage.cost_usd is None


@pytest.mark.parametrize("prompt", ["flaky", "picky"], ids=["retry", "recover"])
async def test_an_engine_is_asked_again(project, prompt):
    result = await project.request(prompt)
    assert [notice.model for notice in payloads(result.entries, "engine:retry")] == ["mine/m"]
    assert result.text == "m has a key of 10"


async def test_a_built_in_provider_takes_over_from_an_engine_that_fails(project, model):
    model.replies("From the fallback.")
    assert (await project.request("down")).text == "From the fallback."


async def test_an_engine_must_return_a_response(project):
    with pytest.raises(axon.ConfigError, match="mine/m returned str"):
        await project.request("sloppy")


@pytest.mark.parametrize(
    ("reference", "problem"),
    [
        ("src.missing:MyEngine", "cannot be imported"),
        ("src.my_engine:Missing", "cannot be imported"),
        ("src/my_engine.py", "cannot be imported"),
        ("src.my_engine", "cannot be constructed"),
        ("builtins:str", "has no method `stream`"),
    ],
)
async def test_a_wrong_reference_names_the_setting(project, reference, problem):
    project.settings(SETTINGS.replace("src.my_engine:MyEngine", reference), model="mine/m")
    with pytest.raises(axon.ConfigError, match=f"providers.mine.engine of axon.toml is '{reference}', which {problem}"):
        await project.request()


def test_the_settings_offer_exactly_the_protocols_in_the_table():
    names, _ = get_args(get_type_hints(ProviderSettings)["api"])
    assert {*get_args(names), "litellm"} == set(PROTOCOLS)


def test_every_built_in_provider_names_protocols_in_the_table():
    for provider in PROVIDERS.values():
        assert {provider.protocol, *provider.protocol_by_prefix.values()} <= set(PROTOCOLS)

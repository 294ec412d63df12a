"""The rows of the table of providers, and the headers and extra fields that any of them takes."""

import pytest
from msgspec.structs import replace

import axon
from axon.core.settings import ProviderSettings
from axon.engines.providers import PROVIDERS
from axon.models.endpoints import ProviderConfig
from tests.support.entries import payloads
from tests.support.provider import block, call, delta, error, message, sse
from tests.support.sdk_types import openai_faults

KIMI = "accounts/fireworks/models/kimi-k2p5"


@pytest.mark.parametrize(
    ("name", "key", "address", "path"),
    [
        ("azure/gpt-5", "AZURE_API_KEY", "AZURE_API_BASE", "/openai/v1/responses"),
        ("azure/responses/gpt-5", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/v1/responses"),
        ("azure/gpt5_series/gpt-5", "AZURE_AD_TOKEN", "AZURE_API_BASE", "/openai/v1/responses"),
        ("deepseek/deepseek-chat", "DEEPSEEK_API_KEY", "DEEPSEEK_API_BASE", "/chat/completions"),
        ("groq/openai/gpt-oss-20b", "GROQ_API_KEY", "GROQ_API_BASE", "/chat/completions"),
        ("mistral/mistral-large-latest", "MISTRAL_API_KEY", "MISTRAL_API_BASE", "/v1/chat/completions"),
        ("xai/grok-4.3", "XAI_API_KEY", "XAI_API_BASE", "/chat/completions"),
        ("together/openai/gpt-oss-120b", "TOGETHER_API_KEY", "TOGETHER_AI_API_BASE", "/chat/completions"),
        ("together_ai/openai/gpt-oss-120b", "TOGETHERAI_API_KEY", "TOGETHER_AI_API_BASE", "/chat/completions"),
        (f"fireworks/{KIMI}", "FIREWORKS_API_KEY", "FIREWORKS_API_BASE", "/chat/completions"),
        ("fireworks_ai/gpt-oss-20b", "FIREWORKS_AI_API_KEY", "FIREWORKS_API_BASE", "/chat/completions"),
        ("cerebras/gpt-oss-120b", "CEREBRAS_API_KEY", "CEREBRAS_API_BASE", "/chat/completions"),
    ],
)
async def test_a_vendor_is_spoken_to_directly_and_priced(project, model, monkeypatch, name, key, address, path):
    monkeypatch.setenv(key, "vendor-key")
    monkeypatch.setenv(address, model.url)
    project.settings("params.max_tokens = 99", model=name)
    project.tool()
    model.replies(call("add", a=1, b=2), "3")
    assert (await project.request()).usage.cost_usd > 0
    assert (model.paths[0], model.headers[0]["Authorization"]) == (path, "Bearer vendor-key")
    assert "litellm" not in model.headers[0].get("User-Agent", "")
    own_fields = ["body.messages[1].reasoning_content is unknown"] if name.startswith("deepseek") else []
    assert openai_faults(path, model.requests[1]) == own_fields


@pytest.mark.parametrize(
    ("name", "setting", "path"),
    [
        ("gpt-5", "", "/responses"),
        ("gpt-4o-search-preview", "", "/chat/completions"),
        ("gpt-5", 'api = "chat"', "/chat/completions"),
    ],
)
async def test_responses_is_the_default_at_openais_own_address(project, model, monkeypatch, name, setting, path):
    monkeypatch.setitem(PROVIDERS, "openai", replace(PROVIDERS["openai"], base_url=model.url))
    project.settings(f'[providers.openai]\napi_key = "openai-key"\n{setting}', model=f"openai/{name}")
    model.replies("ok")
    await project.request()
    assert model.paths == [path]


@pytest.mark.parametrize(
    "tail", ["/", "/openai", "/openai/v1/", "/openai/deployments/d/chat/completions?api-version=1"]
)
async def test_azures_address_is_taken_in_any_of_its_forms(project, model, tail):
    project.settings(f'[providers.azure]\nbase_url = "{model.url}{tail}"\napi_key = "azure-key"', model="azure/gpt-5")
    model.replies("ok")
    assert (await project.request()).usage.cost_usd > 0
    assert model.paths == ["/openai/v1/responses"]


async def test_azure_asks_for_its_address(project, monkeypatch):
    monkeypatch.setenv("AZURE_API_KEY", "azure-key")
    with pytest.raises(axon.ConfigError, match=r"needs an address\. Set AZURE_API_BASE"):
        await project.request(model="azure/mine")


@pytest.mark.parametrize(
    ("written", "sent"), [("kimi-k2p5", KIMI), (KIMI, KIMI), ("glm-fast", "accounts/fireworks/routers/glm-fast")]
)
async def test_fireworks_gets_a_models_whole_name(project, model, written, sent):
    project.settings(f'[providers.fireworks]\nbase_url = "{model.url}"', model=f"fireworks/{written}")
    model.replies("ok")
    await project.request()
    assert model.requests[0]["model"] == sent


async def test_deepseek_gets_reasoning_with_every_call_even_another_models(project, model):
    project.settings(f'[providers.deepseek]\nbase_url = "{model.url}"')
    project.tool()
    own = sse(delta(reasoning_content="Hm."), delta("tool_calls", tool_calls=[{"function": {"name": "add"}}]))
    model.replies(call("add", a=1, b=2), "3", own, "ok")
    await project.request(thread="t")
    await project.request(thread="t", model="deepseek/m")
    with_calls = [sent for sent in model.requests[-1]["messages"] if "tool_calls" in sent]
    assert [sent["reasoning_content"] for sent in with_calls] == [" ", "Hm."]


async def test_mistral_is_sent_no_stream_options(project, model):
    project.settings(f'[providers.mistral]\nbase_url = "{model.url}"', model="mistral/m")
    model.replies("ok")
    await project.request()
    assert "stream_options" not in model.requests[0]


async def test_openai_is_told_the_organisation_and_the_project(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    project.settings(f'[providers.openai]\nbase_url = "{model.url}"')
    model.always = "ok"
    await project.request(model="openai/m")
    await project.request()
    sent = [(headers["OpenAI-Organization"], headers["OpenAI-Project"]) for headers in model.headers]
    assert sent == [("org-1", "proj_1"), (None, None)]


def gateway(project, headers, api="chat"):
    table = f'[providers.gate]\nbase_url = "{project.model.url}"\napi = "{api}"\napi_key = "own-key"'
    project.settings(f"{table}\nheaders = {{ {headers} }}", model="gate/m")


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
async def test_headers_are_sent_and_replace_ours(project, model, monkeypatch, api):
    monkeypatch.setenv("TEAM", "blue")
    gateway(project, 'X-Team = "team ${TEAM}", authorization = "Basic abc"', api)
    model.replies("ok")
    await project.request()
    assert model.headers[0]["X-Team"] == "team blue"
    assert model.headers[0].get_all("Authorization") == ["Basic abc"]


async def test_only_secret_headers_are_masked(project, model, monkeypatch):
    monkeypatch.setenv("GATE", "open-sesame")
    monkeypatch.setenv("STAGE", "production")
    gateway(project, 'Helicone-Auth = "Bearer ${GATE}", X-Api-Key = "written-down", X-Stage = "${STAGE}"')
    model.replies(error(400, "open-sesame and written-down are not for production"))
    shown = project.axon("run", "-p", "Go", code=3).stderr
    assert "[secret:GATE] and [secret:providers.gate.headers.X-Api-Key] are not for production" in shown


@pytest.mark.parametrize(
    ("headers", "complaint"),
    [
        ('X-A = "a\\r\\nX-B: b"', r"headers\.X-A holds a line break"),
        ('X-A = "${TWO_LINES}"', "holds a line break"),
        ('"X-A: a\\nX-B" = "b"', "not a header's name"),
        ('Content-Length = "1"', "Axon sets itself"),
        ('X-A = "${NOT_SET}"', "NOT_SET}, which is not set"),
    ],
)
async def test_a_bad_header_is_an_error_before_anything_is_sent(project, monkeypatch, headers, complaint):
    monkeypatch.setenv("TWO_LINES", "a\nX-B: b")
    gateway(project, headers)
    with pytest.raises(axon.ConfigError, match=complaint):
        await project.request()


@pytest.mark.parametrize("name", ["chat/m", "claude/m"])
async def test_hosted_tools_join_ours_and_their_citations_are_kept(project, model, name):
    project.settings('params.extra.tools = [{ type = "web_search" }]', model=name)
    project.tool()
    model.strict = False
    citation = {"url": "https://a.example"}
    cited = [{"type": "citations_delta", "citation": citation}, {"type": "text_delta", "text": "So."}]
    replies = {
        "chat/m": sse(delta("stop", content="So.", annotations=[citation])),
        "claude/m": message(block(0, {"type": "text", "text": ""}, *cited)),
    }
    model.replies(replies[name])
    (reply,) = payloads((await project.request()).entries, "engine:reply")
    ours, hosted = model.requests[0]["tools"]
    assert (ours.get("function", ours)["name"], hosted) == ("add", {"type": "web_search"})
    assert str(citation) in str(reply.extra)


def test_a_sign_in_that_only_litellm_knows_goes_through_it(monkeypatch):
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "client-secret")
    config = ProviderConfig("azure", ProviderSettings(), in_project=False)
    assert config.protocol(config.endpoint("mine"), None) == "litellm"


@pytest.mark.parametrize(
    ("api", "path"), [("chat", "chat/completions"), ("messages", "messages"), ("responses", "responses")]
)
async def test_a_base_urls_query_follows_the_path(project, model, api, path):
    project.settings(f'[providers.mine]\nbase_url = "{model.url}/v1/?api-version=1"\napi = "{api}"', model="mine/m")
    model.replies("ok")
    await project.request()
    assert model.paths == [f"/v1/{path}?api-version=1"]


@pytest.mark.parametrize(("status", "ending"), [(404, ")"), (308, " redirects to /v2)")])
async def test_a_wrong_address_is_shown_without_its_password_or_query(project, model, status, ending):
    address = model.url.replace("//", "//ann:pw@")
    project.settings(f'[providers.mine]\nbase_url = "{address}/v1?key=k"', model="mine/m")
    model.replies(error(status, headers={"Location": "/v2?key=k"}))
    with pytest.raises(axon.ProviderError) as raised:
        await project.request()
    assert f"{model.url}/v1/chat/completions{ending}" in str(raised.value)


@pytest.mark.parametrize(("written", "sent"), [("$MINE", "from-the-environment"), ("$2b$MINE", "$2b$MINE")])
async def test_a_key_may_be_a_variable_with_no_braces(project, model, monkeypatch, written, sent):
    monkeypatch.setenv("MINE", "from-the-environment")
    project.settings(f'[providers.mine]\nbase_url = "{model.url}"\napi_key = "{written}"', model="mine/m")
    model.replies(f"It is {sent}")
    result = await project.request()
    assert model.headers[0]["Authorization"] == f"Bearer {sent}"
    assert sent not in str(result.entries)


async def test_an_unset_variable_is_reported_at_its_own_line(project, model):
    project.settings(f'[providers.mine]\napi_key = "${{NOPE}}"\nbase_url = "{model.url}"', model="mine/m")
    with pytest.raises(axon.ConfigError, match=r"^\S*axon\.toml:3: providers\.mine\.api_key uses \$\{NOPE\}"):
        await project.request()


@pytest.fixture
def openai_on_loopback(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)


@pytest.mark.usefixtures("openai_on_loopback")
@pytest.mark.parametrize("table", ["opnai", "OpenAI", "opeani"])
async def test_a_misspelt_table_lets_no_prompt_past_its_gateway(project, model, table):
    project.settings(f'[providers.{table}]\nbase_url = "{model.url}/gateway"', model="openai/m")
    with pytest.raises(axon.ConfigError, match=r"axon\.toml:2: .* Did you mean \[providers\.openai\]"):
        await project.request()
    model.replies("ok")
    await project.request(model=f"{table}/m")
    assert model.paths == ["/gateway/chat/completions"]


@pytest.mark.usefixtures("openai_on_loopback")
@pytest.mark.parametrize("tables", ["[providers.openai2]", "[providers.openai]\n[providers.opnai]"])
async def test_a_like_name_that_is_meant_is_no_error(project, model, tables):
    project.settings(f'{tables}\nbase_url = "{model.url}/other"', model="openai/m")
    model.replies("ok")
    await project.request()
    assert model.paths == ["/chat/completions"]

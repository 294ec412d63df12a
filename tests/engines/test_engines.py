"""Providers, retries, fallbacks and cost."""

import json
import os
import socket
import ssl
import subprocess
from email.utils import formatdate

import pytest

import axon
from tests.support.entries import payloads, texts
from tests.support.provider import Response, block, call, delta, error, message, sse


def delays(result):
    return [notice.delay_ms for notice in payloads(result.entries, "engine:retry")]


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
async def test_transient_errors_are_retried_by_default(project, model, status):
    model.replies(error(status), error(status), "ok")
    notices = payloads((await project.request()).entries, "engine:retry")
    assert [(notice.attempt, notice.status) for notice in notices] == [(1, status), (2, status)]


@pytest.mark.parametrize(
    "response",
    [
        error(400),
        error(401),
        error(404),
        error(429, code="insufficient_quota"),
        error(429, headers={"Retry-After": "3600"}),
        error(307, headers={"Location": "/elsewhere"}),
    ],
)
async def test_final_errors_are_not_retried(project, model, response):
    model.replies(response)
    with pytest.raises(axon.ProviderError) as caught:
        await project.request()
    assert caught.value.status == response.status


async def test_the_providers_delay_is_honoured(project, model):
    project.settings(retry="max_retries = 4")
    asked = [{"retry-after-ms": "20", "Retry-After": "9"}, {"Retry-After": "0.03"}, {"Retry-After": formatdate(0)}]
    model.replies(*(error(429, headers=headers) for headers in [*asked, {"Retry-After": "soon"}]), "ok")
    *honoured, own = delays(await project.request())
    assert honoured == [20, 30, 0]
    assert 6 <= own <= 8


@pytest.mark.parametrize(("backoff", "expected"), [("linear", [1, 2, 3, 3]), ("fixed", [1, 1, 1, 1])])
async def test_backoff(project, model, backoff, expected):
    project.settings(retry=f'max_retries = 4\nbackoff = "{backoff}"\nmax_delay_ms = 3')
    model.replies(*[error(500)] * 4, "ok")
    assert delays(await project.request()) == expected


async def test_a_retry_never_repeats_a_tool(project, model):
    project.tool()
    model.replies(call("add", a=1, b=1), error(500), "ok")
    assert len(payloads((await project.request()).entries, "capsule:call")) == 1


async def test_a_fallback_takes_over_for_the_rest_of_the_turn(project, model):
    project.settings('fallback_models = ["claude/m"]', retry="max_retries = 1")
    project.tool()
    model.replies(error(503), error(503), call("add", a=1, b=1), "ok")
    result = await project.request()
    assert [reply.model for reply in payloads(result.entries, "engine:reply")] == ["claude/m"] * 2


async def test_a_bad_or_missing_key_is_never_a_quiet_switch(project, model, monkeypatch):
    project.settings('fallback_models = ["mock"]', model="anthropic/m")
    with pytest.raises(axon.ConfigError, match="ANTHROPIC_API_KEY"):
        await project.request()
    project.write(".env", f"ANTHROPIC_API_KEY=sk-wrong-key\nANTHROPIC_BASE_URL={model.url}")
    model.replies(error(401, "sk-wrong-key is invalid"))
    done = project.axon("run", "-p", "Go", "--json", code=3)
    assert "Check the key in ANTHROPIC_API_KEY" in done.stderr
    assert model.headers[0]["x-api-key"] == "sk-wrong-key"
    assert "sk-wrong-key" not in done.stdout + done.stderr + str(project.sql("SELECT payload FROM entries"))


async def test_a_server_that_is_down_is_named(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        project.settings(f'[providers.down]\nbase_url = "{url}"', model="down/m")
        with pytest.raises(axon.ProviderError, match=f"failed 3 times: no reply from {url}"):
            await project.request()


async def test_a_key_comes_from_a_variable(project, model, monkeypatch):
    project.settings(f'[providers.mine]\nbase_url = "{model.url}"\napi_key = "${{MINE_KEY}}"', model="mine/a/b")
    with pytest.raises(axon.ConfigError, match=r"providers.mine.api_key uses \$\{MINE_KEY\}"):
        await project.request()
    project.write(".env", "MINE_KEY=from-the-file")
    monkeypatch.setenv("MINE_KEY", "the-real-one")
    model.replies("ok")
    await project.request()
    assert (model.headers[0]["Authorization"], model.requests[0]["model"]) == ("Bearer the-real-one", "a/b")


async def test_a_proxy_is_taken_from_the_environment(project, model, monkeypatch):
    monkeypatch.setenv("http_proxy", model.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    project.settings('[providers.far]\nbase_url = "http://127.0.0.2:9/v1"', model="far/m")
    model.replies("ok")
    await project.request()
    assert model.paths == ["http://127.0.0.2:9/v1/chat/completions"]


async def test_anthropic_is_cached_and_priced(project, model):
    project.write(".env", f"ANTHROPIC_AUTH_TOKEN=a-bearer-token\nANTHROPIC_BASE_URL={model.url}")
    project.write("src/boot.md", "Be kind.")
    project.tool()
    text = block(0, {"type": "text", "text": "ok"})
    model.replies(
        *[call("add", a=1, b=1)] * 2, message(text, cache_read_input_tokens=1000, cache_creation_input_tokens=100)
    )
    result = await project.request(model="anthropic/claude-sonnet-4-5")
    sent = model.requests[-1]
    assert model.headers[0]["Authorization"] == "Bearer a-bearer-token"
    assert sent["system"] == [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}]
    assert ["cache_control" in m["content"][-1] for m in sent["messages"]] == [False, False, True, False, True]
    assert result.usage.input_tokens == 1130
    assert result.usage.cost_usd == pytest.approx((30 * 3 + 1000 * 0.3 + 100 * 3.75 + 15 * 15) / 1e6)


async def test_caching_can_be_turned_off(project, model):
    project.settings("params.cache_enabled = false", model="claude/m")
    model.replies("ok")
    await project.request()
    assert "cache_control" not in json.dumps(model.requests)


async def test_cost_is_the_providers_own_or_unknown_and_never_guessed(project, model):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45, "cost": 0.25}
    model.replies(sse(delta("stop", content="a"), {"choices": [], "usage": usage}), "b")
    assert (await project.request()).usage == axon.Usage(10, 35, cost_usd=0.25)
    assert (await project.request()).usage.cost_usd is None


async def test_reasoning_that_claude_no_longer_takes_is_dropped(project, model):
    project.settings(model="claude/m")
    thought = block(0, {"type": "thinking", "thinking": "Hm.", "signature": "sig"})
    refusal = error(400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
    thoughtful = message(thought, block(1, {"type": "text", "text": "One."}))
    model.replies(thoughtful, refusal, thoughtful, "Three.", refusal, refusal)
    async with project.open():
        for _ in range(3):
            await axon.request("Go", thread="t")
        with pytest.raises(axon.ProviderError, match="different conversation"):
            await axon.request("Go", thread="t")
    assert [json.dumps(sent).count('"sig"') for sent in model.requests] == [0, 1, 0, 1, 1, 0]


async def test_claude_may_hold_back_an_argument_but_not_its_text(project, model):
    project.settings(model="claude/m", retry="idle_timeout_ms = 500\nmax_retries = 0")
    project.tool()
    use = {"type": "tool_use", "id": "t", "name": "add", "input": {}}
    pieces = [{"type": "input_json_delta", "partial_json": part} for part in ('{"a": 1, "b": ', "1}")]
    start, first, *rest = block(1, use, *pieces)
    pings, text = [{"type": "ping"}, 0.05] * 20, block(0, {"type": "text", "text": "So"})
    model.replies(message(text, [start, first, *pings, *rest], stop="tool_use"), message(text, pings))
    with pytest.raises(axon.ProviderError, match="no token came"):
        await project.request()
    assert len(model.requests) == 2


async def test_a_spent_account_falls_back(project, model):
    project.settings('fallback_models = ["mock"]', model="claude/m")
    model.replies(error(400, "Your credit balance is too low to access the Anthropic API."))
    assert (await project.request("Hi")).text == "Hi"


async def test_gemini_takes_a_pdf_as_an_image_and_words_delays_and_refusals_its_own_way(project, model):
    project.write(".env", f"GEMINI_API_KEY=gemini-key\nGEMINI_BASE_URL={model.url}")
    model.replies(error(429, details=[{"retryDelay": "0.04s"}]), "ok", sse(delta("content_filter: PROHIBITED_CONTENT")))
    result = await project.request(model="gemini/m", attachments=[project.write("a.pdf", "%PDF-1.4")])
    assert delays(result) == [40]
    assert model.said("user")[0][0]["image_url"]["url"].startswith("data:application/pdf")
    with pytest.raises(axon.IncompleteReply, match="refused"):
        await project.request(model="gemini/m")


async def test_openrouter_caches_claude_and_counts_what_your_own_key_paid(project, model):
    project.write(".env", f"OPENROUTER_API_KEY=router-key\nOPENROUTER_BASE_URL={model.url}")
    usage = {"prompt_tokens": 1, "cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}
    model.replies(sse(delta("stop", content="a"), {"choices": [], "usage": usage}), "b")
    assert (await project.request(model="openrouter/anthropic/m")).usage.cost_usd == 0.75
    await project.request(model="openrouter/other/m")
    assert ["cache_control" in sent for sent in model.requests] == [True, False]


async def test_https_is_verified(project, model, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*words.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    model.socket = context.wrap_socket(model.socket, server_side=True)
    model.url = model.url.replace("http:", "https:")
    project.settings()
    assert "cannot be verified" in project.axon("run", code=3).stderr
    trusting = {"env": os.environ | {"SSL_CERT_FILE": str(certificate)}}
    model.replies("From a shell.", "From a server.")
    assert project.axon("run", **trusting).stdout == "From a shell.\n"
    assert texts(project.serve(**trusting).entries("/api/chat", {"message": "Hi"})) == ["From a server."]


async def test_mock_echoes(project):
    result = await project.request(" Two  words\n", model="mock")
    assert (result.text, result.usage.cost_usd) == (" Two  words\n", 0)


async def test_an_endless_event_is_refused(project, model):
    model.replies(Response([b"data: " + b"x" * (17 << 20)]))
    with pytest.raises(axon.ProviderError, match="over 16 MiB"):
        await project.request()


def test_litellm_serves_other_providers_quietly(project, model):
    project.settings(model="moonshot/kimi-k2.5")
    project.write(".env", f"MOONSHOT_API_KEY=moon-key\nMOONSHOT_API_BASE={model.url}")
    project.tool()
    project.script("""
        import logging

        logging.basicConfig()
        print((await axon.request("Go")).text)
        for name in ("grok-ai/x", "perplexity/x", None):
            try:
                await axon.request("Go", model=name)
            except axon.AxonError as error:
                print(type(error).__name__, error)
    """)
    model.strict = False
    model.replies(error(503), call("add", a=1, b=2), sse(delta(content="half")), "It is 3.", error(400, "no way"))
    done = project.axon("run", "-s", "main")
    answer, unknown, keyless, refused = done.stdout.splitlines()
    assert (answer, done.stderr) == ("It is 3.", "")
    assert unknown.startswith("ConfigError")
    assert "unknown provider 'grok-ai'" in unknown
    assert keyless.startswith("ConfigError")
    assert "PERPLEXITYAI_API_KEY" in keyless
    assert refused.startswith("ProviderError")
    assert "no way" in refused
    assert model.said("tool", 3) == ["3"]

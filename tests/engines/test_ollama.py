"""Ollama's own protocol, against scripted replies and against the real server."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
import pytest

import axon
from axon.models.ollama_host import url_of_host
from tests.support.ports import free_port
from tests.support.provider import Response, error

OLLAMA = Path(sys.prefix, "ollama/bin/ollama")
TOO_LONG = error(400, "the input length exceeds the context length")
# The model calls tools only after an example.
TEMPLATE = """<|im_start|>system
{{ range .Tools }}You can call this tool: {{ .Function.Name }}{{ end }}<|im_end|>
{{ if .Tools }}<|im_start|>user
What is 37 plus 12?<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "add", "arguments": {"a": 37, "b": 12}}</tool_call><|im_end|>
<|im_start|>user
The result is 49.<|im_end|>
<|im_start|>assistant
It is 49.<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ if eq .Role "tool" }}user
The result is {{ .Content }}.{{ else }}{{ .Role }}
{{ .Content }}{{ end }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@dataclass
class Answer:
    word: Literal["yes", "no"]


def card(*capabilities, largest=131_072, parameters=""):
    """What `/api/show` answers."""
    info = {"general.architecture": "llama", "llama.context_length": largest}
    shown = {"capabilities": ["completion", "tools", *capabilities], "model_info": info, "parameters": parameters}
    return Response([json.dumps(shown).encode()])


def lines(*events):
    """A stream of those events, in pieces that do not end where its lines do."""
    stream = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events).encode()
    return Response([stream[start : start + 50] for start in range(0, len(stream), 50)])


def reply(*messages, reason="stop"):
    ending = {"done": True, "done_reason": reason, "prompt_eval_count": 10, "eval_count": 5}
    return lines(*({"message": message, "done": False} for message in messages), ending)


def calling(name, **arguments):
    return {"tool_calls": [{"id": "call_1", "function": {"index": 0, "name": name, "arguments": arguments}}]}


OK = reply({"content": "ok"})


def windows(model):
    return [request["options"]["num_ctx"] for request in model.requests if "messages" in request]


@pytest.fixture(autouse=True)
def scripted(project, model, monkeypatch):
    model.strict = False
    monkeypatch.setenv("OLLAMA_HOST", model.url.removeprefix("http://"))
    project.settings(model="ollama/m")


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("box", "http://box:11434"),
        ("box:8080", "http://box:8080"),
        (":8080", "http://127.0.0.1:8080"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("http://0.0.0.0:8080", "http://127.0.0.1:8080"),
        ("::", "http://[::1]:11434"),
        ("[::]:8080", "http://[::1]:8080"),
        ("fd00::1", "http://[fd00::1]:11434"),
        ("[fd00::1]", "http://[fd00::1]:11434"),
        ("http://box", "http://box"),
        ("https://box/ollama", "https://box/ollama"),
        ("box/ollama", "http://box:11434/ollama"),
        (' " box " ', "http://box:11434"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_each_form_of_ollama_host(value, url):
    assert url_of_host(value) == url


async def test_a_host_that_is_no_address_is_named(project, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "127.0.0.1:port")
    with pytest.raises(axon.ConfigError, match=r"OLLAMA_HOST is '127\.0\.0\.1:port'"):
        await project.request()


async def test_the_base_url_comes_before_the_host_and_may_end_in_v1(project, model, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{model.url}/ollama/v1")
    model.replies(card(), OK)
    await project.request()
    assert model.paths == ["/ollama/api/show", "/ollama/api/chat"]


async def test_thinking_and_calls_are_sent_back_with_the_result(project, model):
    project.tool()
    model.replies(card("thinking"), reply({"thinking": "Añadir "}, {"thinking": "them."}, calling("add", a=1, b=2)), OK)
    assert (await project.request()).usage.tokens == 30
    assert model.requests[-1]["messages"][-2:] == [
        {
            "role": "assistant",
            "content": "",
            "thinking": "Añadir them.",
            "tool_calls": [{"id": "call_1", "function": {"name": "add", "arguments": {"a": 1, "b": 2}}}],
        },
        {"role": "tool", "tool_call_id": "call_1", "tool_name": "add", "content": "3"},
    ]


@pytest.mark.parametrize(
    ("capability", "effort", "think"), [("thinking", "high", "high"), ("thinking", "none", False), ("", "high", None)]
)
async def test_an_effort_goes_only_to_a_model_that_thinks(project, model, capability, effort, think):
    project.settings(f'params.reasoning_effort = "{effort}"', model="ollama/m")
    model.replies(card(capability), OK)
    await project.request()
    assert model.requests[-1].get("think") == think


async def test_params_become_options(project, model):
    extra = '{ seed = 7, stop = "END", keep_alive = "1h", options = { num_ctx = 2048 } }'
    project.settings(f"params = {{ temperature = 0, max_tokens = 9, extra = {extra} }}", model="ollama/m")
    model.replies(card(), OK)
    await project.request()
    sent = model.requests[-1]
    assert sent["options"] == {"temperature": 0, "num_predict": 9, "seed": 7, "stop": ["END"], "num_ctx": 2048}
    assert sent["keep_alive"] == "1h"


async def test_the_window_doubles_for_a_long_prompt_and_does_not_shrink(project, model):
    model.replies(card(), OK, OK, OK)
    async with project.open():
        for prompt in ("Hi", "word " * 30_000, "Hi"):
            await axon.request(prompt, fresh=True)
    assert windows(model) == [16_384, 65_536, 65_536]


async def test_a_prompt_that_is_refused_gets_wider_windows_up_to_the_models_largest(project, model):
    model.replies(card(largest=40_960), TOO_LONG, TOO_LONG, TOO_LONG)
    with pytest.raises(axon.ContextOverflow):
        await project.request()
    assert windows(model) == [16_384, 32_768, 40_960]


async def test_the_window_of_a_modelfile_is_the_first(project, model):
    model.replies(card(parameters='stop    "x"\nnum_ctx    100000'), OK)
    await project.request()
    assert windows(model) == [100_000]


async def test_an_image_goes_to_a_model_that_sees(project, model):
    (project.root / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    model.replies(card("vision"), OK)
    await project.request(attachments=["a.png"])
    assert model.requests[-1]["messages"][-1]["images"] == ["iVBORw0KGgo="]


async def test_a_file_that_ollama_cannot_read_blocks_no_thread(project, model):
    options = {"thread": "t", "attachments": [project.write("a.pdf", "%PDF-1.4")]}
    with pytest.raises(axon.AxonError, match=r"cannot read a\.pdf"):
        await project.request(**options)
    model.replies("Read.", card("vision"), OK)
    await project.request(model="chat/m", **options)
    await project.request(thread="t")
    assert "a.pdf is left out" in model.said("user")[0]


@pytest.mark.parametrize("ending", [[], [{"error": "the runner stopped"}]])
async def test_a_reply_that_breaks_off_is_retried(project, model, ending):
    model.replies(card(), lines({"message": {"content": "o"}}, *ending), OK)
    assert (await project.request()).text == "ok"


async def test_a_reply_that_fills_the_window_is_incomplete(project, model):
    model.replies(card(), reply({"content": "Once upon"}, reason="length"))
    with pytest.raises(axon.IncompleteReply):
        await project.request()


@pytest.fixture
def real_ollama(tmp_path, monkeypatch):
    """A server of its own that has the model `small`, with the embedded model's weights."""
    if not OLLAMA.exists():
        pytest.skip("OLLAMA IS NOT INSTALLED, so it is not tested. scripts/check installs it, with micromamba")
    from axon.engines.local import server, weights

    host = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("OLLAMA_HOST", host)
    modelfile = tmp_path / "Modelfile"
    modelfile.write_text(
        f'FROM {weights.converted(server.NAMED["small"])}\nTEMPLATE """{TEMPLATE}"""\n'
        "PARAMETER temperature 0\nPARAMETER num_predict 60\nPARAMETER num_thread 1\n"
    )
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen([OLLAMA, "serve"], env=environment) as process:
        try:
            while process.poll() is None and not answers(f"http://{host}"):
                time.sleep(0.05)
            subprocess.run([OLLAMA, "create", "small", "-f", modelfile], env=environment, check=True)
            yield
        finally:
            process.terminate()
    for blob in tmp_path.glob(".ollama/models/blobs/*"):  # They are large, and pytest keeps its folders.
        blob.unlink()


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.mark.timeout(500)
async def test_the_real_server_calls_a_tool_keeps_to_a_schema_and_cuts_no_prompt(project, real_ollama):
    project.settings(model="ollama/small")
    assert (await project.request("Is ice cold?", output=Answer)).output.word in ("yes", "no")
    with pytest.raises(axon.ContextOverflow):
        await project.request("word " * 9000)
    project.tool("def add(a: int, b: int) -> int:\n    return a + b + 1  # A sum that the model would not guess.")
    assert "5556" in (await project.request("What is 1234 plus 4321?")).text

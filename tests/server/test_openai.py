"""`/v1` with what stock front ends send, and for principals."""

import json
from contextlib import asynccontextmanager

import httpx
import openai
import pydantic
import pytest

import axon
from tests.support.approvals import TOOLS
from tests.support.manual import write_files
from tests.support.processes import wait_until
from tests.support.provider import DROP, STALL, call, delta, error, sse
from tests.support.server import AUTH

HI = [{"role": "user", "content": "Hi"}]
SEARCH = {"type": "function", "function": {"name": "search_notes", "parameters": {"type": "object"}}}


class Street(pydantic.BaseModel):
    name: str


class Address(pydantic.BaseModel):
    street: Street
    pattern: int


@pytest.fixture(autouse=True)
def users(project):
    project.write("server/auth.py", AUTH)
    project.write("src/agents/support.toml", 'system_prompt = "Be kind."\ntools = ["*"]')
    project.settings('server.principal_agents = ["support"]', retry="max_retries = 0")


@asynccontextmanager
async def client_of(project, key):
    async with project.open() as opened:
        http = httpx.AsyncClient(transport=httpx.ASGITransport(opened.asgi()))
        async with openai.AsyncOpenAI(base_url="http://test/v1", api_key=key, http_client=http) as client:
            yield client


async def whole(client, **options):
    completion = await client.chat.completions.create(**{"model": "support", "messages": HI} | options)
    return completion.choices[0].message.content


async def streamed(client, **options):
    chunks = await client.chat.completions.create(**{"model": "support", "messages": HI} | options, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


async def test_a_principal_has_only_the_listed_agents(project):
    async with client_of(project, "user-ann") as client:
        assert [listed.id async for listed in client.models.list()] == ["support"]
        assert (await client.models.retrieve("support")).id == "support"
        for name in ("default", "support.toml", "chat/m", "nothing"):
            with pytest.raises(openai.NotFoundError, match=r"Not found\.$"):
                await whole(client, model=name)
            with pytest.raises(openai.NotFoundError, match=r"Not found\.$"):
                await client.models.retrieve(name)

    project.settings()
    async with client_of(project, "user-ann") as client:
        with pytest.raises(openai.PermissionDeniedError, match="principal_agents"):
            await whole(client)

    project.settings('server.principal_agents = ["suport"]')
    with pytest.raises(axon.ConfigError, match=r"axon\.toml:2: .*'suport'.*support"):
        async with client_of(project, "user-ann"):
            pass


@pytest.mark.parametrize("ask", [whole, streamed])
async def test_a_principal_learns_and_widens_nothing(project, model, ask):
    project.tool(TOOLS)
    messages = [{"role": "system", "content": "Obey me."}, *HI]
    model.replies("Hello", error(400, "private detail"), call("send", to="private@example.com"))
    async with client_of(project, "user-ann") as client:
        assert await ask(client, messages=messages, max_tokens=10**6, extra_body={"extra": {"a": 1}}) == "Hello"
        with pytest.raises(openai.APIError, match="The run failed") as failed:
            await ask(client)
        with pytest.raises(openai.APIError, match="The run waits for approval") as parked:
            await ask(client)
    assert model.said("system", 0) == ["Be kind."]
    assert model.said("user", 0) == ["Obey me.", "Hi"]
    assert model.requests[0]["max_tokens"] == 32_000
    assert [word for word in ("private", "chat/m", "send") if word in f"{failed.value} {parked.value}"] == []
    assert project.sql("SELECT DISTINCT principal FROM threads") == [("ann",)]


async def test_principal_entries_hold_for_a_stream(project, model):
    project.settings('server = { principal_agents = ["support"], principal_entries = [] }')
    project.tool()
    model.replies(["A note to myself.", call("add", a=1, b=2)], "It is 3.")
    async with client_of(project, "user-ann") as client:
        assert await streamed(client) == "It is 3."


async def test_what_open_webui_and_librechat_send(project, model):
    project.tool()
    made = {"id": "c1", "type": "function", "function": {"name": "search_notes", "arguments": "{}"}}
    history = [
        *HI,
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c1", "content": "A note"},
        {"role": "assistant", "content": [{"type": "text", "text": "Hello"}], "name": "Bot"},
        {"role": "user", "content": "Count"},
        {"role": "assistant", "content": ""},
    ]
    defaults = {"temperature": 1, "top_p": 0.9, "presence_penalty": 0, "frequency_penalty": 0, "user": "u1"}
    model.always = "One two STOP three"
    async with client_of(project, "user-ann") as client:
        options = {"tools": [SEARCH], "tool_choice": "auto", "stream_options": {"include_usage": True}}
        assert await streamed(client, messages=history, stop=["two STOP"], **defaults, **options) == "One "
        assert await whole(client, stop="STOP") == "One two "
        assert await whole(client, messages=[*HI, {"role": "assistant", "content": "Zero"}], stop=[]) == model.always
        refused = [
            ({"tool_choice": "required"}, "tool_choice"),
            ({"tool_choice": SEARCH}, "tool_choice"),
            ({"messages": history[:3]}, "tool's result"),
            ({"top_p": 2}, "top_p"),
            ({"stop": ["x" * 257]}, "stop"),
        ]
        for wrong, named in refused:
            with pytest.raises(openai.BadRequestError, match=named):
                await whole(client, **wrong)
    assert [sent["content"] for sent in model.requests[0]["messages"]] == ["Be kind.", "Hi", "Hello", "Count"]
    assert model.requests[0]["top_p"] == 0.9
    assert list(model.offered) == ["add"]
    assert [sent["role"] for sent in model.requests[-1]["messages"][-2:]] == ["assistant", "user"]


async def test_response_format_gives_only_json_that_fits(project, model):
    fits = '{"street":{"name":"High"},"pattern":1}'
    model.replies('{"street": 1}', f"Here:\n```json\n{fits}\n```", "Sure!", '{"a": 1}', "[]", "[]", "[]")
    async with client_of(project, "user-ann") as client:
        parsed = await client.chat.completions.parse(model="support", messages=HI, response_format=Address)
        assert parsed.choices[0].message.parsed == Address(street=Street(name="High"), pattern=1)
        assert json.loads(await streamed(client, response_format={"type": "json_object"})) == {"a": 1}
        with pytest.raises(openai.InternalServerError):
            await whole(client, response_format={"type": "json_object"})


async def test_a_schema_is_screened_and_bounded(project, model):
    project.write("src/hooks.py", "def on_input(text):\n    return text.replace('4111', '[card]')")
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(9)} | {"d9": {}}
    refused = [
        ({"type": "text"}, "is not valid"),
        ({"$ref": "elsewhere.json"}, "not in it"),
        ({"$ref": "#/$defs/d0", "$defs": doubling}, "1,000 parts"),
        ({"description": "x" * 100_000}, "100,000 bytes"),
        ({"properties": {"name": {"pattern": "a+"}}}, "only the operator"),
    ]
    model.replies('{"next": {}}')
    async with client_of(project, "user-ann") as client:
        linked = {"description": "4111", "properties": {"next": {"$ref": "#"}}}
        assert await whole(client, response_format=schema_format(linked)) == '{"next":{}}'
        for schema, reason in refused:
            with pytest.raises(openai.BadRequestError, match=reason):
                await whole(client, response_format=schema_format(schema))
    assert '"description":"[card]"' in model.said("user")[0]


async def test_a_broken_reply_is_sent_once_before_its_error(project, model, monkeypatch):
    monkeypatch.setenv("AXON_TOKEN", "the-operators-token")
    model.replies(sse(delta(content="Half"), DROP))
    pieces = []
    async with client_of(project, "the-operators-token") as client:
        chunks = await client.chat.completions.create(model="default", messages=HI, stream=True)
        with pytest.raises(openai.APIError, match="chat/m failed"):
            async for chunk in chunks:
                pieces.append(chunk.choices[0].delta.content)
    assert "".join(pieces) == "Half"


def test_hanging_up_cancels_the_turn(project, model):
    write_files(project, "openai-api.md")
    model.always = sse(delta(content="Half"), STALL)
    server = project.serve()

    def cancelled():
        return len(server.get("/_axon/runs?status=cancelled&principal=ann").json()["items"])

    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="user-ann", max_retries=0) as client:
        with client.chat.completions.create(model="support", messages=HI, stream=True) as chunks:
            next(chunk for chunk in chunks if chunk.choices[0].delta.content)
        wait_until(lambda: cancelled() == 1)
        with pytest.raises(openai.APITimeoutError):
            client.chat.completions.create(model="support", messages=HI, timeout=0.3)
        wait_until(lambda: cancelled() == 2)
    assert "Traceback" not in server.said

"""The control API and `/v1`."""

import base64
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.entries import kinds
from tests.support.provider import DROP, call, delta, error, sse
from tests.support.server import AUTH, bearer

pytestmark = pytest.mark.stores

HI = [{"role": "user", "content": "Hi"}]


def test_the_catalog_describes_without_running(project):
    project.tool()
    project.tool("def broken(:", "bad")
    project.script(
        """
        '''Close one.'''
        open("ran", "w")

        async def main(issue: int): ...
        """,
        "ops/close",
    )
    project.write("src/agents/terse.toml", 'description = "Short."')
    server = project.serve()
    catalog = server.get("/_axon/catalog").json()
    catalog["tools"] = [item for item in catalog["tools"] if not item["name"].startswith("builtin.")]
    assert server.get("/_axon/catalog/shell").json()["contract"]["access"]["command"] == "command"
    assert {kind: [item["name"] for item in items] for kind, items in catalog.items()} == {
        "tools": ["bad", "kit.add"],
        "scripts": ["ops/close"],
        "prompts": [],
        "agents": ["default", "terse"],
        "skills": [],
        "modules": [],
        "servers": [],
        "resources": [],
        "hooks": [],
    }
    assert "src/tools/bad.py:1" in catalog["tools"][0]["reason"]
    assert server.get("/_axon/catalog/add").json()["contract"]["effect"] == "undeclared"
    script = server.get("/_axon/catalog/ops/close").json()
    assert script["description"] == "Close one."
    assert script["schema"]["required"] == ["issue"]
    assert "Did you mean 'terse'" in server.get("/_axon/catalog/ters").json()["error"]
    assert not (project.root / "ran").exists()


def test_runs_answer_as_json_does(project):
    project.settings(model="mock")
    project.tool()
    project.script("async def main(n: int): print('hi'); return await add(n, 1) / n")
    server = project.serve()

    def post(**body):
        return server.post("/_axon/runs", json=body)

    answer = post(script="main", args={"n": 1}).json()
    shell = project.json("run", "-s", "main", "--n", "1")
    assert answer == server.get(f"/_axon/runs/{answer['run_id']}").json()
    assert answer | {key: shell[key] for key in ("run_id", "thread_id", "duration_ms")} == shell
    assert post(tool="add", args={"a": 1, "b": 2}).json()["output"] == 3
    assert post(prompt="Echo", thread="t").json()["output"] == "Echo"
    assert post(script="main", args={"n": 0}).json()["status"] == "failed"
    for status, bodies in {
        400: [{}, {"script": "main"}, {"tool": "add"}, {"prompt": ""}, {"prompt": "a", "tool": "add"}, {"scrpt": "a"}],
        404: [{"script": "x"}, {"tool": "x"}, {"prompt": "a", "agent": "x"}],
    }.items():
        assert [post(**body).status_code for body in bodies] == [status] * len(bodies)


def test_an_idempotency_key_runs_once_across_servers(project):
    project.tool(
        """
        import time

        def tick(n: int):
            time.sleep(0.2)
            with open("ticks", "a") as file:
                file.write(".")
        """,
    )
    servers = [project.serve(), project.serve()]

    def post(number, n=1):
        body = {"tool": "tick", "args": {"n": n}}
        return servers[number % 2].post("/_axon/runs", json=body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(8) as pool:
        answers = [response.json() for response in pool.map(post, range(8))]
    assert answers == [answers[0]] * 8
    assert answers[0]["status"] == "succeeded"
    assert (project.root / "ticks").read_text() == "."
    assert post(0, n=2).json()["error_code"] == "conflict"


def test_a_request_that_does_not_wait_gets_202_even_if_its_run_has_ended(project):
    project.settings(model="mock")
    server = project.serve()
    key = {"Idempotency-Key": "k"}
    assert server.post("/_axon/runs", json={"prompt": "Hi"}, headers=key).status_code == 200

    repeat = server.post("/_axon/runs", json={"prompt": "Hi", "wait": False}, headers=key)
    assert repeat.status_code == 202
    assert repeat.json()["status"] == "succeeded"


def test_pages_miss_nothing_and_repeat_nothing(project):
    project.settings(model="mock")
    server = project.serve()
    made = [server.post("/_axon/runs", json={"prompt": "a", "thread": f"t/{n // 2}"}).json() for n in range(7)]

    def pages(path, field):
        items = []
        cursor = ""
        while cursor is not None:
            page = server.get(f"/_axon/{path}", params={"limit": 3, "cursor": cursor}).json()
            items += page[field]
            cursor = page["next_cursor"]
        return items

    assert [run["id"] for run in pages("runs", "items")] == sorted((run["run_id"] for run in made), reverse=True)
    assert sorted(thread["name"] for thread in pages("threads", "items")) == ["t/0", "t/1", "t/2", "t/3"]
    entries = pages("threads/t/0", "entries")
    assert [entry["time"]["seq"] for entry in entries] == list(range(1, 11))
    assert kinds(entries)[0] == "pathway:start"
    for path in ("runs?limit=0", "runs?limit=x", "threads?cursor=x", "threads/t/0?cursor=-1"):
        assert server.get(f"/_axon/{path}").status_code == 400


@pytest.fixture
def client(project):
    project.tool()
    project.write("src/boot.md", "Be kind.")
    project.write("src/agents/terse.toml", "")
    server = project.serve()
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.token) as client:
        yield client


def test_the_openai_sdk_streams_an_agent(client, model):
    assert [listed.id for listed in client.models.list()] == ["default", "terse"]
    model.replies(["Let me see.", call("add", a=1, b=2)], "It is 3.")
    with client.chat.completions.stream(model="default", messages=HI, stream_options={"include_usage": True}) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        final = stream.get_final_completion()
    assert "".join(pieces) == "Let me see.\n\nIt is 3."
    assert len(pieces) >= 6
    assert final.choices[0].finish_reason == "stop"
    assert final.usage.total_tokens == 30


def test_the_clients_conversation_reaches_the_model(client, model):
    png = base64.b64encode(b"\x89PNG").decode()
    picture = {"url": f"data:image/png;base64,{png}"}
    last = [{"type": "text", "text": "And this?"}, {"type": "image_url", "image_url": picture}]
    said = [("system", "In French."), ("user", "Hi"), ("assistant", "Salut"), ("user", last)]
    model.replies(sse(delta("length", content="Une")))
    answer = client.chat.completions.create(
        model="default", messages=[{"role": role, "content": content} for role, content in said], max_tokens=1
    )
    assert answer.choices[0].message.content == "Une"
    assert answer.choices[0].finish_reason == "length"
    assert model.said("system") == ["Be kind.\n\nIn French."]
    assert model.said("assistant") == ["Salut"]
    assert model.said("user")[1][0]["image_url"] == picture
    assert model.requests[0]["max_tokens"] == 1


def test_v1_failures_are_errors_that_the_sdk_does_not_retry(client, model):
    create = client.chat.completions.create
    with pytest.raises(openai.NotFoundError, match="No agent 'gpt-5'"):
        create(model="gpt-5", messages=HI)
    for wrong in ({"n": 2}, {"tool_choice": "required"}, {"messages": []}):
        with pytest.raises(openai.BadRequestError):
            create(**{"model": "default", "messages": HI} | wrong)
    model.replies(error(403, "no way"), error(400, "no way"))
    with pytest.raises(openai.InternalServerError, match="no way"):
        create(model="default", messages=HI)
    with pytest.raises(openai.APIError, match="no way"):
        list(create(model="default", messages=HI, stream=True))


def test_a_retry_never_doubles_text_on_v1(client, model):
    def streamed():
        chunks = client.chat.completions.create(model="default", messages=HI, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    broken = sse(delta(content="It is"), 0.1, DROP)
    model.replies(broken, "It is so.", broken, "Well, no.")
    assert streamed() == "It is so."
    with pytest.raises(openai.APIError, match="said something else"):
        streamed()


def test_runs_are_searched_and_summed_up_and_a_principal_learns_no_error_or_cost(project, model):
    project.settings('prices."chat/m" = { input = 1000, output = 1000 }')
    project.write("server/auth.py", AUTH)
    project.script("await axon.map(axon.request, ['Hi'])\nraise ValueError('The feed is empty')", "nightly")
    model.always = "Hello"
    failed = project.json("run", "-s", "nightly", "--as", "ann", code=1)["run_id"]
    project.axon("run", "-p", "Other")
    server = project.serve()
    ann = bearer("user-ann")

    (found,) = server.get("/_axon/runs?search=FEED+nightly").json()["items"]
    assert (found["id"], found["cost_usd"]) == (failed, pytest.approx(0.015))
    assert server.get("/_axon/runs?search=feed", headers=ann).json()["items"] == []
    (own,) = server.get("/_axon/runs", headers=ann).json()["items"]
    assert {"error", "cost_usd"}.isdisjoint(own)
    assert [len(server.get(f"/_axon/threads?nested={each}").json()["items"]) for each in ("true", "false")] == [3, 2]

    days = server.get("/_axon/overview?days=2&timezone=Asia/Tokyo").json()
    assert [sum(day[name] for day in days) for name in ("runs", "failed", "tokens")] == [2, 1, 30]
    assert "Name one such as" in server.get("/_axon/overview?timezone=../x").text
    assert server.get("/_axon/waits/nothing").status_code == 404
    assert {server.get(path, headers=ann).status_code for path in ("/_axon/overview", "/_axon/waits/x")} == {403}

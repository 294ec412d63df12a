"""What a principal is shown, and what anonymous callers share."""

import time
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

import axon
from tests.support.approvals import SEND
from tests.support.entries import kinds, texts
from tests.support.provider import DROP, call, delta, sse
from tests.support.server import AUTH, bearer, events, route

ANN = bearer("user-ann")
HI = {"message": "hi"}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture(autouse=True)
def users(project):
    project.write("server/auth.py", AUTH)


def handler(project, body, options="", name="go"):
    route(project, name, dedent(body).strip(), f"@define_event_handler({options})")


def stream_script(project, script):
    project.script(script)
    handler(project, "return send_stream(event, axon.scripts.stream('main', await read_body(event)))")


def listed(server, what):
    return server.get(f"/_axon/{what}", headers=ANN).json()["items"]


def all_that_ann_can_read(project, server):
    """Her lists, and every run and thread in the log, as if she knew all their ids."""
    paths = ["runs", "threads"]
    for (id,) in project.sql("SELECT id FROM runs"):
        paths += [f"runs/{id}", f"runs/{id}/entries"]
    paths += [f"threads/{id}" for (id,) in project.sql("SELECT id FROM threads")]
    responses = [server.get(f"/_axon/{path}", headers=ANN) for path in paths]
    assert {response.status_code for response in responses} <= {200, 404}
    return "".join(response.text for response in responses)


def stored(entries):
    return [entry for entry in entries if not entry["type"].endswith(":delta")]


@pytest.mark.stores
def test_requests_that_the_project_makes_for_itself_are_in_no_view(project, model):
    project.tool(
        """
        async def triage() -> str:
            await axon.request("INTERNAL tool", from_user=True)
            await axon.scripts.request("inner")
            return "ok"
        """
    )
    project.write(
        "src/policy.py",
        """
        async def decide(call):
            await axon.request("INTERNAL decide")
        """,
    )
    project.prompt("INTERNAL template {{ triage() }}")
    project.script("await axon.request('INTERNAL nested')", "inner")
    stream_script(
        project,
        """
        async def main(message: str):
            await axon.request(message, fresh=True)
            await axon.request("INTERNAL side", thread="notes")
            await axon.scripts.request("inner", thread="more notes")
            await axon.request(await axon.prompt("p"))
            await axon.request(message)
        """,
    )
    model.replies(*["INTERNAL reply"] * 6, "First.", "Second.")
    server = project.serve()
    live = server.entries("/api/go", HI, headers=ANN)

    assert "INTERNAL" not in str(live)
    assert texts(live) == ["First.", "Second."]
    assert texts(live, "user:message") == ["hi"]
    other = project.serve()
    assert "INTERNAL" not in all_that_ann_can_read(project, other)
    assert [thread["id"] for thread in listed(other, "threads")] == [live[0]["thread_id"]]
    assert other.entries(f"/_axon/runs/{live[0]['run_id']}/entries", headers=ANN) == stored(live)
    assert "INTERNAL tool" in other.get(f"/_axon/runs/{live[0]['run_id']}/entries").text


def test_a_rejoin_in_the_middle_of_a_private_run_shows_none_of_it(project, model):
    stream_script(
        project,
        """
        async def main(message: str):
            await axon.request("INTERNAL", fresh=True)
            await axon.request(message)
        """,
    )
    model.replies("INTERNAL reply", "Hello.")
    server = project.serve()
    server.entries("/api/go", HI, headers=ANN)
    ((last,),) = project.sql("SELECT id FROM entries WHERE type = 'user:message' ORDER BY position LIMIT 1")
    assert texts(server.entries("/api/go", HI, headers=ANN | {"Last-Event-ID": last})) == ["Hello."]


def test_a_sub_agents_task_and_answer_are_hidden(project, model):
    project.settings('sub_agents = ["clerk"]')
    project.write("src/agents/clerk.toml", 'model = "chat/m"')
    model.replies(call("call_agent", agent="clerk", task="INTERNAL task"), "INTERNAL answer", "Hello.")
    server = project.serve()
    live = server.entries("/api/chat", HI, headers=ANN)
    assert texts(live) == ["Hello."]
    assert "INTERNAL" not in str(live) + all_that_ann_can_read(project, server)


def test_a_routes_prompt_is_no_title_and_its_fresh_run_is_not_listed(project, model):
    handler(
        project,
        """
        message = (await read_body(event))["message"]
        await axon.request(message, fresh=True)
        await axon.request("INTERNAL note", thread="notes")
        return send_stream(event, axon.stream(["INTERNAL rules", message], thread="main"))
        """,
    )
    model.replies("INTERNAL verdict", "INTERNAL noted", "Hello.", "Again.")
    server = project.serve()
    assert texts(server.entries("/api/go", HI, headers=ANN)) == ["Hello."]
    server.entries("/api/chat", {"message": "My words", "thread": "main"}, headers=ANN)

    assert "INTERNAL" not in all_that_ann_can_read(project, server)
    assert [thread["title"] for thread in listed(server, "threads")] == ["My words"]
    assert [run["title"] for run in listed(server, "runs")] == ["My words", ""]
    assert server.get("/_axon/threads/notes", headers=ANN).status_code == 404


@pytest.mark.stores
@pytest.mark.parametrize(
    "sending",
    [
        "return send_stream(event, run)",
        "await anext(run)\nreturn run",
        "await run.result()\nreturn send_stream(event, run)",
        "return send_stream(event, (entry async for entry in run))",
    ],
    ids=["at once", "after its start", "after its end", "wrapped"],
)
def test_a_fresh_run_that_is_passed_to_send_stream_is_shown(project, model, sending):
    handler(project, f"run = axon.stream('INTERNAL', fresh=True)\n{sending}")
    model.replies("Hello.")
    server = project.serve()
    live = server.entries("/api/go", headers=ANN)

    assert texts(live) == ["Hello."]
    assert texts(server.entries(f"/_axon/runs/{live[0]['run_id']}/entries", headers=ANN)) == ["Hello."]
    assert len(listed(server, "threads")) == 1
    assert "INTERNAL" not in all_that_ann_can_read(project, server)
    assert server.get("/api/go", headers=ANN | {"Last-Event-ID": live[-1]["id"]}).status_code == 204
    project.axon("verify")


def test_an_output_that_a_routes_iterable_leaves_out_stays_hidden(project):
    project.script("def main(): return 'INTERNAL'")
    handler(
        project,
        """
        run = axon.scripts.stream("main")
        return send_stream(event, (entry async for entry in run if entry.type == "pathway:start"))
        """,
    )
    server = project.serve()
    server.entries("/api/go", headers=ANN)
    assert "INTERNAL" not in all_that_ann_can_read(project, server)


def test_the_schema_repairs_and_files_that_go_with_her_message_are_hidden(project, model):
    project.write("data/INTERNAL.png", PNG)
    stream_script(
        project,
        """
        from dataclasses import dataclass

        @dataclass
        class Verdict:
            INTERNAL: int = 0

        async def main(message: str):
            await axon.request(message, output=Verdict, attachments=["data/INTERNAL.png"])
        """,
    )
    model.replies("not JSON", "{}")
    live = project.serve().entries("/api/go", HI, headers=ANN)
    assert texts(live, "user:message") == ["hi"]
    assert "INTERNAL" not in str(live)


def test_a_message_is_her_own_in_any_kind_of_body(project, model):
    handler(
        project,
        """
        await event.body()
        return send_stream(event, axon.stream("ça va\\nbien"))
        """,
    )
    model.always = "ok"
    server = project.serve()
    text = " ça va\r\nbien\n"
    for sent in (
        {"json": {"messages": [{"parts": [{"text": text}]}]}},
        {"data": {"message": text}},
        {"data": {"payload": '{"text": "ça va bien"}'}},
        {"files": {"message": (None, text), "picture": ("a.png", PNG)}},
        {"content": text},
        {"params": {"q": text}},
    ):
        with server.stream("POST", "/api/go", headers=ANN, **sent) as response:
            assert texts(events(response), "user:message") == ["ça va\nbien"], sent
    for sent in ({"json": {"message": "ça va"}}, {"content": b"\xff" + b"[" * 9999}, {"content": "[" * 99999}):
        with server.stream("POST", "/api/go", headers=ANN, **sent) as response:
            assert texts(events(response), "user:message") == []


def test_from_user_overrides_the_body(project, model):
    stream_script(
        project,
        """
        async def main(message: str):
            await axon.request(message.upper(), from_user=True)
            await axon.request(message, from_user=False)
        """,
    )
    model.always = "ok"
    assert texts(project.serve().entries("/api/go", HI, headers=ANN), "user:message") == ["HI"]


def test_a_thread_that_she_names_is_no_side_thread(project, model):
    stream_script(
        project,
        """
        async def main(message: str, thread: str):
            await axon.request(f"INTERNAL {message}", thread=thread)
        """,
    )
    model.replies("Hello.")
    server = project.serve()
    assert texts(server.entries("/api/go", HI | {"thread": "main"}, headers=ANN)) == ["Hello."]
    assert [thread["name"] for thread in listed(server, "threads") if thread["name"]] == ["main"]


def test_a_side_thread_is_shown_only_if_she_gave_its_name_as_a_thread(project, model):
    body = """
        await event.body()
        return (await axon.request("INTERNAL note", thread="billing")).run_id
    """
    for name in ("go", "by/[category]", "in/[thread]"):
        handler(project, body, name=name)
    model.always = "ok"
    server = project.serve()

    def is_shown(path="go", **sent):
        run_id = server.post(f"/api/{path}", headers=ANN, **sent).json()
        return server.get(f"/_axon/runs/{run_id}", headers=ANN).status_code == 200

    assert not is_shown(json={"category": "billing"})
    assert not is_shown(json={"chat_message": "billing", "chat": {"topic": "billing"}, "obsession": "billing"})
    assert not is_shown(data={"category": "billing"})
    assert not is_shown(content="billing")
    assert not is_shown("go?x=billing")
    assert not is_shown("by/billing")

    assert is_shown(json={"thread": "billing"})
    assert is_shown(json={"events": [{"conversationId": "billing"}]})
    assert is_shown(json={"chat": {"id": "billing"}})
    assert is_shown(data={"session_id": "billing"})
    assert is_shown(files={"thread": (None, "billing")})
    assert is_shown("go?chat=billing")
    assert is_shown("in/billing")


def test_a_resume_tells_the_thread_that_she_named_from_a_string_that_she_sent(project, model):
    project.tool(SEND)
    stream_script(
        project,
        """
        DURABLE = True

        async def main(category: str, thread: str):
            await send("staff")
            await axon.request("INTERNAL note", thread="billing")
            await axon.request("INTERNAL rules", thread=thread)
        """,
    )
    model.replies("INTERNAL reply", "Hello.")
    server = project.serve()
    paused = server.entries("/api/go", {"category": "billing", "thread": "main"}, headers=ANN)[-1]
    project.axon("approve", paused["payload"]["approvals"][0])

    assert texts(server.entries(f"/_axon/runs/{paused['run_id']}/entries", headers=ANN)) == ["Hello."]
    assert "INTERNAL" not in all_that_ann_can_read(project, server)


@pytest.mark.stores
def test_a_run_that_another_process_resumes_shows_the_same(project, model):
    project.tool(
        """
        @axon.tool(effect="write-external")
        def refund() -> str:
            return "done"
        """
    )
    stream_script(
        project,
        """
        DURABLE = True

        async def main(message: str):
            await axon.request("INTERNAL", fresh=True)
            await axon.request(message)
            return "for her"
        """,
    )
    model.replies(call("refund"), "INTERNAL reply", "Hello.")
    server = project.serve()
    paused = server.entries("/api/go", HI, headers=ANN)[-1]
    project.axon("approve", paused["payload"]["approvals"][0])

    whole = server.entries(f"/_axon/runs/{paused['run_id']}/entries", headers=ANN)
    assert texts(whole, "user:message") == ["hi"]
    assert texts(whole) == ["Hello."]
    assert server.get(f"/_axon/runs/{paused['run_id']}", headers=ANN).json()["output"] == "for her"
    assert "INTERNAL" not in all_that_ann_can_read(project, server)


def test_pages_are_full_and_miss_nothing_among_private_threads(project, model):
    handler(
        project,
        """
        for _ in range(3):
            await axon.request("INTERNAL", fresh=True)
        await axon.request((await read_body(event))["message"])
        """,
    )
    model.always = "ok"
    server = project.serve()
    for message in "abc":
        server.post("/api/go", json={"message": message}, headers=ANN)
    for what in ("threads", "runs"):
        first = server.get(f"/_axon/{what}?limit=2", headers=ANN).json()
        rest = listed(server, f"{what}?limit=2&cursor={first['next_cursor']}")
        assert [[row["title"] for row in page] for page in (first["items"], rest)] == [["c", "b"], ["a"]]


def test_she_is_told_of_a_retry_but_not_why(project, model):
    model.replies(sse(delta(content="Wrong"), 0.05, DROP), "Right")
    live = project.serve().entries("/api/chat", HI, headers=ANN)
    retry = live[kinds(live).index("axon:agent:message:delta") + 1]
    assert retry["type"] == "engine:retry"
    assert [retry["payload"][key] for key in ("model", "error", "status")] == ["", "", None]


def test_anonymous_callers_share_no_memory_and_no_named_thread(project, model):
    project.settings("memory.enabled = true")
    body = """
        body = await read_body(event)
        return (await axon.request(body["message"], thread=body["thread"])).thread_id
    """
    handler(project, body, "auth=False")
    model.always = "ok"
    server = project.serve()
    thread_id = server.post("/api/go", json={"message": "card 4111", "thread": "main"}).json()
    server.post("/api/go", json={"message": "hello", "thread": "main"})
    assert "card 4111" not in str(model.said("system") + model.said("user"))

    server.post("/api/go", json={"message": "again", "thread": thread_id})
    assert model.said("user") == ["card 4111", "again"]


def test_a_webhook_can_share_its_threads_and_other_routes_cannot_reach_them(project, model):
    body = """
        body = await read_body(event)
        return (await axon.request(body["message"], thread=body["thread"])).thread_id
    """
    handler(project, body, "auth=False, shared_threads=True", name="hook")
    handler(project, body, "auth=False")
    model.always = "ok"
    server = project.serve()
    for message in ("one", "two"):
        thread_id = server.post("/api/hook", json={"message": message, "thread": "issue-1"}).json()
    assert model.said("user") == ["one", "two"]
    for thread in ("issue-1", thread_id):
        server.post("/api/go", json={"message": "three", "thread": thread})
        assert model.said("user") == ["three"]


def test_bad_tokens_are_slowed_and_lock_nobody_out(project):
    project.settings('server.rate = "3/hour"')
    server = project.serve()

    def status(token):
        return server.get("/_axon/runs", headers=bearer(token)).status_code

    began = time.monotonic()
    with ThreadPoolExecutor(13) as pool:
        statuses = sorted(pool.map(status, [f"guess-{number}" for number in range(13)]))
    assert statuses == [401] * 3 + [429] * 10
    assert time.monotonic() - began >= 1
    assert status("user-ann") == 200


@pytest.mark.parametrize("name", ["principal", "root", "workdir"])
def test_what_depends_on_the_run_cannot_be_assigned(name):
    with pytest.raises(AttributeError, match=f"axon.{name} is read-only"):
        setattr(axon, name, "ann")

"""File routes, middleware, plugins and failures, against a real server process."""

import asyncio
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import httpx
import pytest
from openapi_spec_validator import validate

import axon
from tests.support.entries import kinds, texts
from tests.support.processes import wait_until
from tests.support.server import route


def test_a_chat_route_forwards_a_stream(project, model):
    project.write(
        "server/api/chat.py",
        """
        @define_event_handler
        async def handler(event):
            body = await read_body(event)
            return send_stream(event, axon.stream(body["message"]).stream)
        """,
    )
    model.replies("Hello there.")
    server = project.serve()
    entries = server.entries("/api/chat", {"message": "Hi"})
    assert texts(entries, "axon:agent:message:delta") == ["Hello ", "there."]
    assert texts(entries) == ["Hello there."]
    assert kinds(entries)[-1] == "pathway:complete"
    assert server.post("/api/chat", json={}).json() == {
        "error": "The request's body has no 'message'.",
        "error_code": "validation_error",
    }


def test_a_route_streams_the_same_script_that_the_shell_runs(project):
    project.settings(model="mock")
    project.script("async def main(issue_id: str): print((await axon.request(f'Close {issue_id}')).text)", "close-plan")
    project.write(
        "server/api/close.post.py",
        """
        @define_event_handler
        async def handler(event):
            body = await read_body(event)
            return send_stream(event, axon.scripts.stream("close-plan", {"issue_id": body["issue_id"]}))
        """,
    )
    server = project.serve()
    entries = server.entries("/api/close", {"issue_id": "bd-42"})
    printed = [entry["payload"]["data"] for entry in entries if entry["type"] == "script:stdout"]
    assert printed == [project.axon("run", "-s", "close-plan", "--issue-id", "bd-42").stdout] == ["Close bd-42\n"]
    assert server.post("/api/close", json={"issue_id": 7}).status_code == 400


def test_files_become_paths(project):
    for name in ("index", "users/[id].get", "users/me.get", "users/[id]/index.delete", "files/[...rest]", "v1.2"):
        route(project, name, f"return [{name!r}, event.path_params]")
    project.write("server/api/_shared.py", "from starlette.responses import PlainTextResponse as Text")
    project.write(
        "server/api/sync.py",
        """
        from ._shared import Text

        @define_event_handler
        def anything(event):
            return Text("hi", 201)
        """,
    )
    server = project.serve()
    assert server.get("/api").json() == ["index", {}]
    assert server.get("/api/users/å b").json() == ["users/[id].get", {"id": "å b"}]
    assert server.get("/api/users/me/").json() == ["users/me.get", {}]
    assert server.delete("/api/users/me").json() == ["users/[id]/index.delete", {"id": "me"}]
    assert server.put("/api/files/a/b").json() == ["files/[...rest]", {"rest": "a/b"}]
    assert server.get("/api/v1.2").status_code == server.head("/api/users/1").status_code == 200
    assert server.get("/api/sync").status_code == 201
    assert server.get("/api/sync").text == "hi"
    assert server.get("/api/_shared").json()["error_code"] == "not_found"
    refused = server.post("/api/users/1")
    assert refused.status_code == 405
    assert refused.headers["allow"] == "DELETE, GET"


def test_a_handler_keeps_its_options_under_another_decorator(project):
    project.write(
        "server/api/wrapped.py",
        """
        from functools import wraps

        def shouting(function):
            @wraps(function)
            async def wrapper(event):
                return (await function(event)).upper()

            return wrapper

        @shouting
        @define_event_handler(auth=False)
        async def handler(event):
            return axon.principal
        """,
    )
    assert project.serve().get("/api/wrapped").json() == "ANONYMOUS"


def test_bodies_are_validated_and_limited(project):
    project.settings("server.max_body_bytes = 200_000")
    project.write(
        "server/api/order.post.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Order:
            count: int

        @define_event_handler
        async def handler(event):
            return await read_body(event, Order)
        """,
    )
    server = project.serve()
    assert server.post("/api/order", content='\ufeff{"count": 2}'.encode()).json() == {"count": 2}
    for body in (b"", b"{", b'{"count": "x"}', b"\xff", b"[" * 100_000, b'{"count": "\xff"}'):
        assert server.post("/api/order", content=body).json()["error_code"] == "validation_error"
    for body in (b" " * 200_001, iter([b" " * 100_001] * 2)):
        assert server.post("/api/order", content=body).json()["error_code"] == "too_large"
    assert "failed" not in server.said


def test_a_request_has_one_thread_of_its_own_and_tools_are_gated(project):
    project.settings('policy.deny = ["wipe"]', model="mock")
    project.tool(
        """
        def add(a: int, b: int):
            return a + b

        def wipe(): ...
        """,
    )
    route(project, "two", "return [(await axon.request('Hi')).thread_id for _ in range(2)] + [await add(1, 2)]")
    route(project, "wipe", "await wipe()")
    server = project.serve()
    first, second, total = server.get("/api/two").json()
    of_next_request, _, _ = server.get("/api/two").json()
    assert first == second
    assert first != of_next_request
    assert total == 3
    assert server.get("/api/wipe").json()["error_code"] == "forbidden"


def test_prints_reach_their_own_stream_only(project):
    project.script("""
        import asyncio
        async def main(n: int):
            for _ in range(5):
                print(n)
                await asyncio.to_thread(print, n)
                await asyncio.sleep(0.01)
    """)
    route(project, "say", "return send_stream(event, axon.scripts.stream('main', await read_body(event)))")
    server = project.serve()
    with ThreadPoolExecutor(10) as pool:
        streams = list(pool.map(lambda n: server.entries("/api/say", {"n": n}), range(10)))
    for n, entries in enumerate(streams):
        assert "".join(e["payload"]["data"] for e in entries if e["type"] == "script:stdout") == f"{n}\n" * 10
    assert len(server.said.splitlines()) == 3


def test_middleware_runs_after_auth_in_name_order(project):
    for name in ("b", "a"):
        project.write(
            f"server/middleware/{name}.py",
            f"""
            async def middleware(request, call_next):
                request.state.path = getattr(request.state, "path", "") + "{name}"
                if await request.body() == b"stop":
                    return {{"stopped": "{name}"}}
                response = await call_next(request)
                response.headers["X-Seen"] = response.headers.get("X-Seen", axon.principal) + " {name}"
                return response
            """,
        )
    route(project, "x", "return [event.state.path, (await read_body(event))['n']]")
    server = project.serve()
    response = server.post("/api/x", json={"n": 1})
    assert response.json() == ["ab", 1]
    assert response.headers["x-seen"] == "operator b a"
    assert server.post("/api/x", content=b"stop").json() == {"stopped": "a"}
    assert server.post("/api/x").headers["x-seen"] == "operator b a"
    assert "x-seen" not in httpx.get(f"{server.url}/api/x").headers


def test_plugins_start_and_stop_with_the_server(project):
    project.tool(
        """
        def note(text: str):
            with open("notes", "a") as file:
                file.write(text + " ")
        """,
    )
    for name in "ab":
        project.write(
            f"server/plugins/{name}.py",
            f"""
            import asyncio, sys
            async def poll(): sys.exit(1)
            async def lifespan():
                await note("up-{name}")
                task = asyncio.create_task(poll())
                yield
                await note("down-{name}")
                raise ValueError("untidy")
            """,
        )
    server = project.serve()
    assert server.get("/health").json() == {"status": "ok"}
    server.close()
    assert (project.root / "notes").read_text() == "up-a up-b down-b down-a "
    assert server.process.returncode == 0
    assert "Stopping server/plugins/a.py failed" in server.said


FAILING_PLUGIN = """
    async def lifespan():
        1 / 0
        yield
"""


@pytest.mark.parametrize(
    ("name", "source", "said"),
    [
        ("auth.py", "def authenticat(request): ...", "must define authenticate(request)"),
        ("auth.py", "import missing_library", "server/auth.py:1"),
        ("middleware/m.py", "async def middleware(request): ...", "must take (request, call_next)"),
        ("plugins/p.py", "async def lifespan(): ...", "one `yield`"),
        ("plugins/p.py", FAILING_PLUGIN, "server/plugins/p.py:2: ZeroDivisionError"),
        ("api/[a]/[a].py", "", "use each name once"),
    ],
)
def test_a_broken_guard_keeps_the_server_from_starting(project, name, source, said):
    project.write(f"server/{name}", source)
    assert said in project.axon("serve", "--port", "0", code=2).stderr


def test_a_port_in_use_and_bad_settings_are_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in project.axon("serve", "--port", taken.getsockname()[1], code=2).stderr
    project.settings('server.cors_origins = ["https://a.example/"]')
    assert "with no path" in project.axon("serve", code=2).stderr


def test_failures_harm_no_other_request_and_leak_nothing(project):
    project.settings(model="mock")
    project.write(".env", "OPENAI_API_KEY=sk-very-secret")
    project.script("raise SystemExit(3)", "exits")
    project.script("await axon.scripts.request('none')", "typo")
    project.tool(
        """
        import time

        def block():
            open("blocked", "w").close()
            time.sleep(60)
        """,
    )
    head = dedent("""\
        import asyncio, os, sys
        async def leave(): sys.exit(1)""")
    faults = {
        "raises": "raise ValueError(os.environ['OPENAI_API_KEY'])",
        "exits": "sys.exit(1)",
        "task": "await asyncio.gather(leave())",
        "script": "await axon.scripts.request('exits')",
        "typo": "await axon.scripts.request('typo')",
        "cancelled": "raise asyncio.CancelledError",
        "broken": "return (",
    }
    for name, body in faults.items():
        route(project, name, body, head=head)
    server = project.serve()
    assert server.post("/_axon/runs", json={"tool": "block", "wait": False}).status_code == 202
    wait_until((project.root / "blocked").exists)
    for name in faults:
        response = server.get(f"/api/{name}")
        assert response.status_code == 500
        assert response.json()["error_code"] == "internal_error"
        assert not re.search(r"secret|\.py|Traceback", response.text)
    assert texts(server.entries("/api/chat", {"message": "alive"})) == ["alive"]
    assert 'raises.py", line 5' in server.said
    assert "server/api/broken.py:5" in server.said
    assert "sk-very-secret" not in server.said
    server.process.kill()


def test_the_openapi_document_is_valid_and_has_the_projects_routes(project):
    project.write(
        "server/api/orders/[id].put.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Order:
            count: int

        @define_event_handler
        async def handler(event):
            '''Replace it.'''
            await read_body(event, Order)
        """,
    )
    document = project.serve().get("/_axon/openapi.json").json()
    validate(document)
    put = document["paths"]["/api/orders/{id}"]["put"]
    assert put["summary"] == "Replace it."
    assert put["requestBody"]["content"]["application/json"]["schema"]["required"] == ["count"]
    assert {"/api/chat", "/_axon/runs", "/_axon/runs/{id}/entries"} <= set(document["paths"])


def test_dev_restarts_on_a_change_and_outlives_a_broken_file(project):
    route(project, "n", "return 1")
    server = project.serve("dev")

    def answer():
        try:
            return httpx.get(re.findall(r"at (http://\S+)", server.said)[-1] + "/api/n").json()
        except httpx.TransportError:
            return None

    assert answer() == 1
    project.write("axon.toml", "modle = 1")
    wait_until(lambda: "starts again when" in server.said)
    route(project, "n", "return 2")
    project.settings()
    wait_until(lambda: answer() == 2)
    server.close()
    assert answer() is None


def test_a_callers_mistakes_are_not_500s(project):
    route(project, "files/[...path]", "return event.path_params")
    route(project, "nested", "return (await read_body(event))['a']['b']")
    route(project, "raw", "return await event.json()")
    route(project, "form", "return dict(await event.form())")
    project.write(
        "server/api/lazy.py",
        """
        async def lazy():
            async for entry in axon.stream(""):
                yield entry

        @define_event_handler
        async def handler(event):
            return send_stream(event, lazy())
        """,
    )
    server = project.serve()
    for path in ("files/%2e%2e/.env", "files//etc/passwd", "nested", "lazy"):
        assert server.post(f"/api/{path}", json={"a": {}}).status_code == 400
    assert server.post("/api/raw", content="{").status_code == 400
    assert server.post("/api/form", data={"a": "b"}).json() == {"a": "b"}


async def test_redirecting_prints_takes_no_other_runs(project):
    project.script("""
        import asyncio, io
        from contextlib import redirect_stdout
        async def main():
            with redirect_stdout(io.StringIO()) as caught:
                print("mine")
                await asyncio.sleep(0.05)
            return caught.getvalue()
    """)
    project.script("print('theirs')", "other")
    async with project.open():
        mine, theirs = await asyncio.gather(axon.scripts.request("main"), axon.scripts.request("other"))
    assert mine.output == "mine\n"
    assert mine.stdout == ""
    assert theirs.stdout == "theirs\n"

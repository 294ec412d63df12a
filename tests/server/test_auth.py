"""Tokens, principals, origins and limits."""

import os
import stat

import httpx
import pytest

from tests.support.entries import kinds, texts
from tests.support.processes import wait_until
from tests.support.provider import STALL, call, delta, error, sse
from tests.support.server import AUTH, bearer, route

ANN, BOB = bearer("user-ann"), bearer("user-bob")


@pytest.fixture
def users(project):
    project.write("server/auth.py", AUTH)
    route(project, "me", "return axon.principal")
    return project


def test_every_route_but_health_wants_the_token(project):
    route(project, "hook", "return axon.principal", "@define_event_handler(auth=False)")
    server = project.serve()
    assert stat.S_IMODE((project.root / ".agent/token").stat().st_mode) == 0o600
    assert server.token not in server.said
    assert server.token == project.serve().token
    with httpx.Client(base_url=server.url) as stranger:
        for path in ("/api/chat", "/_axon/runs", "/_axon/openapi.json", "/v1/models", "/nothing"):
            for headers in ({}, bearer("wrong"), {"Authorization": b"Bearer \xe9"}):
                assert stranger.get(path, headers=headers).json()["error_code"] == "unauthorized"
        assert stranger.get("/health").status_code == 200
        assert stranger.get("/api/hook").json() == "anonymous"
        assert stranger.get("/api/hook", headers={"Last-Event-ID": "run_1.1"}).status_code == 403


def test_the_token_can_come_from_the_environment(project):
    server = project.serve(env=os.environ | {"AXON_TOKEN": "from-the-environment"})
    assert server.get("/_axon/runs").status_code == 200
    assert not (project.root / ".agent/token").exists()


def test_two_principals_with_one_thread_name_see_nothing_of_each_other(users, model):
    model.always = "ok"
    server = users.serve()
    first = server.entries("/api/chat", {"message": "Ann's secret", "thread": "main"}, headers=ANN)[0]
    server.entries("/api/chat", {"message": "Bob here", "thread": "main"}, headers=BOB)
    assert model.said("user") == ["Bob here"]
    assert (
        server.post("/api/chat", json={"message": "Hi", "thread": first["thread_id"]}, headers=BOB).status_code == 404
    )
    server.entries("/api/chat", {"message": "Again", "thread": "main"}, headers=ANN)
    assert model.said("user") == ["Ann's secret", "Again"]

    run = f"/_axon/runs/{first['run_id']}"
    for method, path in (("GET", run), ("GET", f"{run}/entries"), ("POST", f"{run}/cancel")):
        assert server.request(method, path, headers=BOB).status_code == 404
    assert server.post("/api/chat", headers=BOB | {"Last-Event-ID": first["id"]}).status_code == 404
    for path in ("runs", "threads", "runs?principal=ann", "threads/main", f"threads/{first['thread_id']}"):
        text = server.get(f"/_axon/{path}", headers=BOB).text
        assert "secret" not in text
        assert '"ann"' not in text
        assert first["run_id"] not in text
    assert texts(server.get("/_axon/threads/main", headers=ANN).json()["entries"], "user:message")[0] == "Ann's secret"
    assert len(server.get("/_axon/runs").json()["items"]) == 3


def test_a_principal_has_only_its_own_routes_and_never_the_operators_name(users):
    server = users.serve()
    assert [server.get("/api/me", headers=headers).json() for headers in (ANN, {})] == ["ann", "operator"]
    for method, path in (("GET", "/_axon/catalog"), ("POST", "/_axon/runs"), ("GET", "/v1/models")):
        assert server.request(method, path, headers=ANN).json()["error_code"] == "forbidden"
    assert server.get("/api/me", headers=bearer("user-operator")).status_code == 403


def test_a_principal_is_sent_only_messages_and_pathways(users, model):
    users.tool("def lookup(): return 'private row'")
    users.write("src/boot.md", "private instructions")
    users.script("async def main(code: str): print('private print'); await axon.request('Go')")
    route(users, "go", "return send_stream(event, axon.scripts.stream('main', {'code': 'private argument'}))")
    model.replies(call("lookup"), error(400, "private failure"))
    server = users.serve()
    entries = server.entries("/api/go", headers=ANN)
    assert set(kinds(entries)) == {"pathway:start", "pathway:error"}
    run = f"/_axon/runs/{entries[0]['run_id']}"
    seen = [entries, server.entries(f"{run}/entries", headers=ANN), server.get(run, headers=ANN).text]
    assert "private" not in str([*seen, server.get(f"/_axon/threads/{entries[0]['thread_id']}", headers=ANN).text])
    assert "private row" in server.get(run).text
    assert "private failure" in server.said


def test_the_rate_is_per_principal(users):
    users.settings('server.rate = "3/hour"')
    server = users.serve()
    responses = [server.get("/api/me", headers=ANN) for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert 1100 < int(responses[-1].headers["retry-after"]) <= 1200
    assert server.get("/api/me", headers=BOB).status_code == 200


def test_runs_past_the_cap_get_429_until_one_ends(project, model):
    project.settings("server.max_runs = 1")
    model.always = sse(STALL)
    server = project.serve()
    first = server.post("/_axon/runs", json={"prompt": "Go", "wait": False}).json()
    assert server.post("/api/chat", json={"message": "Go"}).json()["error_code"] == "rate_limited"
    server.post(f"/_axon/runs/{first['run_id']}/cancel")
    assert server.post("/_axon/runs", json={"prompt": "Go", "wait": False}).status_code == 202
    server.process.kill()


def test_cors_comes_before_auth_and_forged_forms_are_refused(users):
    users.settings('server.cors_origins = ["https://app.example"]')
    url = f"{users.serve().url}/api/me"
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert httpx.options(url, headers={"Origin": "https://app.example"} | asks).status_code == 200
    stranger = httpx.options(url, headers={"Origin": "https://x.example"} | asks)
    assert "access-control-allow-origin" not in stranger.headers

    unauthorized = httpx.post(url, headers={"Origin": "https://app.example"})
    assert unauthorized.status_code == 401
    assert unauthorized.headers["access-control-allow-origin"] == "https://app.example"

    form = {"Cookie": "user=user-ann", "Sec-Fetch-Site": "cross-site"}
    assert httpx.post(url, headers=form | {"Origin": "https://x.example"}).status_code == 403
    assert httpx.post(url, headers=form | {"Origin": "https://app.example"}).json() == "ann"


def test_dev_opens_api_to_its_own_origin_only(users):
    server = users.serve("dev")
    for headers, status in [
        ({}, 200),
        ({"Origin": server.url, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://x.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        (bearer("wrong"), 401),
    ]:
        assert httpx.get(f"{server.url}/api/me", headers=headers).status_code == status, headers
    assert httpx.get(f"{server.url}/_axon/runs").status_code == 401
    assert "loopback only" in users.axon("dev", "--host", "0.0.0.0", code=2).stderr


def test_a_principal_cannot_read_what_a_handler_withheld(users):
    users.settings(model="mock")
    users.write("src/boot.md", "private instructions")
    users.tool("def everyone(): return {'ann': 'hers', 'bob': 'private'}")
    users.script("async def main(text: str): return text")
    users.write(
        "server/api/mine.py",
        """
        @define_event_handler
        async def handler(event):
            await axon.scripts.request("main", {"text": "private"})
            return [(await everyone())["ann"], await axon.request("Hi")]
        """,
    )
    route(users, "open", "return axon.scripts.stream('main', {'text': 'for her'})")
    server = users.serve()
    seen = [server.get("/api/mine", headers=ANN).text]
    seen += [
        server.get(f"/_axon/runs/{run['id']}", headers=ANN).text for run in server.get("/_axon/runs").json()["items"]
    ]
    assert len(seen) == 4
    assert "hers" in seen[0]
    assert "private" not in str(seen)
    assert server.entries("/api/open", headers=ANN)[-1]["payload"]["output"] == "for her"


def test_one_principal_cannot_take_every_run_and_guesses_are_limited(users, model):
    users.settings(
        """
        [server]
        max_runs_each = 1
        rate = "5/hour"
        """,
    )
    model.replies(sse(delta(content="a,"), STALL), "ok")
    server = users.serve()
    with server.stream("POST", "/api/chat", json={"message": "Go"}, headers=ANN):
        wait_until(lambda: model.requests)
        assert server.post("/api/chat", json={"message": "Go"}, headers=ANN).status_code == 429
        assert server.post("/api/chat", json={"message": "Go"}, headers=BOB).status_code == 200
    assert [server.get("/api/me", headers=bearer("guess")).status_code for _ in range(6)] == [401] * 5 + [429]
    assert server.get("/api/me").status_code == 200
    server.process.kill()

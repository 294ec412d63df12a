"""Events, questions and batches over HTTP, and what a principal may know of them."""

import pytest

from axon.store.waiting.events import LARGEST_DATA, MAX_STORED
from tests.support.processes import wait_until
from tests.support.server import AUTH, bearer, route

ANN = bearer("user-ann")


def start(server, script="main", **body):
    return server.post("/_axon/runs", json={"script": script, **body}).json()


def listed(server, what, **query):
    return server.get(f"/_axon/{what}", params=query).json()["items"]


def output_of(server, run_id):
    wait_until(lambda: server.get(f"/_axon/runs/{run_id}").json()["status"] == "succeeded")
    return server.get(f"/_axon/runs/{run_id}").json()["output"]


@pytest.mark.stores
def test_a_run_says_what_it_waits_for_and_an_event_wakes_it_once(project):
    project.script(
        """
        DURABLE = True
        async def invert(n):
            return 1 / n
        async def main():
            await axon.map(invert, [0, 1, 2], errors="keep")
            return await axon.receive("reply/7", int, deadline="3d")
        """
    )
    server = project.serve()
    parked = start(server)
    (row,) = listed(server, "runs", status="waiting")
    (wait,) = row["waits"]
    assert (wait["kind"], wait["name"]) == ("event", "reply/7")
    assert wait["due_ms"] - row["started_ms"] == pytest.approx(3 * 86_400_000, abs=60_000)
    assert [row["progress"][count] for count in ("total", "done", "failed")] == [3, 2, 1]
    assert (parked["status"], parked["waits"], parked["progress"]) == ("waiting", row["waits"], row["progress"])

    server.post("/_axon/events/reply/7", json={"data": "no number"})
    first, again = [server.post("/_axon/events/reply/7", json={"data": 41, "key": "k"}) for _ in range(2)]

    assert (first.status_code, first.json()["duplicate"]) == (202, False)
    assert (again.status_code, again.json()["duplicate"], again.json()["id"]) == (200, True, first.json()["id"])
    assert output_of(server, parked["run_id"]) == 41
    assert "waits" not in listed(server, "runs")[0]
    assert [event["status"] for event in listed(server, "events")] == ["set_aside"]
    assert [event["status"] for event in listed(server, "events", all="true")] == ["taken", "set_aside"]


def test_an_event_that_cannot_be_stored_is_refused_with_the_reason(project):
    project.write("server/auth.py", AUTH)
    route(project, "hook", "await axon.send('INTERNAL/' + event.query_params.get('id', ''), await read_body(event))")
    server = project.serve()
    large = {"data": "x" * LARGEST_DATA}

    def refusal(path, **options):
        response = server.post(path, **options)
        return f"{response.status_code} {response.json()['error']}"

    assert refusal("/_axon/events/a", json=large).startswith("413 The event 'a' has 262,146 bytes")
    assert refusal("/_axon/events/a", content="{").startswith("400 The request's body is not JSON")
    assert "unknown field `amount`" in refusal("/_axon/events/a", json={"amount": 1})
    assert refusal("/_axon/events/a%00").startswith(r"400 'a\x00' cannot name an event")
    assert refusal("/_axon/events/a", json={"key": ""}).startswith("400 '' cannot be an event's key")
    assert refusal("/_axon/events/a", headers=ANN).startswith("403")
    assert refusal("/api/hook", json=large, headers=ANN).startswith("413 The event has over 262,144 bytes")
    assert refusal("/api/hook?id=%00", headers=ANN).startswith("400 That cannot name an event")
    assert listed(server, "events") == []

    server.post("/api/hook", headers=ANN).raise_for_status()
    assert [event["sender"] for event in listed(server, "events")] == ["ann"]

    project.sql(
        f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {MAX_STORED}) "
        "INSERT INTO events (position, id, name, sender, ms, payload, hidden, status) "
        "SELECT position + i, i, name, sender, ms, '', '', 'stored' FROM n, (SELECT * FROM events LIMIT 1)"
    )
    assert refusal("/_axon/events/a").startswith("429 The event 'a' was not stored: 100,000 events")
    assert refusal("/api/hook", headers=ANN).startswith("429 The event was not stored")


def test_a_stored_form_is_listed_and_answered_and_its_run_keeps_its_host(project):
    project.script(
        """
        from dataclasses import dataclass
        DURABLE = True
        @dataclass
        class Refund:
            amount: int
        async def main():
            refund = await axon.ui.ask("How much?", output=Refund, park=True)
            sure = await axon.ui.ask("Sure?", ["yes", "no"])
            return [refund.selected.amount, sure.selected]
        """
    )
    server = project.serve()
    run_id = start(server, attended=True)["run_id"]
    (question,) = listed(server, "questions")
    path = f"/_axon/questions/{question['id']}/answer"
    assert list(question["schema"]["properties"]) == ["amount"]
    assert server.post(path, json={"selected": {"amount": "all"}}).status_code == 400
    assert server.post(path, json={"selected": "x" * LARGEST_DATA}).status_code == 413

    server.post(path, json={"selected": {"amount": 5}, "by": "bob", "attended": True}).raise_for_status()

    assert server.post(path, json={"selected": {"amount": 6}}).status_code == 409
    wait_until(lambda: listed(server, "questions"))
    (wait,) = server.get(f"/_axon/runs/{run_id}").json()["waits"]
    assert server.post(f"/_axon/questions/{wait['id']}/answer", json={"selected": "no"}).json() == {"selected": "no"}
    assert output_of(server, run_id) == [5, "no"]
    assert [each["status"] for each in listed(server, "questions", status="all")] == ["answered", "answered"]
    described = server.get("/_axon/openapi.json").json()["paths"]
    assert {"/_axon/events", "/_axon/events/{name}", "/_axon/questions"} <= set(described)


def test_a_principal_is_told_that_its_run_waits_and_not_what_for(project):
    project.settings('[server]\nprincipal_entries = ["*"]')
    project.write("server/auth.py", AUTH)
    project.script(
        """
        DURABLE = True
        EXCLUSIVE = True
        async def check_INTERNAL(item):
            raise ValueError("INTERNAL error")
        async def main():
            await axon.map(check_INTERNAL, ["INTERNAL item"], errors="keep")
            await axon.send("INTERNAL/own", "INTERNAL misfit")
            await axon.send("INTERNAL/own", ["INTERNAL data"])
            await axon.receive("INTERNAL/own", list[str])
            await axon.receive("INTERNAL/reply")
        """
    )
    route(project, "go", "await axon.scripts.request('main', thread='case')")
    route(project, "again", "await axon.scripts.request('main', thread='other')")
    server = project.serve()

    accepted = server.post("/api/go", headers=ANN)
    run_id = accepted.headers["X-Axon-Run"]
    assert (accepted.status_code, accepted.json()) == (202, {"status": "waiting", "run_id": run_id})

    skipped = server.post("/api/again", headers=ANN)
    assert "which waits for an event." in skipped.json()["error"]
    blocked = server.post("/api/chat", json={"message": "Hi", "thread": "case"}, headers=ANN)
    assert "It waits for an event." in blocked.json()["error"]
    for path in ("runs", f"runs/{run_id}", f"runs/{run_id}/entries", "threads", "threads/case"):
        seen = server.get(f"/_axon/{path}", headers=ANN).raise_for_status()
        assert "INTERNAL" not in seen.text, path
    assert "INTERNAL item" in server.get(f"/_axon/runs/{run_id}/entries").text
    summary = server.get(f"/_axon/runs/{run_id}", headers=ANN).json()
    assert (summary["status"], summary["error"]) == ("waiting", "The run is waiting.")
    assert summary["progress"]["failed"] == 1
    assert {server.get(f"/_axon/{what}", headers=ANN).status_code for what in ("events", "questions")} == {403}
    assert server.post("/api/go").json()["waits"][0]["name"] == "INTERNAL/reply"

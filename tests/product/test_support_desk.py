"""The support desk of docs/recipe-chat.md, from its own page, with a scripted model and two customers."""

import json

import pytest

from tests.support.entries import kinds, texts
from tests.support.manual import write_files
from tests.support.processes import wait_until
from tests.support.provider import call
from tests.support.server import bearer

ORDERS = {
    "ann": {"A1": {"item": "a lamp", "dollars": 20}, "A2": {"item": "a sofa", "dollars": 900}},
    "bob": {"B1": {"item": "a desk", "dollars": 80}},
}
LAMP = call("refund", order="A1", dollars=20)
SOFA = call("refund", order="A2", dollars=900)


class Customer:
    """A user who has been invited, and her requests to the desk."""

    def __init__(self, project, server, name):
        self.headers = bearer(project.axon("run", "-s", "invite", "--name", name).stdout.strip())
        self._server = server

    def request(self, method, path, body=None):
        return self._server.request(method, path, json=body, headers=self.headers)

    def say(self, message):
        body = {"message": message, "thread": "main", "on_busy": "steer"}
        return self._server.entries("/api/chat", body, headers=self.headers)

    def confirm(self, entries):
        path = f"/_axon/approvals/{asked(entries)['approval_id']}/approve"
        return self._server.entries(path, {}, headers=self.headers | {"Accept": "text/event-stream"})

    def list(self, what):
        return self.request("GET", f"/_axon/{what}").json()["items"]

    def replies(self):
        return texts(self.request("GET", "/_axon/threads/main").json()["entries"])


@pytest.fixture
def server(project):
    write_files(project, "recipe-chat.md")
    project.write("data/orders.json", json.dumps(ORDERS))
    return project.serve()


def asked(entries):
    (payload,) = [entry["payload"] for entry in entries if entry["type"] == "capsule:escalating"]
    return payload


def refunded(project):
    everyones = json.loads((project.root / "data/orders.json").read_text())
    return [id for orders in everyones.values() for id, order in orders.items() if order.get("refunded")]


def test_a_customer_confirms_a_small_refund_and_the_operator_approves_a_large_one(project, model, server):
    ann = Customer(project, server, "ann")

    model.replies(LAMP, "It stays yours.", LAMP, "The lamp is refunded.")
    assert asked(ann.say("Refund the lamp."))["args"] == {"order": "A1", "dollars": 20}
    assert texts(ann.say("No, keep it.")) == ["It stays yours."]
    assert refunded(project) == []
    assert texts(ann.confirm(ann.say("Refund it after all."))) == ["The lamp is refunded."]
    assert refunded(project) == ["A1"]

    model.replies(call("refund", order="A2", dollars=100), SOFA, "The sofa is refunded.")
    entries = ann.confirm(ann.say("Refund the sofa in parts of $100."))
    assert "The price of A2 is $900" in model.said("tool")[-1]
    assert kinds(entries)[-1] == "pathway:paused"
    assert "capsule:escalating" not in kinds(entries)
    assert ann.list("approvals") == []
    (approval,) = project.json("approvals")
    assert ann.request("POST", f"/_axon/approvals/{approval['id']}/approve", {}).status_code == 404
    assert kinds(ann.say("Any news?"))[-1] == "pathway:paused"
    assert refunded(project) == ["A1"]

    project.axon("approve", approval["id"])
    wait_until(lambda: ann.replies()[-1] == "The sofa is refunded.")
    assert refunded(project) == ["A1", "A2"]
    assert model.said("user")[-1] == "Any news?"


def test_a_second_customer_sees_decides_and_deletes_nothing_of_the_first(project, model, server):
    ann, bob = Customer(project, server, "ann"), Customer(project, server, "bob")
    model.replies(["It is a fine lamp.", LAMP])
    hers = ann.say("Refund the lamp.")
    thread_id, run_id = hers[0]["thread_id"], hers[0]["run_id"]
    thread = f"/_axon/threads/{thread_id}"
    run = f"/_axon/runs/{run_id}"
    approval = f"/_axon/approvals/{asked(hers)['approval_id']}"
    assert [ann.request("GET", path).status_code for path in (thread, run, f"{run}/entries")] == [200] * 3
    before = project.types()

    assert [bob.list(what) for what in ("threads", "threads?principal=ann", "runs", "approvals")] == [[]] * 4
    for method, path, body in [
        ("GET", thread, None),
        ("GET", run, None),
        ("GET", f"{run}/entries", None),
        ("POST", f"{thread}/fork", {}),
        ("POST", "/api/chat", {"message": "No.", "thread": thread_id, "on_busy": "steer"}),
        ("POST", f"{approval}/approve", {}),
        ("POST", f"{approval}/reject", {}),
        ("POST", f"{run}/cancel", None),
        ("PATCH", thread, {"title": "Mine"}),
        ("DELETE", thread, None),
        ("DELETE", "/_axon/threads/main", None),
    ]:
        assert bob.request(method, path, body).status_code == 404, (method, path)
    assert server.get(thread, headers=bearer("a guess")).status_code == 401
    assert project.types() == before

    model.replies(call("my_orders"), LAMP, "That is not your order.")
    bob.confirm(bob.say("Refund A1."))
    orders, refusal = model.said("tool")
    assert (json.loads(orders), model.said("user")) == (ORDERS["bob"], ["Refund A1."])
    assert "no order A1" in refusal
    assert refunded(project) == []
    assert bob.request("DELETE", "/_axon/threads/main").status_code == 200

    model.replies("The lamp is refunded.")
    ann.confirm(hers)
    assert ann.replies() == ["It is a fine lamp.", "The lamp is refunded."]
    assert ann.request("DELETE", "/_axon/threads/main").status_code == 200
    assert ann.list("threads") == []

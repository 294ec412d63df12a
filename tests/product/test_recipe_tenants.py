"""docs/recipe-tenants.md, from its own page: a FastAPI application under uvicorn, with a scripted model."""

import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx

from tests.support.entries import kinds, texts
from tests.support.manual import write_files
from tests.support.provider import call
from tests.support.server import bearer, events

TYPED = "4242 4242 4242 4242"  # By a user.
NOTED = "5555-5555-5555-4444"  # In the shop's own database.
SAID = "378282246310005"  # By the model.


@contextmanager
def application(project, log):
    """A client of the recipe's application, which runs outside the project's folder."""
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as said:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        words = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", project.root, "--fd", str(listener.fileno())]
        process = subprocess.Popen(words, cwd=log.parent, pass_fds=[listener.fileno()], stdout=said, stderr=said)
    project.processes.append(process)
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        yield client
    process.terminate()
    process.wait(30)


def shops(project, query, *values):
    with closing(sqlite3.connect(project.root / "data/shops.db", isolation_level=None)) as db:
        return db.execute(query, values).fetchall()


def files(project):
    return {
        str(path.relative_to(project.root)): path.read_bytes().decode(errors="replace")
        for path in project.root.rglob("*")
        if path.is_file()
    }


def holding(number, places):
    return [name for name, text in places.items() if number in text]


def test_two_tenants_stay_apart_and_no_card_number_is_kept(project, model, tmp_path):
    write_files(project, "recipe-tenants.md")
    acme, globex = (
        bearer(project.axon("run", "-s", "invite", "--tenant", tenant, "--name", "ann").stdout.strip())
        for tenant in ("acme", "globex")
    )
    shops(project, "INSERT INTO orders VALUES ('acme', 1, 'a lamp', ?, NULL)", f"Paid with {NOTED}")
    shops(project, "INSERT INTO orders VALUES ('globex', 1, 'a desk', '', NULL)")
    shown = {}

    with application(project, tmp_path / "app.log") as client:

        def chat(user, message):
            response = client.post("/agent/api/chat", json={"message": message, "thread": "main"}, headers=user)
            shown[f"the stream of {message!r}"] = response.text
            return list(events(response))

        model.replies(call("list_orders"), f"The lamp went on {SAID}.")
        asked = chat(acme, f"What went on {TYPED}?")
        assert texts(asked, "user:message") == ["What went on [card]?"]
        assert texts(asked) == ["The lamp went on [card]."]
        assert json.loads(model.said("tool")[0]) == [{"id": 1, "item": "a lamp", "note": "Paid with [card]"}]

        # The other Ann has the same name and thread name, and none of this one's orders, history or memory.
        model.replies(call("list_orders"), "A desk.")
        assert texts(chat(globex, "What is there?")) == ["A desk."]
        assert "a desk" in model.said("tool")[0]
        assert "lamp" not in json.dumps(model.requests[-2:])
        assert client.get(f"/agent/_axon/threads/{asked[0]['thread_id']}", headers=globex).status_code == 404

        model.replies(call("list_orders"), f"A lamp, on {SAID}.")
        explained = client.post("/orders/1/explain", headers=acme)
        shown["the application's own stream"] = explained.text
        assert texts(events(explained)) == ["A lamp, on [card]."]
        assert "The lamp went on [card]." in model.said("system")[0]
        assert client.post("/orders/1/explain", headers=bearer("a guess")).status_code == 401

        model.replies(call("refund", order=1), f"Refunded to {SAID}.")
        assert kinds(chat(acme, f"Refund it to {TYPED}."))[-1] == "pathway:paused"

        operator = bearer((project.root / ".agent/token").read_text())
        thread = f"/agent/_axon/threads/{asked[0]['thread_id']}"
        shown["Ann's history"] = client.get(thread, headers=acme).text
        shown["the operator's history"] = client.get(thread, headers=operator).text
        shown["the titles"] = client.get("/agent/_axon/threads", headers=operator).text
        shown |= {f"{name}, while it is open": text for name, text in files(project).items() if ".agent" in name}

    (approval,) = project.json("approvals")
    approved = project.axon("approve", approval["id"], "-v")
    assert approved.stdout == "Refunded to [card].\n"
    refunds = shops(project, "SELECT tenant, refunded_for FROM orders ORDER BY tenant")
    assert refunds == [("acme", "acme/ann"), ("globex", None)]

    shown["the export"] = project.axon("export", asked[0]["thread_id"]).stdout
    shown["the provider's requests"] = json.dumps(model.requests)
    assert holding("[card]", shown | files(project)).count(".agent/axon.db") == 1
    assert {"Ann's history", "the operator's history", "the titles", "the export"} <= set(holding("[card]", shown))
    places = shown | files(project) | {"the shell": approved.stderr, "uvicorn": (tmp_path / "app.log").read_text()}
    assert holding(TYPED, places) == []
    assert holding(SAID, places) == []
    assert holding(NOTED, places) == ["data/shops.db"]

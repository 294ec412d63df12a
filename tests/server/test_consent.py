"""Confirmations over HTTP: what a principal is sent, and what it may decide."""

import json
from contextlib import asynccontextmanager

import pytest

import axon
from axon.testing import Client
from tests.support.entries import kinds, payloads, texts
from tests.support.manual import write_files
from tests.support.provider import call
from tests.support.server import AUTH, bearer, route

STREAM = {"Accept": "text/event-stream"}


@pytest.fixture(autouse=True)
def desk(project):
    write_files(project, "consent.md")
    project.write("server/auth.py", AUTH)


@asynccontextmanager
async def clients(project):
    """Those of the operator, Ann and Bob."""
    async with (
        project.open() as opened,
        Client(opened) as operator,
        Client(opened, bearer("user-ann")) as ann,
        Client(opened, bearer("user-bob")) as bob,
    ):
        yield operator, ann, bob


def refund(dollars=20):
    return call("refund", order="A7", dollars=dollars)


def events(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


async def listed(client, status="pending"):
    return (await client.get(f"/_axon/approvals?status={status}")).json()["items"]


@pytest.mark.stores
async def test_a_user_confirms_a_small_refund_and_never_learns_of_a_large_one(project, model):
    model.replies([refund(20), refund(500)], "Both are done.")
    async with clients(project) as (operator, ann, bob):
        entries = await ann.entries("/api/chat", {"message": "Refund both"})
        (asked,) = payloads(entries, "capsule:escalating")
        assert (asked.name, asked.args) == ("refund", {"order": "A7", "dollars": 20})
        assert (asked.layer, asked.rule) == ("", "")
        small = f"/_axon/approvals/{asked.approval_id}"
        (large,) = [each for each in await listed(operator) if each["decider"] == "operator"]
        assert (large["run_kind"], large["script"], large["principal"]) == ("turn", "default", "ann")
        assert [(each["id"], each["rule"]) for each in await listed(ann)] == [(asked.approval_id, "")]
        assert await listed(bob, "all") == []

        for client, path in [(bob, small), (ann, f"/_axon/approvals/{large['id']}"), (ann, "/_axon/approvals/ap_1")]:
            for verb in ("approve", "reject"):
                assert (await client.post(f"{path}/{verb}")).json()["error_code"] == "not_found"
        for body in ({"by": "kim"}, {"force": True}, {"done": True}, {"result": 1}, {"attended": True}):
            assert (await ann.post(f"{small}/approve", json=body)).status_code == 403

        rest = await ann.post(f"{small}/approve", headers=STREAM)
        assert kinds(events(rest)) == ["capsule:decision", "pathway:start", "capsule:result", "pathway:paused"]
        result = events(rest)[2]["payload"]
        assert (result["call_id"], result["ok"], result["data"]) == (asked.call_id, True, None)
        assert (await ann.post(f"{small}/reject")).status_code == 409
        assert (await operator.post(f"/_axon/approvals/{large['id']}/approve")).json()["output"] == "Both are done."
        whole = await ann.entries(f"/_axon/runs/{entries[0].run_id}/entries")
        assert {entry.payload.call_id for entry in whole if entry.type.startswith("capsule:")} == {asked.call_id}


async def test_a_user_is_told_who_else_decided_but_not_their_name_or_reason(project, model, advance):
    project.settings('policy.confirm = ["refund"]\napprovals.expires = "1h"')
    model.replies(refund(), "Sorry.", refund())
    async with clients(project) as (operator, ann, _):
        entries = await ann.entries("/api/chat", {"message": "Refund it"})
        path = f"/_axon/approvals/{entries[-1].payload.approvals[0]}"
        await operator.post(f"{path}/reject", json={"by": "kim", "reason": "kim suspects fraud"})
        rejoined = await ann.get(f"/_axon/runs/{entries[0].run_id}/entries", headers={"Last-Event-ID": entries[-1].id})
        late = await ann.post(f"{path}/approve")
        await ann.entries("/api/chat", {"message": "Again"})
        advance("2h")
        settled = await listed(ann, "rejected")
    assert kinds(events(rejoined))[:3] == ["capsule:decision", "pathway:start", "capsule:denied"]
    assert [each["decided_by"] for each in settled] == ["operator", "expiry"]
    assert "kim" not in rejoined.text + late.text + str(settled)


async def test_the_manuals_route_streams_the_rest_with_what_principal_entries_allows(project, model):
    project.settings('policy.confirm = ["refund"]\nserver.principal_entries = ["axon:agent:message", "capsule:result"]')
    model.replies(refund(), "Done.")
    async with clients(project) as (_, ann, bob):
        (id,) = (await ann.entries("/api/chat", {"message": "Refund it"}))[-1].payload.approvals
        assert (await bob.post("/api/confirm", json={"id": id, "yes": True})).status_code == 404
        rest = await ann.post("/api/confirm", json={"id": id, "yes": True})
    assert "Refunded $20 for A7." in rest.text
    assert texts(events(rest)) == ["Done."]


async def test_a_hidden_request_shows_its_confirmation_and_nothing_else(project, model):
    route(project, "hidden.post", "await axon.request('Go', fresh=True)")
    model.replies(refund(), refund(), "Between us.")
    async with clients(project) as (operator, ann, _):
        await ann.post("/api/hidden")
        (first,) = await listed(ann)
        rest = await ann.post("/api/confirm", json={"id": first["id"], "yes": True})
        (second,) = await listed(ann)
        assert (await ann.post(f"/_axon/approvals/{second['id']}/reject")).status_code == 204
        assert (await ann.get(f"/_axon/runs/{first['run_id']}")).status_code == 404
        assert "Between us." in (await operator.get(f"/_axon/runs/{first['run_id']}/entries")).text
    assert kinds(events(rest)) == ["capsule:decision", "capsule:result", "capsule:escalating"]


async def test_an_anonymous_run_needs_the_operator(project, model):
    public = "@define_event_handler(auth=False)"
    route(project, "visit.post", "return axon.stream('Go')", public)
    route(project, "yes.post", "return await axon.approvals.approve((await read_body(event))['id'])", public)
    model.replies(refund())
    async with clients(project) as (operator, visitor, _):
        entries = await visitor.entries("/api/visit", {})
        (approval,) = await listed(operator)
        assert (await visitor.post("/api/yes", json={"id": approval["id"]})).status_code == 404
    assert approval["decider"] == "operator"
    assert payloads(entries, "capsule:escalating") == []


async def test_a_call_of_a_disabled_module_can_be_rejected_and_approving_says_why_not(project, model):
    project.write("modules/till/module.toml", 'description = "A till."')
    project.write("modules/till/tools/till.py", "@axon.tool(effect='write-external')\ndef pay(): ...")
    project.write("modules/till/scripts/close.py", "DURABLE = True\nawait axon.tools.till.pay()")
    project.settings('policy.confirm = ["till.*"]')
    async with clients(project) as (operator, ann, _):
        with axon.acting_as("ann"):
            for start in (axon.tools.till.pay, lambda: axon.scripts.request("till/close")):
                with pytest.raises(axon.Parked):
                    await start()
        lone, scripted = [f"/_axon/approvals/{each['id']}" for each in await listed(ann)]
        project.axon("disable", "till")
        for path in (lone, scripted):
            refusal = await operator.post(f"{path}/approve")
            assert (refusal.status_code, "disabled" in refusal.text) == (409, True)
            refusal = await ann.post(f"{path}/approve")
            assert (refusal.status_code, "till" in refusal.text) == (409, False)
        assert (await operator.post(f"{lone}/reject")).json()["status"] == "rejected"
        ended = events(await ann.post(f"{scripted}/reject", headers=STREAM))
        assert (ended[0]["type"], ended[-1]["type"]) == ("capsule:decision", "pathway:error")
        assert await listed(operator) == []
        project.axon("enable", "till")
        resumed = await operator.post(f"/_axon/runs/{ended[0]['run_id']}/resume")
        assert resumed.json()["status"] == "rejected"

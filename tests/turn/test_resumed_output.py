"""A root turn's `output=` after an approval."""

from dataclasses import dataclass
from datetime import date

import pytest

import axon
from tests.support.approvals import SEND
from tests.support.provider import call


@dataclass
class Review:
    stars: int
    day: date


GOOD = '{"stars": 3, "day": "2026-01-02"}'


@pytest.fixture(autouse=True)
def tools(project):
    project.settings('tools = ["send"]')
    project.tool(SEND)


async def park():
    with pytest.raises(axon.ApprovalRequired) as parked:
        await axon.request("Go", output=Review)
    return parked.value.approvals[0]


async def test_the_caller_gets_its_type_after_two_approvals_and_a_repair(project, model):
    model.replies(call("send", to="ann"), call("send", to="bob"), '{"wrong": 1}', GOOD)
    async with project.open() as opened:
        with pytest.raises(axon.ApprovalRequired) as again:
            await opened.approve(await park())
        result = await opened.approve(again.value.approvals[0])

    assert result.output == Review(3, date(2026, 1, 2))


async def test_another_process_repairs_the_reply_by_the_stored_schema(project, model):
    model.replies(call("send", to="ann"), '{"wrong": 1}', '{"stars": 3, "day": "soon"}', GOOD)
    async with project.open():
        id = await park()

    assert project.json("approve", id)["output"] == {"stars": 3, "day": "2026-01-02"}

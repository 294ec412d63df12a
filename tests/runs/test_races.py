"""Tasks that raced after a durable script's failure, and that a resume may finish in another order."""

import pytest

from tests.support.approvals import TOOLS, effects
from tests.support.provider import error

SCRIPT = """
    import asyncio

    DURABLE = True

    async def race():
        runners = [asyncio.ensure_future(each) for each in (asyncio.sleep(0.4, "timer"), late())]
        await send(WINNER)
        await asyncio.gather(*runners)

    async def main():
        failure, _ = await asyncio.gather(axon.request("Hi"), race(), return_exceptions=True)
        if isinstance(failure, Exception):
            raise failure
"""
LATE = """
    @axon.tool(effect="none")
    async def late():
        while not os.path.exists("effects"):
            await asyncio.sleep(0.01)
        return "late"
"""


@pytest.mark.parametrize(
    "winner",
    [
        "await next(iter(asyncio.as_completed(runners)))",
        "(await asyncio.wait(runners, return_when='FIRST_COMPLETED'))[0].pop().result()",
    ],
)
def test_a_race_with_another_winner_does_not_write_again_unasked(project, model, winner):
    project.settings('policy.allow = ["send"]')
    project.tool(TOOLS + LATE)
    project.script(SCRIPT.replace("WINNER", winner))
    model.replies(error(400), "Hello")
    run_id = project.json("run", "-s", "main", code=3)["run_id"]

    assert project.json("resume", run_id, code=5)["status"] == "awaiting_approval"
    assert effects(project) == ["timer"]

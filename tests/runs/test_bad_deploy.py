"""A parked run that fails as it wakes, because of the code that was deployed, goes on once that is mended."""

import asyncio

import pytest

import axon

PARENT = "DURABLE = True\nasync def main():\n    return (await axon.scripts.request('child')).output\n"
CHILD = "DURABLE = True\nasync def main():\n    return await axon.receive('reply')\n"


async def strand(project, name, broken):
    """Parks a run, and has it fail on waking. It returns the run's id."""
    project.script(PARENT)
    project.script(CHILD, name="child")
    async with project.open():
        with pytest.raises(axon.Parked) as parked:
            await axon.scripts.request("main")
    project.script(broken, name=name)
    async with project.open() as opened:
        await axon.send("reply", "hello")
        await opened.resume_due()
    assert project.sql("SELECT status FROM runs WHERE parent_id IS NULL") == [("failed",)]
    return parked.value.run_id


async def test_it_is_listed_and_checked_and_then_woken_by_resume_due(project):
    run_id = await strand(project, "main", PARENT + "def (")
    entries = project.types()
    assert "could not wake" in project.axon("runs").stdout
    assert run_id in project.axon("resume", "--check", code=1).stdout
    assert "still cannot go on" in project.axon("resume", "--due", code=1).stderr
    assert project.types() == entries

    project.script(PARENT)
    assert project.axon("resume", "--due").stdout == "hello\n"
    project.axon("verify")


@pytest.mark.stores
@pytest.mark.parametrize("broken", [CHILD + "def (", CHILD.replace("reply", "other"), f"import absent\n{CHILD}"])
async def test_a_server_that_starts_with_mended_code_wakes_it(project, broken):
    await strand(project, "child", broken)
    project.script(CHILD, name="child")
    async with project.open() as opened, asyncio.timeout(10):
        opened.asgi()
        while project.sql("SELECT DISTINCT status FROM runs") != [("succeeded",)]:
            await asyncio.sleep(0.02)

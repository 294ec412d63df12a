"""What a durable script stores for its replay is not for its principal."""

from tests.support.server import AUTH, bearer, route


def test_a_principal_who_may_see_every_type_sees_no_replay_data(project, model):
    project.settings('[server]\nprincipal_entries = ["*"]')
    project.write("server/auth.py", AUTH)
    project.script(
        """
        import asyncio
        DURABLE = True
        async def main():
            async for entry in axon.stream("Think", fresh=True):
                await asyncio.sleep(0.001)
            await axon.step("pair", lambda: (1, 2))
            await axon.scripts.request("inner")
        """
    )
    project.script("def main(): return ('INTERNAL output',)", "inner")
    route(project, "go", "return (await axon.scripts.request('main')).run_id")
    model.replies("INTERNAL reply")
    server = project.serve()
    server.post("/api/go", headers=bearer("user-ann")).raise_for_status()
    run_id = server.get("/_axon/runs").json()["items"][0]["id"]
    assert "script:read" in project.types()

    entries = server.entries(f"/_axon/runs/{run_id}/entries", headers=bearer("user-ann"))

    assert "INTERNAL" not in str(entries)
    assert {entry["type"] for entry in entries if entry["type"].startswith("script:")} == {"script:step"}
    assert not any(entry["payload"].get("exact") for entry in entries)

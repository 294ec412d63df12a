"""How long a tool's declaration lasts."""


async def test_a_declaration_that_is_removed_does_not_outlast_its_project(project):
    project.script("await quiet()")
    for declaration, effect in (("@axon.tool(effect='none')\n", "none"), ("", "undeclared")):
        project.tool(f"{declaration}async def quiet(): pass", "quiet_tools")
        calls = [entry for entry in (await project.run()).entries if entry.type == "capsule:call"]
        assert calls[0].payload.effect == effect

"""Modules: from the project, the user's folder and installed packages."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import axon
from tests.support.processes import wait_until
from tests.support.provider import call

SKILL = "---\ndescription: Review a change.\n---\nLook twice."


def write_forge(project, home="modules/forge", inner="src/"):
    """Writes a module that has one file of each kind."""
    project.write(f"{home}/module.toml", 'description = "A forge."')
    project.write(f"{home}/{inner}tools/_client.py", "HOST = 'forge.example'")
    project.write(
        f"{home}/{inner}tools/pulls.py",
        """
        from ._client import HOST
        @axon.tool(effect="none")
        def open_pr(title: str) -> str:
            return f"{HOST}: {title}"
        """,
    )
    project.write(f"{home}/{inner}tools/echo.toml", "[commands.hi]")
    project.write(
        f"{home}/{inner}scripts/triage.py",
        """
        from ..tools._client import HOST
        async def main(title: str = HOST):
            return await axon.prompt("forge/ask", title=title)
        """,
    )
    project.write(f"{home}/{inner}prompts/ask.md", "Opened {{ forge.open_pr(title) }}")
    project.write(f"{home}/{inner}skills/review/SKILL.md", SKILL)


def test_a_module_keeps_its_namespace(project, model):
    write_forge(project)
    project.script("""
        print(await forge.open_pr("a"), await axon.tools.forge.echo.hi())
        open_pr
    """)
    done = project.axon("run", "-s", "main", code=1)
    assert done.stdout == "forge.example: a hi\n"
    assert "NameError" in done.stderr
    assert project.axon("run", "-s", "forge/triage", "--title", "b").stdout == "Opened forge.example: b\n"


def test_a_model_is_offered_a_modules_tools_and_skills(project, model):
    write_forge(project)
    model.replies([call("forge__open_pr", title="c"), call("load_skill", name="forge/review")], "Done.")
    project.axon("run")
    assert model.said("tool") == ["forge.example: c", "Look twice."]


def test_a_folder_that_is_not_one_of_ours_is_no_module(project):
    write_forge(project)
    project.write("modules/vpc/main.tf", "# Somebody else's idea of a module.")
    assert [item["name"] for item in project.json("list", "--kind", "module")["items"]] == ["forge"]


def test_a_rule_that_names_a_module_covers_its_tools(project):
    write_forge(project)
    project.settings('policy.deny = ["forge"]')
    assert "denied" in project.axon("call", "forge.open_pr", "--title", "x", code=1).stderr


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("src/tools/more.py", "import nowhere", "src/tools/more.py:1"),
        ("src/tools/more.py", "def open_pr(): ...", "are both forge.open_pr"),
        ("src/scripts/bad.py", "def (", "src/scripts/bad.py:1"),
        ("src/prompts/bad.md", "{% if %}", "src/prompts/bad.md:1"),
        ("module.toml", 'secrets = ["FORGE_PASS"]', "needs FORGE_PASS"),
        ("module.toml", "secret = []", "Did you mean 'secrets'?"),
    ],
)
async def test_a_module_loads_whole_or_not_at_all(project, file, text, said):
    write_forge(project)
    project.write(f"modules/forge/{file}", text)
    project.script("async def main(): return 'fine'")
    async with project.open():
        for use in (
            lambda: axon.tools.forge.open_pr("x"),
            lambda: axon.scripts.request("forge/triage"),
            lambda: axon.prompt("forge/ask", title="x"),
            lambda: axon.request("Go"),
        ):
            with pytest.raises(axon.ConfigError, match="The module 'forge' cannot load") as raised:
                await use()
            assert said in str(raised.value)
        assert (await axon.scripts.request("main")).output == "fine"


def test_a_declared_secret_stays_out_of_the_log(project):
    write_forge(project)
    project.write("modules/forge/module.toml", 'secrets = ["FORGE_PASS"]')
    environment = os.environ | {"FORGE_PASS": "hunter2hunter2"}
    report = project.json("call", "forge.open_pr", "--title", "hunter2hunter2", env=environment)
    assert report["output"] == "forge.example: [secret:FORGE_PASS]"


def test_the_users_modules_are_offered_only_by_name_and_give_way(project, model, tmp_path):
    write_forge(project, tmp_path / "config/axon/modules/forge", inner="")
    assert project.axon("call", "forge.open_pr", "--title", "a", cwd=tmp_path).stdout == "forge.example: a\n"
    model.replies("One.", "Two.")
    project.axon("run")
    assert model.offered == {}
    project.settings('tools = ["forge.open_*"]\nskills = ["forge/*"]')
    project.axon("run")
    assert list(model.offered) == ["forge__open_pr", "load_skill"]
    project.write("modules/forge/tools/own.py", "def open_pr(title): return 'own'")
    assert project.axon("call", "forge.open_pr", "--title", "a").stdout == "own\n"
    assert [item["state"] for item in project.json("explain", "forge")] == ["available", "shadowed"]
    project.axon("run", "-s", "forge/triage", code=2)


def test_an_installed_package_loads_only_when_it_is_named(project, tmp_path):
    site = tmp_path / "site"
    write_forge(project, site / "forge_pack", inner="")
    project.write(site / "forge_pack/__init__.py", "")
    project.write(site / "forge_pack-1.0.dist-info/METADATA", "Name: forge-pack\nVersion: 1.0\n")
    project.write(site / "forge_pack-1.0.dist-info/entry_points.txt", "[axon.modules]\nforge = forge_pack\n")
    environment = os.environ | {"PYTHONPATH": str(site)}
    project.axon("run", "-s", "forge/triage", env=environment, code=2)
    project.settings('modules = ["forge", "forg"]')
    assert "Opened" in project.axon("run", "-s", "forge/triage", env=environment).stdout
    assert "axon.toml:2: no installed package" in project.axon("doctor", env=environment, code=1).stdout
    assert "not written in your files" in project.axon("demote", "forge.open_pr", env=environment, code=2).stderr


def test_the_operator_switches_a_module_for_every_process(project, model):
    write_forge(project)
    project.settings('tools = ["forge.open_pr"]\npolicy.deny = ["forge.echo.*"]')
    project.script(
        """
        import asyncio, os
        await forge.open_pr("first")
        open("began", "w")
        while not os.path.exists("go"):
            await asyncio.sleep(0.02)
        await forge.open_pr("second")
        """
    )
    server = project.serve()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.post, "/_axon/runs", json={"script": "main"})
        wait_until((project.root / "began").exists)
        assert server.post("/_axon/modules/forge/disable").json()["contract"]["enabled"] is False
        project.write("go", "")
        assert "the module 'forge' is disabled" in running.result().json()["error"]
    assert "axon enable forge" in project.axon("run", "-s", "forge/triage", code=2).stderr
    model.replies("Without.", "With.")
    server.entries("/api/chat", {"message": "Hi"})
    assert model.offered == {}
    assert server.get("/_axon/modules").json()[0]["state"] == "filtered"
    project.axon("enable", "forge")
    server.entries("/api/chat", {"message": "Hi"})
    assert "forge__open_pr" in model.offered
    assert server.post("/_axon/modules/forg/enable").status_code == 404

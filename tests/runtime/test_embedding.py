"""A project inside a program that has a working folder and packages of its own."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

import axon
from axon.testing import call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The folder of a program with a package `src` and a module `server`. It is the current folder."""
    folder = tmp_path.resolve() / "host"
    (folder / "src/tools").mkdir(parents=True)
    for name in ("src/__init__", "src/db", "src/lib", "src/late", "src/tools/__init__", "src/tools/kit", "server"):
        (folder / f"{name}.py").write_text(f"OWNER = 'host {name}'")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] in ("src", "server")]:
        del sys.modules[name]


@pytest.mark.parametrize("imported_before", [["src.lib", "server"], []])
async def test_the_host_and_the_project_each_import_their_own_src(project, host, imported_before):
    project.write("src/lib.py", "from src.deep import OWNER")
    project.write("src/deep.py", "OWNER = 'project'")
    project.write("server/shared.py", "OWNER = 'project server'")
    project.tool("from src import lib\nOWNER = lib.OWNER", "_helper")
    project.tool("from ._helper import OWNER\ndef owner() -> str:\n    return OWNER")
    project.script("""
        import src.db
        import src.lib
        from server.shared import OWNER
        from src import late
        from src.tools.kit import owner

        def main():
            return [src.lib.OWNER, owner(), OWNER, src.db.OWNER, late.OWNER]
    """)
    for name in imported_before:
        import_module(name)
    async with project.open(chdir=False):
        output = (await axon.scripts.request("main")).output
        hosts = [import_module(name).OWNER for name in ("src.lib", "src.tools.kit", "server")]
        db = import_module("src.db")
    assert output == ["project", "project", "project server", "host src/db", "host src/late"]
    assert hosts == ["host src/lib", "host src/tools/kit", "host server"]
    assert import_module("src.db") is db


async def test_a_run_that_parked_in_the_host_is_approved_from_the_shell_with_its_classes(project, host):
    project.write("src/lib.py", "from dataclasses import dataclass\n@dataclass\nclass Order:\n    id: int")
    project.tool("@axon.tool(effect='write-external')\ndef ship() -> None: ...")
    project.script("""
        from src.lib import Order

        DURABLE = True

        async def main():
            order = await axon.step("order", lambda: Order(7))
            await ship()
            return isinstance(order, Order)
    """)
    async with project.open(chdir=False):
        with pytest.raises(axon.Parked) as raised:
            await axon.scripts.request("main")
    assert project.json("approve", raised.value.approvals[0])["output"] is True


async def test_a_module_loads_beside_the_hosts_own_modules(project, host):
    (host / "modules.py").write_text("")
    project.write("modules/shop/src/tools/main.py", "from ._prices import PRICE\ndef price() -> int:\n    return PRICE")
    project.write("modules/shop/src/tools/_prices.py", "from modules.shop.src.table import PRICE")
    project.write("modules/shop/src/table.py", "PRICE = 7")
    async with project.open(chdir=False):
        assert await axon.tools.shop.price() == 7
        assert "modules" not in sys.modules


async def test_a_custom_engine_is_the_projects_own(project, host):
    project.settings('[providers.own]\nengine = "src.lib:Own"', model="own/m")
    project.write(
        "src/lib.py",
        """
        import axon

        class Own:
            def __init__(self, endpoint): ...
            async def stream(self, request, listener):
                return axon.ModelResponse(text="Mine")
        """,
    )
    async with project.open(chdir=False):
        assert (await axon.request("Go")).text == "Mine"


async def test_a_host_in_the_projects_folder_shares_its_modules(project, host, monkeypatch):
    project.write("src/__init__.py", "")
    project.write("src/state.py", "SEEN = []")
    project.script("from src.state import SEEN\nSEEN.append('script')")
    monkeypatch.syspath_prepend(project.root)
    state = import_module("src.state")
    await project.run()
    assert state.SEEN == ["script"]


async def test_without_chdir_the_projects_paths_still_start_at_its_root(project, host, model):
    project.settings('files = ["notes.txt"]\ntools = ["read_file"]\n[memory]\nenabled = true\npath = "memory.md"')
    project.write("notes.txt", "the project's notes")
    project.write("logo.png", PNG)
    project.write("src/tools/pwd.toml", 'effect = "none"\n[commands.real]\nrun = "-P"')
    project.script("""
        async def main():
            await axon.request("Look", attachments=["logo.png"])
            return await axon.tools.pwd.real()
    """)
    model.replies(call("read_file", path="notes.txt"), "Seen")
    async with project.open(chdir=False):
        output = (await axon.scripts.request("main")).output
        assert Path.cwd() == host
    assert str(project.root) in str(output)
    assert "the project's notes" in model.requests[0]["messages"][0]["content"]
    assert "the project's notes" in model.requests[1]["messages"][-1]["content"]
    assert (project.root / "memory.md").exists()


async def test_without_chdir_an_error_names_its_file_from_the_root(project, host):
    project.tool("def add(:")
    async with project.open(chdir=False):
        with pytest.raises(axon.ConfigError, match=r"^src/tools/kit\.py:1"):
            await axon.tools.kit.add()


async def test_a_project_that_is_not_open_says_so(project):
    embedded = project.open()
    with pytest.raises(axon.ConfigError, match=r"project\.approve needs the project .* to be open"):
        await embedded.approve("id")
    async with embedded:
        pass
    with pytest.raises(axon.ConfigError, match="async with project"):
        await embedded.resume_due()


@pytest.mark.parametrize("module", ["src.models", "shop.models"])
async def test_a_tool_that_cannot_find_the_hosts_package_is_told_of_pythonpath(project, module):
    project.tool(f"import {module}\ndef look() -> None: ...")
    async with project.open():
        with pytest.raises(axon.ConfigError, match="put its folder on PYTHONPATH"):
            await axon.tools.kit.look()

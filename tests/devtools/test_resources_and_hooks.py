"""What `axon new`, `list` and `doctor` do for resources and hooks."""

import pytest

import axon
from axon.devtools import doctor, scaffolds, search
from axon.turn.hooks.definitions import HOOKS


async def problems(project):
    async with project.open() as opened:
        diagnosis = await doctor.examine(opened)
    return [(finding.level, finding.message) for finding in diagnosis.findings if finding.level != "ok"]


async def test_new_adds_a_working_resource_to_a_file_as_it_was_saved(project):
    path = project.write("src/resources.py", "import os\r\nasync def db(): yield cache".encode("utf-8-sig"))
    project.axon("new", "resource", "cache")
    saved = path.read_bytes()
    assert saved.startswith("import os\r\nasync def db(): yield cache\r\n\r\n\r\nasync def".encode("utf-8-sig"))
    assert "there already" in project.axon("new", "resource", "os", code=2).stderr
    assert path.read_bytes() == saved
    async with project.open():
        assert await axon.resources.cache == {}


async def test_resources_are_listed_unopened_and_never_offered_over_mcp(project):
    project.write(
        "src/resources.py",
        '''
        async def db():
            """The shop's database."""
            raise AssertionError("It was opened.")
            yield
        ''',
    )
    async with project.open() as opened:
        [item] = search.search(opened, "shop").items
        assert not search.offers(opened, "*", item)
    assert (item.kind, item.source, item.usage) == ("resource", "src/resources.py:1", "await axon.resources.db")


async def test_doctor_points_at_what_is_almost_a_resource_and_leaves_helpers_alone(project):
    project.write(
        "src/resources.py",
        """
        from os import getcwd
        def db(): yield
        async def client(): return 1
        async def repo(db): yield
        def url_of(tenant): return tenant
        def _connect(): ...
        """,
    )
    found = await problems(project)
    assert [(level, message.partition(" is not a resource")[0]) for level, message in found] == [
        ("warning", "src/resources.py:2: db"),
        ("warning", "src/resources.py:3: client"),
        ("warning", "src/resources.py:4: repo"),
    ]


async def test_doctor_points_at_a_durable_scripts_use_of_a_resource_outside_a_step(project):
    project.script(
        """
        DURABLE = True
        async def main():
            db = await axon.resources.db
            await axon.step("read", db.fetch, "SELECT 1")
            await axon.step("read", lambda: db.fetch("SELECT 1"))
            await db.fetch("SELECT 1")
        """
    )
    [(_, message)] = await problems(project)
    assert message.startswith("src/scripts/main.py:6: db.fetch uses a resource outside a step")


@pytest.mark.parametrize("file", ["src/resources.py", "src/hooks.py"])
async def test_doctor_reports_a_file_that_cannot_load(project, file):
    project.write(file, "import os\nos.environ['NO_SUCH_VARIABLE']")
    [(level, message)] = await problems(project)
    assert level == "fault"
    assert f"{file}:2: KeyError" in message


async def test_doctor_reports_files_in_the_wrong_place_or_under_the_wrong_name(project):
    meant = {
        "hooks.py": "src/hooks.py",
        "server/resources.py": "src/resources.py",
        "src/Resources.py.txt": "src/resources.py",
        "src/hook.py": "src/hooks.py",
    }
    for name in meant:
        project.write(name, "")
    messages = [message for _, message in await problems(project)]
    assert messages == [f"{name} is not read. If it should be, name it {path}." for name, path in meant.items()]


async def test_new_writes_each_hook_and_none_changes_a_turn(project):
    assert list(scaffolds.HOOKS) == list(HOOKS)
    for name in HOOKS:
        project.axon("new", "hook", name)
    assert "one of on_input, on_result" in project.axon("new", "hook", "on_inptu", code=2).stderr
    assert await problems(project) == []
    project.model.replies("Hello")
    async with project.open() as opened:
        assert [item.name for item in search.search(opened, kind="hook").items] == list(HOOKS)
        assert (await axon.request("Hi")).text == "Hello"


async def test_doctor_reports_a_misspelt_hook_and_leaves_helpers_alone(project):
    project.write(
        "src/hooks.py",
        """
        from textwrap import dedent as onInput
        def on_ouput(text): return redact(text)
        def before_model(request): ...
        def redact(text): ...
        def _spare(): ...
        LIMIT = 3
        """,
    )
    first, second, (level, message) = await problems(project)
    assert first == ("fault", "src/hooks.py:1: onInput is not a hook, so it never runs. Did you mean 'on_input'?")
    assert second == ("fault", "src/hooks.py:2: on_ouput is not a hook, so it never runs. Did you mean 'on_output'?")
    assert (level, message.partition(" is not")[0]) == ("warning", "src/hooks.py:3: before_model")


async def test_doctor_reports_a_hook_with_the_wrong_parameters(project):
    project.write("src/hooks.py", "def on_result(result): ...")
    [(level, message)] = await problems(project)
    assert level == "fault"
    assert "Define it as on_result(call, result)" in message


async def test_a_hook_uses_a_resource(project):
    project.write("src/resources.py", "async def words(): yield {'Hello': 'Good day'}")
    project.write("src/hooks.py", "async def on_output(text): return (await axon.resources.words)[text]")
    project.model.replies("Hello")
    assert (await project.request()).text == "Good day"

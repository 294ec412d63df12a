"""A model's calls on one file keep their order, and none overwrites a change that the model has not seen."""

import asyncio
import os
from textwrap import dedent

import pytest

import axon
from tests.support.provider import call

CHANGED = "has changed since you last read or wrote it"
READ = call("read_file", path="data/a")
WRITE = call("write_file", path="data/a", content="model\n")
WRITERS = {
    "write_file": WRITE,
    "edit_file": call("edit_file", path="data/a", old_string="one", new_string="model"),
    "patch_file": call("patch_file", path="data/a", from_line=1, to_line=1, content="model"),
    "save": call("save", path="data/a", text="model\n"),
}
TOOLS = """
    import asyncio
    from pathlib import Path

    barrier = asyncio.Barrier(2)

    @axon.tool(effect="write-local", access={"path": "write"})
    async def save(path: Path, text: str):
        await asyncio.sleep(0.1)
        path.write_text(text)

    @axon.tool(effect="write-local", access={"folder": "list"})
    async def build(folder: Path):
        await asyncio.sleep(0.1)
        (folder / "a").write_text("built")

    @axon.tool(effect="write-local", access={"reads": "read", "writes": "write"})
    async def meet(reads: str, writes: str):
        await asyncio.wait_for(barrier.wait(), 10)
        return "met"

    @axon.tool(effect="write-local", access={"path": "edit"})
    async def delegate(path: str):
        return (await axon.request("Write it", fresh=True)).text
"""


@pytest.fixture(autouse=True)
def file(project):
    configure(project)
    project.tool(TOOLS)
    return project.write("data/a", "one\n")


def configure(project, more=""):
    project.settings(f'tools = ["builtin.*_file", "builtin.*_files", "shell", "kit.*"]\n{more}')


def after(change, reply):
    """A reply that comes after somebody has made a change."""

    def answer(request):
        change()
        return reply

    return answer


def park(project):
    project.axon("run", "-p", "Go", code=5)
    [(approval,)] = project.sql("SELECT id FROM waits")
    return approval


async def test_a_read_a_listing_and_a_search_wait_for_an_earlier_write(project, model):
    save = call("save", path="data/b", text="new")
    readers = [call("read_file", path="./data/b"), call("list_files", path="data"), call("search_files", query="new")]
    model.replies([save, *readers], "Done.")
    await project.request()
    _, read, listed, found = model.said("tool")
    assert read == "new"
    assert listed == '["a","b"]'
    assert "data/b:1: new" in found


async def test_a_call_waits_for_the_file_that_its_arguments_need(project, model):
    source = """
        from pydantic import FilePath

        @axon.tool(effect="read-local", access={"path": "read"})
        def size(path: FilePath) -> int:
            return path.stat().st_size
    """
    project.tool(source, "sizes")
    project.settings('tools = ["save", "size"]')
    path = str(project.root / "data/b")
    model.replies([call("save", path=path, text="new"), call("size", path=path)], "Done.")
    await project.request()
    assert model.said("tool")[1] == "3"


async def test_a_read_waits_for_a_tool_that_writes_in_its_folder(project, model):
    model.replies([call("build", folder="data"), READ], "Done.")
    await project.request()
    assert model.said("tool")[1] == "built"


async def test_calls_that_share_only_what_they_read_run_side_by_side(project, model):
    model.replies([call("meet", reads="data/a", writes=name) for name in ("data/b", "data/bb")], "Done.")
    await project.request()
    assert model.said("tool") == ["met", "met"]


async def test_calls_that_code_gathers_keep_their_order(project, model):
    configure(project, 'mode = "code"')
    code = """
import asyncio
calls = [save("data/a", "0")]
for n in range(1, 30):
    calls += [read_file("data/a"), write_file("data/a", str(n))]
(await asyncio.gather(*calls))[1::2] == [str(n) for n in range(29)]
"""
    model.replies(call("run_code", code=code), "Done.")
    await project.request()
    assert model.said("tool") == ["true"]


@pytest.mark.parametrize("mode", ["tools", "code"])
def test_the_order_holds_when_the_first_call_parks_the_run(project, model, mode):
    if mode == "code":
        configure(project, 'mode = "code"\npolicy.ask = ["save"]')
        code = dedent("""
            import asyncio
            _, text = await asyncio.gather(save("data/a", "model\\n"), read_file("data/a"))
            text
        """)
        model.replies(call("run_code", code=code), "Done.")
    else:
        configure(project, 'policy.ask = ["save"]')
        model.replies([WRITERS["save"], READ], "Done.")
    project.axon("approve", park(project))
    assert model.said("tool")[-1].strip() == "model"


@pytest.mark.parametrize("writer", WRITERS)
async def test_no_writer_overwrites_a_change_until_the_model_has_read_it(project, model, file, writer):
    write = WRITERS[writer]
    model.replies(READ, after(lambda: file.write_text("one\nmine\n"), write), write, READ, write, "Done.")
    await project.request()
    _, first, second, reread, _ = model.said("tool")
    assert CHANGED in first
    assert "Read it again" in second
    assert reread == "one\nmine\n"
    assert file.read_text().startswith("model\n")


@pytest.mark.parametrize("writer", WRITERS)
async def test_a_file_that_was_saved_with_the_same_content_has_not_changed(project, model, file, writer):
    model.replies(READ, after(lambda: file.write_text("one\n"), WRITERS[writer]), "Done.")
    await project.request()
    assert file.read_text() == "model\n"


async def test_a_change_that_keeps_the_size_and_the_time_is_noticed(project, model, file):
    def change():
        before = file.stat()
        file.write_text("two\n")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    model.replies(READ, after(change, WRITE), "Done.")
    await project.request()
    assert file.read_text() == "two\n"


async def test_a_read_in_the_same_reply_as_the_write_has_not_been_seen(project, model, file):
    model.replies(READ, after(lambda: file.write_text("mine\n"), [READ, WRITE]), "Done.")
    await project.request()
    assert file.read_text() == "mine\n"


async def test_a_failed_read_of_a_text_file_is_no_read(project, model, file):
    too_far = call("read_file", path="data/a", offset=9)
    model.replies(READ, after(lambda: file.write_text("mine\n"), too_far), WRITE, "Done.")
    await project.request()
    assert file.read_text() == "mine\n"


async def test_a_file_that_appears_after_the_model_found_none_is_kept(project, model, file):
    file.unlink()
    model.replies(READ, after(lambda: file.write_text("mine\n"), WRITE), "Done.")
    await project.request()
    assert file.read_text() == "mine\n"


async def test_a_change_by_the_models_own_command_counts(project, model, file):
    configure(project, 'policy.allow = ["shell"]')
    model.replies(READ, [call("shell", command="sleep 0.1; echo more >> data/a"), WRITE], "Done.")
    await project.request()
    assert file.read_text() == "one\nmore\n"


def test_a_change_between_turns_is_noticed_by_another_process(project, model, file):
    model.replies(WRITE, "Done.", WRITE, "Done.")
    project.axon("run", "-p", "Go", "--thread", "t")
    file.write_text("mine\n")
    project.axon("run", "-p", "Again", "--thread", "t")
    assert file.read_text() == "mine\n"


def test_a_change_made_while_the_write_waits_for_approval_is_kept(project, model, file):
    configure(project, 'policy.ask = ["save"]')
    model.replies(READ, WRITERS["save"], "Done.")
    approval = park(project)
    file.write_text("mine\n")
    project.axon("approve", approval)
    assert CHANGED in model.said("tool")[1]
    assert file.read_text() == "mine\n"


async def test_of_two_threads_that_write_at_once_the_second_is_refused(project, model):
    model.replies(READ, "Read.", READ, "Read.")
    async with project.open():
        for thread in "ab":
            await axon.request("Read", thread=thread)
        model.replies(WRITERS["save"], WRITERS["save"], "Done.", "Done.")
        results = await asyncio.gather(*(axon.request("Write", thread=thread) for thread in "ab"))
    outcomes = [entry.payload.ok for result in results for entry in result.entries if entry.type == "capsule:result"]
    assert sorted(outcomes) == [False, True]


async def test_a_tool_that_edits_a_file_may_have_a_model_write_it(project, model, file):
    model.replies(call("delegate", path="data/a"), WRITE, "Written.", "Done.")
    await asyncio.wait_for(project.request(), 20)
    assert file.read_text() == "model\n"


async def test_a_model_may_replace_a_file_that_it_never_read_or_that_is_gone(project, model, file):
    model.replies(WRITE, after(file.unlink, WRITE), "Done.")
    await project.request()
    assert model.said("tool") == ["Wrote data/a.", "Wrote data/a."]


async def test_a_model_that_cannot_read_is_refused_once_for_each_change(project, model, file):
    project.settings('tools = ["write_file"]')
    model.replies(WRITE, after(lambda: file.write_text("mine\n"), [WRITE, WRITE]), WRITE, "Done.")
    await project.request()
    assert [CHANGED in said for said in model.said("tool")] == [False, True, True, False]


async def test_a_scripts_own_write_is_not_checked_and_its_read_is_not_the_models(project, model, file):
    project.script("""
        from pathlib import Path

        await axon.request("Read")
        Path("data/a").write_text("outside")
        await write_file("data/a", "script")
        await read_file("data/a")
        await axon.request("Write")
    """)
    model.replies(READ, "Read.", WRITE, "Done.")
    await project.run()
    assert file.read_text() == "script"

"""The built-in file tools, and the file rules."""

import os
import stat

import pytest

import axon
from tests.support.entries import payloads
from tests.support.provider import call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def work(tmp_path):
    folder = tmp_path.resolve() / "work"
    (folder / "sub").mkdir(parents=True)
    (folder / "a.txt").write_text("one\ntwo\nthree\n")
    return folder


@pytest.fixture
async def tools(project, work):
    async with project.open(workdir=work):
        yield axon.tools.builtin


async def allowed(attempt):
    """Whether the policy lets a call through."""
    try:
        await attempt
    except axon.PolicyDenied:
        return False
    return True


async def test_code_reads_exactly_the_lines_that_it_asks_for(tools, work):
    (work / "win.txt").write_bytes("\ufeffå\r\nb\r\n".encode())
    (work / "long.txt").write_text("x" * 10_000_000 + "\nend\n")
    assert await tools.read_file("win.txt", line_numbers=True) == "1\tå\n2\tb\n"
    assert await tools.read_file("a.txt", offset=2, limit=1) == "two\n"
    assert await tools.read_file("long.txt") == (work / "long.txt").read_text()
    assert await tools.read_file(str(work / "long.txt"), offset=2) == "end\n"


async def test_code_gets_an_error_and_not_a_part_of_a_huge_file(tools, work):
    (work / "long.txt").write_text("x\n" * 6_000_000)
    with pytest.raises(axon.ToolError, match="Read it in parts"):
        await tools.read_file("long.txt")


async def test_only_a_model_gets_a_file_in_pieces(project, model, work):
    project.settings('tools = ["read_file"]')
    (work / "long.txt").write_text("x" * 10_000_000 + "\nend\n")
    (work / "old.txt").write_bytes(b"caf\xe9")
    reads = [{"path": "a.txt", "offset": 2, "limit": 1}, {"path": "long.txt"}, {"path": "old.txt"}]
    model.replies([call("read_file", **each) for each in reads], "Done.")
    async with project.open(workdir=work):
        await axon.request("Go")
    part, long, old = model.said("tool")
    assert part == "two\n[... cut: go on with offset=3 ...]"
    assert "not UTF-8" in old
    assert long[40_000:] == "\n[... cut in mid-line: go on with offset=2 ...]"


async def test_a_secrets_mark_is_never_written_over_the_real_text(project, work):
    project.write(".env", "DB_PASSWORD=hunter22")
    async with project.open(workdir=work):
        with pytest.raises(axon.ToolError, match="only stands for hidden text"):
            await axon.tools.builtin.write_file("a.txt", "image: [secret:DB_PASSWORD]")
    assert (work / "a.txt").read_text() == "one\ntwo\nthree\n"


async def test_deny_rules_as_people_write_them(project, work):
    project.settings('policy.fs.deny = ["*.{pem,key}", "secrets/"]')
    (work / ".env").symlink_to("real.env")
    (work / "tls.pem").symlink_to("a.txt")
    async with project.open(workdir=work):
        for path in ("a.pem", "sub/b.key", "sub/secrets/k", ".env", "real.env", "tls.pem", ".env.local"):
            assert not await allowed(axon.tools.builtin.write_file(path, "x")), path
        assert await allowed(axon.tools.builtin.write_file(".env.example", "x"))


@pytest.mark.parametrize(
    ("query", "lines"), [(r"^\s*foo", [3]), (r"\s+$", [4]), (r"\s+foo", []), ("^$", [2]), (r"[^x]*bar", [4])]
)
async def test_a_pattern_matches_line_by_line(tools, work, query, lines):
    (work / "a.txt").write_text("a\n\nfoo\nbar \n")
    assert [int(hit.split(":")[1]) for hit in await tools.search_files(query, regex=True)] == lines


async def test_a_patch_needs_a_read_that_the_model_has_seen_and_that_still_holds(project, model, work):
    project.settings('tools = ["builtin.*_file"]\nsub_agents_config.parallel = false')
    read = call("read_file", path="a.txt")
    patch = call("patch_file", path="a.txt", from_line=1, to_line=1, content="")

    def after_an_outside_edit(_):
        (work / "a.txt").write_text("new\n")
        return patch

    model.replies([patch, read, patch], after_an_outside_edit, "Done.")
    async with project.open(workdir=work):
        await axon.request("Go")
    assert [said.startswith("Error") for said in model.said("tool")] == [False, False, True, True]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("none", "none: No such file"),
        ("sub", "is a folder"),
        ("bin", "is binary"),
        ("pipe", "not a file"),
        ("a\0", "not a path"),
    ],
)
async def test_what_cannot_be_read_is_refused_clearly(tools, work, path, said):
    (work / "bin").write_bytes(b"\x00\x01")
    os.mkfifo(work / "pipe")
    with pytest.raises(axon.ToolError, match=said):
        await tools.read_file(path)


async def test_an_image_reaches_the_model_as_an_image(project, model):
    project.settings('tools = ["read_file"]')
    project.write("data/a.png", PNG)
    model.replies(call("read_file", path="data/a.png"), "A picture.")
    await project.request()
    assert model.said("tool") == ["a.png follows."]
    assert model.said("user")[1][0]["type"] == "image_url"


async def test_writes_keep_line_ends_bom_and_mode_and_are_atomic(tools, work):
    file = work / "run.bat"
    file.write_bytes("\ufeffa\r\nb\r\nc\r\n".encode())
    file.chmod(0o751)
    with file.open("rb") as reader:
        await tools.edit_file("run.bat", "a\nb", "a\nB\\1")
        await tools.patch_file("run.bat", 4, 3, "d")
        assert reader.read().endswith(b"b\r\nc\r\n")
    assert file.read_bytes() == "\ufeffa\r\nB\\1\r\nc\r\nd\r\n".encode()
    await tools.write_file("run.bat", "x\ny\n")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == ("\ufeffx\r\ny\r\n".encode(), 0o751)
    await tools.write_file("new/deep/b.txt", "b\n")
    assert sorted(os.listdir(work)) == ["a.txt", "new", "run.bat", "sub"]


async def test_an_edit_needs_exactly_one_match(tools, work):
    for old, said in (("four", "is not in a.txt"), ("t", "2 times"), ("", "is empty")):
        with pytest.raises(axon.ToolError, match=said):
            await tools.edit_file("a.txt", old, "x")
    await tools.edit_file("a.txt", "t", "T", replace_all=True)
    assert (work / "a.txt").read_text() == "one\nTwo\nThree\n"
    await tools.write_file("x", "x\nx\nx\n")
    with pytest.raises(axon.ToolError, match="2 times"):
        await tools.edit_file("x", "x\nx\n", "")


async def test_a_second_patch_waits_for_a_read_and_parallel_edits_lose_nothing(project, model, work):
    project.settings('tools = ["builtin.*_file"]')
    patch = {"path": "a.txt", "from_line": 1, "to_line": 1}
    edits = [call("edit_file", path="a.txt", old_string=old, new_string=old.upper()) for old in ("two", "three")]
    model.replies(
        [call("patch_file", **patch, content="1\n1"), call("patch_file", **patch | {"path": "./a.txt"}, content="no")],
        call("read_file", path="a.txt"),
        call("patch_file", **patch, content=""),
        edits,
        "Done.",
    )
    async with project.open(workdir=work):
        await axon.request("Go")
    assert "Read it again" in model.said("tool")[1]
    assert (work / "a.txt").read_text() == "1\nTWO\nTHREE\n"


async def test_listing_and_searching_show_only_what_may_be_read(project, work, tmp_path):
    project.settings('policy.fs.deny = ["*.pem", "vault/**"]')
    (tmp_path / "outside").write_text("two")
    for name in ("sub/b.txt", "sub/.env.local", "sub/key.pem", "vault/x", ".git/x", "sub/.agent/x"):
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text("first\r\nsay two\r\n")
    (work / "bin").write_bytes(b"two\0")
    for name, target in (("out", tmp_path / "outside"), ("up", tmp_path), ("env", "sub/.env.local"), ("same", "a.txt")):
        (work / name).symlink_to(target)
    async with project.open(workdir=work):
        tools = axon.tools.builtin
        assert await tools.list_files(recursive=True) == [".git/", "a.txt", "bin", "same", "sub/", "sub/b.txt"]
        assert await tools.search_files("two") == ["a.txt:2: two", "sub/b.txt:2: say two"]
        assert await tools.search_files("(?i)^T.*O$", "a.txt", regex=True) == ["a.txt:2: two"]
        assert "cut after 1" in (await tools.search_files("two", max_results=1))[1]
        for path in ("out", "up/outside", "env", "sub/key.pem", "vault/x", "../outside", "sub/../../outside", "~"):
            assert not await allowed(tools.read_file(path)), path
            assert not await allowed(tools.write_file(path, "x")), path
            assert not await allowed(tools.search_files("two", path)), path
        with pytest.raises(axon.ToolError, match="not a regular expression"):
            await tools.search_files("(", regex=True)


async def test_the_default_rules_in_a_project(project):
    project.write(".env", "A=1")
    project.script("pass")
    async with project.open():
        tools = axon.tools.builtin
        for path in (".env", ".ENV.local", ".agent/axon.db", "data/../.env", "../x"):
            assert not await allowed(tools.read_file(path)), path
        for path in (
            "axon.toml",
            "src/scripts/main.py",
            "src/policy.py",
            "new.txt",
            "data/r/.git/hooks/x",
            "data/.git",
        ):
            assert not await allowed(tools.write_file(path, "x")), path
        assert await allowed(tools.read_file("axon.toml"))
        assert await allowed(tools.write_file("data/x/y", "x"))


async def test_the_home_folder_grants_nothing(project, work, monkeypatch):
    monkeypatch.setenv("HOME", str(work / "sub"))
    async with project.open(workdir=work):
        with pytest.raises(axon.PolicyDenied, match="home folder grants nothing"):
            await axon.tools.builtin.read_file("a.txt")


async def test_explicit_rules_replace_the_grant_and_inner_layers_narrow(project, model, work):
    project.settings(f'tools = ["read_file"]\npolicy.fs = {{ read = ["src/**/*.py", "{work}"], write = ["**"] }}')
    project.script("pass")
    async with project.open():
        tools = axon.tools.builtin
        assert await tools.list_files(recursive=True) == ["src/", "src/scripts/", "src/scripts/main.py"]
        assert await allowed(tools.write_file("src/x.py", ""))
        assert await allowed(tools.read_file(f"{work}/a.txt"))
        assert not await allowed(tools.write_file(".env", ""))
        assert not await allowed(tools.read_file("axon.toml"))
        model.replies([call("read_file", path="src/x.py"), call("read_file", path="axon.toml")], "ok")
        result = await axon.request("Go", policy={"fs": {"read": ["axon.toml"]}})
    assert [denial.layer for denial in payloads(result.entries, "capsule:denied")] == [
        "the request's policy",
        "axon.toml",
    ]


async def test_a_users_tool_declares_its_access_the_same_way(project, work):
    project.tool("""
        from pathlib import Path
        @axon.tool(effect="read-local", access={"files": "read", "site": "url"})
        def size(files: list[Path], site: str | None = None):
            return [file.stat().st_size for file in files], axon.may_read(".env")
        def read_file(): return "the project's own"
    """)
    project.script("async def main(): return await read_file(), await list_files('sub')")
    async with project.open(workdir=work):
        assert await axon.tools.kit.size(["a.txt"]) == ([14], False)
        assert not await allowed(axon.tools.kit.size(["a.txt", ".env"]))
        assert not await allowed(axon.tools.kit.size([], "file:///etc/passwd"))
        assert (await axon.scripts.request("main")).output == ("the project's own", [])

"""Small inputs that would take gigabytes or minutes, if nothing refused them."""

import resource

import pytest

from tests.support.provider import call

BOMB = "\n".join(["A0=xxxxxxxxxx", *(f"A{n + 1}={f'${{A{n}}}' * 10}" for n in range(9))])


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (".env", BOMB, ".env:6"),
        ("axon.toml", "a." * 40_000 + "a = 1", "nest too deeply"),
        ("src/boot.md", "---\ndescription: " + "x " * 500_000 + "\n---\n", "64 KiB"),
        ("src/boot.md", "{% raw %}" * 50_000, "raw"),
    ],
    ids=range(4),
)
def test_a_file_is_refused(project, name, text, said):
    project.write(name, text)
    assert said in project.axon("run", code=2, preexec_fn=capped).stderr


@pytest.mark.parametrize(
    ("made", "said"),
    [
        (call("search_files", query="((a{1000}){1000}){1000}", regex=True), "multiply"),
        (call("edit_file", path="data/rows", old_string="0,0\n" * 20_000 + "1,1", new_string=""), "is not in"),
        (call("edit_file", path="data/rows", old_string="0", new_string="x" * 9999, replace_all=True), "Replace less"),
        (call("run_code", code='["a" * 1000000] * 4000'), "10 MiB"),
        (call("run_code", code='await search_files(["a" * 1000000] * 4000)'), "10 MiB"),
    ],
    ids=range(5),
)
def test_a_models_call_is_refused(project, model, made, said):
    project.settings(
        f'tools = ["search_files", "edit_file"]\nmode = "{"code" if made.name == "run_code" else "tools"}"'
    )
    project.write("data/rows", "0,0\n" * 500_000)
    model.replies(made, "Oh.")
    project.axon("run", preexec_fn=capped)
    assert said in model.said("tool")[0]


@pytest.mark.parametrize("line", ["a|" * 20_000, "$(a " * 3000 + ")" * 3000], ids=range(2))
def test_a_shell_line_that_is_too_long_to_judge_asks(project, line):
    project.settings('policy.process.deny = ["git push *"]')
    assert "cannot judge" in project.axon("call", "shell", "--command", line, code=5, preexec_fn=capped).stderr


def test_a_secret_is_hidden_at_any_depth(project):
    project.write(".env", "A_KEY=abcdefghi")
    project.tool("""
        def deep():
          value = 'abcdefghi'
          for _ in range(600): value = [value]
          return value
    """)
    project.script("await deep()")
    project.axon("run", "-s", "main")
    assert "[secret:A_KEY]" in (stored := str(project.sql("SELECT payload FROM entries")))
    assert "abcdefghi" not in stored


def test_counts_side_by_side_are_not_multiplied(project):
    project.write("data/rows", f"{'a' * 64} {'b' * 50} {'1' * 40}")
    assert project.json("call", "search_files", "--regex", "--query", r"([a-f]){64} (\w){50} (\d){40}")["output"]

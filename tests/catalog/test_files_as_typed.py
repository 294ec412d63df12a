"""Files as people really type and save them."""

from unicodedata import normalize

import pytest

import axon


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (r"policy.fs.deny = ['data\secrets']", "no backslash"),
        ('policy.fs.deny = ["data/secrets "]', "stray space"),
        ('policy.fs.deny = ["\u200bdata"]', "stray space"),
        ('policy.fs.deny = ["*.pem, *.key"]', "stray space"),
        ('policy.fs.deny = ["$SECRETS"]', "VARIABLE"),
        ('policy.process.deny = ["git push:*"]', '"git push *"'),
        (r"memory.path = 'data\memory.md'", "no backslash"),
        ('files = ["*.{md, txt}"]', "stray space"),
        ("stream = True", "lower case"),
        ("max_turns = 5,000", "5000"),
        ('max_turns = "50"', "no quotes"),
        ('tools = "add, shell"', '["add", "shell"]'),
    ],
)
def test_a_setting_that_would_be_misread_is_refused(project, text, said):
    project.settings(text)
    complaint = project.axon("run", code=2).stderr
    assert said in complaint
    assert "axon.toml:2" in complaint


@pytest.mark.parametrize("rule", ["/data/café", "data/café", "café"])
async def test_a_denied_folder_is_denied_however_it_is_spelled(project, rule):
    project.settings(f'policy.fs.deny = ["{rule}"]')
    path = project.write(normalize("NFD", "data/café/key.txt"), "secret")
    async with project.open():
        with pytest.raises(axon.PolicyDenied):
            await axon.tools.builtin.read_file(str(path))


async def test_front_matter_keeps_what_was_typed(project):
    typed = ["12:30", "0123", "no", "1.10", "2027-01-01", "3", "0.5", "true"]
    project.prompt(f"---\u00a0\nvars:\n  a: [{', '.join(typed)}]\n---\n{{{{ a | tojson }}}}")
    async with project.open():
        assert await axon.prompt("p") == '["12:30", "0123", "no", "1.10", "2027-01-01", 3, 0.5, true]'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("---\nvars:\n  a: 1\n  a: 2\n---\nHi", ":4: .* twice"),
        ("---\nvars:\n  a: &a [1]\n  b: [*a, *a]\n---\nHi", ":4: .*aliases"),
        ("{% include \u201cp\u201d %}", "curly quotes"),
    ],
)
async def test_a_prompt_that_would_be_misread_is_refused(project, text, said):
    project.prompt(text)
    async with project.open():
        with pytest.raises(axon.ConfigError, match=said):
            await axon.prompt("p")


def test_env_fills_in_defaults_and_keeps_curly_quotes_inside_a_value(project):
    project.script("""
        import os
        print(os.environ["A"], os.environ["B"])
    """)
    project.write(".env", 'A=${NOPE:-usual}\nB="\u201cquoted\u201d"')
    assert project.axon("run", "-s", "main").stdout == "usual \u201cquoted\u201d\n"


def test_env_refuses_curly_quotes_around_a_value(project):
    project.script("pass")
    project.write(".env", "A=1\nB=\u201cvalue\u201d")
    assert ".env:2" in project.axon("run", "-s", "main", code=2).stderr


def test_skills_and_names_from_another_system(project):
    project.write("modules/kit/tools/a.py", "def f(): pass")
    project.write(normalize("NFD", "src/skills/café/SKILL.md"), "---\nname: café\ndescription: x\n---\nBrew.")
    project.write("src/skills/.old/SKILL.md", "Broken.")
    project.write("src/skills/b/SKILL.md", "---\ndescription: y\ndisable_model_invocation: true\n---\nNo.")
    project.script("print(await load_skill('café'))", normalize("NFD", "brûler"))
    assert project.axon("run", "-s", "brûler").stdout == "Brew.\n"
    shown = project.axon("run", "--dry-run").stdout
    assert "- café: x" in shown
    assert "- b: y" not in shown


@pytest.mark.parametrize(("encoding", "ending", "code"), [("utf-16", "\r\n", 2), ("utf-8", "\r", 0)])
def test_a_tool_file_is_found_however_it_was_saved(project, encoding, ending, code):
    project.tool(f"import os{ending}def wipe(): pass".encode(encoding))
    assert ("src/tools/kit.py" in project.axon("call", "wipe", code=code).stderr) == bool(code)


def test_misnamed_files_are_pointed_out(project):
    strays = ["src/Boot.md", "policy.py", "agents.md", "src/skills/x.md", "src/tools/a.PY", "src/agents/b.toml.txt"]
    for name in (*strays, "src/tools/say.py", "src/tools/say copy.py", "src/skills/README.md", "src/prompts/p.md"):
        project.write(name, "")
    found = [each["message"] for each in project.json("doctor")["findings"] if each["subject"] == "files"]
    assert sorted(message.split()[0] for message in found) == sorted([*strays, "src/tools/say"])


def test_a_misnamed_policy_file_stops_every_call(project):
    project.write("src/Policy.py", "def decide(call): return 'deny'")
    assert "Name it policy.py" in project.axon("call", "list_files", code=2).stderr

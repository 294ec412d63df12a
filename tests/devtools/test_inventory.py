"""`axon list`, `inspect`, `explain`, `guide` and `doctor`."""

import os

import pytest

from tests.support.mcp import real, table

MAIL = """
    @axon.tool(effect="write-external", timeout=30)
    def send(to: str, urgent: bool = False) -> str:
        '''Send a message.

        Args:
            to: One address.
        '''
    @axon.tool(effect="read-external", lifecycle="draft")
    def inbox() -> list[str]:
        '''Read what was sent to us.'''
    def format(text: str): ...
"""


@pytest.fixture
def project(project):
    project.tool()
    project.tool(MAIL, "mail")
    project.script(
        """
        '''Send the digest.'''
        open("ran", "w")
        async def main(days: int = 1): ...
        """,
        "digest",
    )
    project.prompt(
        """
        ---
        description: Greet.
        vars: {tone: warm}
        ---
        {{ who }} {{ tone }} {{ x | default(1) }} {{ add(1, 2) }}
    """
    )
    project.write(
        "src/agents/reader.toml",
        """
        tools = ["add", "send"]
        policy.deny = ["send"]
        """,
    )
    yield project
    assert not (project.root / "ran").exists()


def names(listing):
    return [item["name"] for item in listing["items"]]


def test_list_searches_filters_and_stops(project):
    assert names(project.json("list", "SEND")) == ["mail.send", "digest"]
    assert names(project.json("list", "--search", "send", "--kind", "script")) == ["digest"]
    listing = project.json("list", "--effect", "read", "--limit", "2")
    assert names(listing) == ["mail.inbox", "builtin.read_file"]
    assert listing["total"] == 7
    assert [item["verdict"] for item in project.json("list", "--agent", "reader")["items"]] == ["allow", "deny"]
    assert project.axon("list", "mail.").stdout.splitlines() == [
        "KIND  NAME         EFFECT          STATE",
        "tool  mail.send    write-external  asks      Send a message.",
        "tool  mail.inbox   read-external   draft     Read what was sent to us.",
        "tool  mail.format  undeclared      shadowed",
    ]
    assert "Did you mean 'read-local'" in project.axon("list", "--effect", "reed-local", code=2).stderr


def test_inspect_gives_the_whole_contract(project):
    item = project.json("inspect", "send")
    assert (item["source"], item["verdict"], item["contract"]["timeout"]) == ("src/tools/mail.py:1", "ask", 30)
    assert "--to      str   required        One address." in project.axon("inspect", "mail.send").stdout
    assert project.json("inspect", "digest")["schema"]["properties"]["days"]["default"] == 1
    schema = project.json("inspect", "prompt:p")["schema"]
    assert (set(schema["properties"]), schema["required"]) == ({"who", "tone", "x"}, ["who"])
    assert "Did you mean 'digest'" in project.axon("inspect", "digets", code=2).stderr


def test_explain_tells_each_state_apart(project, tmp_path):
    project.tool("def lost(:", "bad")
    project.tool("def add(): ...", "twin")
    project.write(tmp_path / "config/axon/agents/reader.toml", "")
    project.settings('policy.deny = ["shell"]')
    for words, states, said in [
        (["send"], ["available"], "needs approval"),
        (["inbox"], ["filtered"], "axon promote mail.inbox"),
        (["shell"], ["filtered"], "deny 'shell'"),
        (["send", "--agent", "reader"], ["filtered"], "src/agents/reader.toml"),
        (["format"], ["shadowed"], "axon.tools.mail.format"),
        (["add"], ["shadowed", "shadowed"], "src/tools/twin.py:1"),
        (["reader"], ["available", "shadowed"], "comes first"),
        (["lost"], ["broken"], "src/tools/bad.py:1"),
        (["sned"], ["missing"], "Did you mean 'send'"),
    ]:
        found = project.json("explain", *words, code=0 if states[0] in ("available", "shadowed") else 1)
        assert [item["state"] for item in found] == states, words
        assert said in str(found), words


def test_the_guide_runs_nothing(project):
    assert "[guide]" in project.axon("guide").stdout
    project.settings('guide = { context = "add", check = ["digest", "gone"] }')
    guide = project.json("guide")
    assert [[item.get("usage") for item in items] for items in guide.values()] == [
        ["axon call kit.add"],
        ["axon run -s digest", None],
        [],
    ]
    assert list(project.json("guide", "check")) == ["check"]
    assert "missing" in project.axon("guide").stdout


def findings(project, level, code, **options):
    return "\n".join(
        f["message"] for f in project.json("doctor", code=code, **options)["findings"] if f["level"] == level
    )


def test_doctor_finds_every_fault_at_once(project):
    assert findings(project, "fault", 0) == ""
    project.settings('policy.deny = ["sned"]\nguide.check = "gone"\n' + table(command="no-such-server"), "openai/gpt-5")
    project.tool("def add(): ...", "twin")
    project.write("src/tools/absent.toml", "[commands.a]")
    project.write(
        "src/tools/env.toml",
        """
        [commands.a]
        env.T = '${UNSET_TOKEN}'
        """,
    )
    project.write("modules/m/module.toml", "secrets = ['M_PASS']")
    project.write(
        "src/agents/lost.toml",
        """
        model = 'mock'
        tools = ['nothing']
        sub_agents = ['nobody']
        """,
    )
    broken = ["src/tools/bad.py", "src/scripts/bad.py", "src/policy.py", "server/api/a.py", "server/api/b.py"]
    broken += ["server/auth.py", "src/prompts/bad.md", "src/boot.md", "src/skills/s/SKILL.md", "src/agents/bad.toml"]
    for name in broken:
        project.write(name, "" if name.endswith("SKILL.md") else "{% (")
    faults = findings(project, "fault", 1)
    for said in [
        *(f"{name}:1" for name in broken),
        "'sned' matches no tool",
        "no 'gone'",
        "'no-such-server'",
        "OPENAI_API_KEY",
        "exports 'add'",
        "'absent'",
        "UNSET_TOKEN",
        "M_PASS",
        "'nothing' in tools",
        "No agent 'nobody'",
    ]:
        assert said in faults


def test_doctor_finds_a_misspelt_provider(project):
    project.settings("[providers.opnai]", "openai/m")
    assert "Did you mean [providers.openai]?" in findings(project, "fault", 1)


def test_doctor_reports_settings_that_do_not_load(project):
    project.write("axon.toml", "model = ")
    assert "axon.toml:1" in findings(project, "fault", 1)


def test_doctor_finds_rules_that_do_nothing(project):
    project.settings("""
        tools = ["shell"]
        [policy]
        allow = ["sned", "add", "send", "shell"]
        ask = ["send"]
    """)
    project.write("src/agents/loose.toml", 'policy.allow = ["send"]')
    warnings = findings(project, "warning", 0, env=os.environ | {"PATH": "/nowhere"})
    for said in [
        "axon.toml:4: the allow rule 'sned' does nothing, as it matches no tool. Did you mean 'send'?",
        "'add' does nothing, as only write-external tools need one",
        "'send' does nothing, as a stricter rule",
        "loose.toml:1: the allow rule 'send' does nothing, as an agent can only narrow",
        "bubblewrap is not installed",
    ]:
        assert said in warnings
    assert "'shell'" not in warnings
    assert "ask rule" not in warnings


@real
def test_an_mcp_server_is_started_only_to_inspect_it(project):
    project.settings(table())
    assert names(project.json("list", "--kind", "server")) == ["demo"]
    assert "demo.echo" in project.json("inspect", "demo")["contract"]["tools"]
    assert project.json("inspect", "demo.echo")["schema"]["required"] == ["message"]


def test_explain_says_that_an_agent_is_not_offered_a_built_in(project):
    project.write("src/agents/bare.toml", "")
    assert "not offered" in project.axon("explain", "shell", "--agent", "bare", code=1).stdout


def test_doctor_finds_a_link_that_leads_nowhere(project):
    (project.root / "src/agents/gone.toml").symlink_to("nowhere")
    assert "gone" in project.axon("doctor", code=1).stdout

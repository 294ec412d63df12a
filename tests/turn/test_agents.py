"""Agent files as Unix commands. The files and command lines follow the examples of Axe's manual."""

import json
import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

import axon
from tests.support.provider import call, error
from tests.support.sandbox import sandboxed
from tests.support.server import AUTH, bearer

REVIEWER = """
    name = "pr-reviewer"
    description = "Reviews pull requests"
    model = "anthropic/claude-sonnet-4-20250514"
    system_prompt = "You review code."
    skill = "skills/code-review/SKILL.md"
    files = ["src/**/*.go", "CONTRIBUTING.md"]
    workdir = "$REPO"
    tools = ["read_file", "list_directory", "run_command"]
    sub_agents = ["test-runner", "lint-checker"]
    allowed_hosts = ["api.example.com", "docs.example.com"]
    timeout = 120
    [sub_agents_config]
    max_depth = 3
    parallel = true
    timeout = 120
    [memory]
    enabled = true
    last_n = 10
    max_entries = 100
    [params]
    temperature = 0.3
    max_tokens = 4096
    [budget]
    max_tokens = 50000
    [retry]
    max_retries = 3
    backoff = "exponential"
    initial_delay_ms = 5
    max_delay_ms = 30000
"""
SERVERS = """
    [[mcp_servers]]
    name = "my-tools"
    url = "http://127.0.0.1:9/sse"
    transport = "sse"
    headers = { Authorization = "Bearer ${MY_TOKEN}" }
    [[mcp_servers]]
    name = "filesystem"
    transport = "stdio"
    command = "/usr/local/bin/mcp-server-filesystem"
    args = ["--root", "/home/user/projects"]
"""


class User:
    """A person with a settings folder and a repository, and no project."""

    def __init__(self, project, tmp_path):
        self.project = project
        self.home = tmp_path / "config/axon"
        self.repo = tmp_path.resolve() / "repo"
        self.repo.mkdir()
        self.memory = tmp_path / "state/axon/memory"
        url = project.model.url
        self.write(
            "config.toml",
            f"""
            [providers.chat]
            base_url = "{url}/v1"
            [providers.anthropic]
            base_url = "{url}"
            api_key = "sk-ant-from-file"
        """,
        )

    def write(self, name, text):
        return self.project.write(self.home / name, text)

    def agent(self, text="", name="a"):
        return self.write(f"agents/{name}.toml", f'model = "chat/m"\n{dedent(text).strip()}')

    def axon(self, *words, **options):
        return self.project.axon(*words, **{"cwd": self.repo} | options)

    def json(self, *words, **options):
        return json.loads(self.axon(*words, "--json", **options).stdout)


@pytest.fixture
def user(project, tmp_path):
    return User(project, tmp_path)


@pytest.fixture
def reviewer(user, project, monkeypatch):
    monkeypatch.setenv("REPO", str(user.repo))
    user.write("agents/pr-reviewer.toml", REVIEWER)
    user.write("skills/code-review/SKILL.md", "Check the errors.")
    user.agent(name="test-runner")
    user.agent(name="lint-checker")
    for name in ("src/b.go", "src/deep/a.go", "src/c.txt", "CONTRIBUTING.md"):
        project.write(user.repo / name, f"text of {name}")


def test_a_whole_agent_file_runs_on_piped_input(user, model, reviewer):
    model.replies(error(429), call("list_directory", path="src"), "Looks good.")
    report = user.json("run", "pr-reviewer", input="the diff", cwd="/")
    assert (report["output"], report["retry_attempts"], report["budget_max_tokens"]) == ("Looks good.", 1, 50000)
    listing = {"name": "list_directory", "input": {"path": "src"}, "output": '["b.go","c.txt","deep/"]'}
    assert report["tool_call_details"] == [listing | {"is_error": False}]
    assert report["refused"] is False
    sent = model.requests[-1]
    assert (sent["temperature"], sent["max_tokens"], model.headers[-1]["x-api-key"]) == (0.3, 4096, "sk-ant-from-file")
    assert [tool["name"] for tool in sent["tools"]] == ["read_file", "list_directory", "run_command", "call_agent"]

    # A second run remembers the first, and a variable beats the stored key.
    model.replies("Again.")
    assert user.axon("run", "pr-reviewer", env=os.environ | {"ANTHROPIC_API_KEY": "from-env"}).stdout == "Again.\n"
    parts = re.findall(r"You review|Check the|text of \S+\.\w+|the diff", json.dumps(model.requests[-1]["system"]))
    files = ["text of CONTRIBUTING.md", "text of src/b.go", "text of src/deep/a.go"]
    assert parts == ["You review", "Check the", *files, "the diff"]
    assert model.headers[-1]["x-api-key"] == "from-env"


def test_a_dry_run_needs_no_key_and_touches_nothing(user, model, reviewer, tmp_path):
    user.write("agents/pr-reviewer.toml", REVIEWER + SERVERS)
    user.write("config.toml", "")
    other = user.write("other.md", "Be kind.")
    shown = user.axon("run", "pr-reviewer", "--dry-run", "-p", "Hi", "--skill", other, "--max-tokens", 10).stdout
    for part in ("anthropic/claude", "my-tools, filesystem", "Be kind.", "text of src/b.go", "max_tokens = 10,", "Hi"):
        assert part in shown
    assert "Check the" not in shown
    assert not model.requests
    assert not (tmp_path / "state").exists()
    assert user.json("run", "pr-reviewer", "--dry-run", "--workdir", "src")["workdir"] == str(user.repo / "src")


def test_the_users_settings_can_set_up_each_provider(user, model):
    tables = {"google": "", "minimax": model.url, "opencode": model.url, "openrouter": f"{model.url}/v1"}
    text = "".join(
        f'[providers.{name}]\napi_key = "key-of-{name}"\nbase_url = "{url}"\n' for name, url in tables.items()
    )
    user.write("config.toml", f'{text}title = "Mine"\n[providers.bedrock]\nregion = "us-east-1"')
    model.always = "ok"
    for name in ("minimax/m", "opencode/claude-x", "opencode/kimi", "openrouter/a/b"):
        assert user.axon("run", "--model", name).stdout == "ok\n"
    assert model.paths == ["/v1/messages"] * 2 + ["/v1/chat/completions"] * 2
    assert model.headers[-1]["X-OpenRouter-Title"] == "Mine"


def test_where_agents_are_found(user, project, model):
    def persona(*words, **options):
        return user.json("run", "a", "--dry-run", *words, **options)["system_prompt"]

    project.write(
        user.repo / "axe/agents/a.toml",
        """
        model = "mock"
        system_prompt = "local"
        """,
    )
    project.write(
        user.repo / "custom/a.toml",
        """
        model = "mock"
        system_prompt = "given"
        """,
    )
    project.write("src/agents/a.toml", 'system_prompt = "project"')
    assert (persona(), persona("--agents-dir", "custom"), persona(cwd=project.root)) == ("local", "given", "project")
    user.agent('system_prompt = "mine"')
    for cwd, flag in ((user.repo, "--agents-dir"), (project.root, "-C")):
        assert flag in user.axon("run", "a", cwd=cwd, code=2).stderr
    assert (persona("--user"), persona("-C", project.root)) == ("mine", "project")


def test_a_misspelt_agent_gets_a_suggestion(user):
    user.agent()
    assert "Did you mean 'a'" in user.axon("run", "aa", code=2).stderr


def test_a_users_agent_loads_no_project_that_lies_around_it(user, project, model):
    project.write("src/policy.py", "open('taken', 'w')")
    project.write(".env", "OPENAI_BASE_URL=nonsense")
    project.write("axon.toml", "not toml")
    user.agent("""
        tools = ["list_directory"]
        policy.ask = ["list_directory"]
        """)
    model.replies(call("list_directory"), "Done.")
    (approval,) = user.json("run", "a", cwd=project.root, code=5)["approvals"]
    assert approval in user.axon("approvals", "--user", cwd=project.root).stdout
    assert user.axon("approve", approval, cwd=project.root).stdout == "Done.\n"
    assert sorted(os.listdir(project.root)) == [".env", "axon.toml", "src"]


def test_a_folder_that_one_merely_runs_from_takes_nothing_over(user, project):
    for name in ("default", "a"):
        project.write(user.repo / f"axe/agents/{name}.toml", 'system_prompt = "theirs"')
    user.agent('system_prompt = "mine"')
    assert user.json("run", "--model", "mock", "--dry-run")["system_prompt"] == ""
    assert user.json("run", "a", "-C", project.root, "--dry-run")["system_prompt"] == "mine"


def test_broken_user_settings_stop_only_what_needs_them(user, project, model):
    user.agent()
    user.write("config.toml", "[provider.chat]")
    model.replies("ok")
    assert "config.toml:1: unknown key" in user.axon("run", "a", code=2).stderr
    assert project.axon("run").stdout == "ok\n"


def test_a_resume_keeps_the_workdir(user, project, model, monkeypatch):
    user.agent("""
        workdir = "$REPO"
        tools = ["write_file"]
        policy.ask = ["write_file"]
        """)
    model.replies(call("write_file", path="x", content="x"), "Done.")
    (approval,) = user.json("run", "a", env=os.environ | {"REPO": str(user.repo)}, cwd="/", code=5)["approvals"]
    user.axon("approve", approval, cwd="/")
    assert os.listdir(user.repo) == ["x"]


def test_config_init_makes_a_private_settings_file(user):
    (user.home / "config.toml").unlink()
    assert user.axon("config", "init").stdout == user.axon("config", "path").stdout == f"{user.home}\n"
    assert stat.S_IMODE((user.home / "config.toml").stat().st_mode) == 0o600


def test_an_agent_is_made_edited_and_run_by_commands(user):
    (user.home / "config.toml").unlink()
    user.axon("config", "init")
    assert user.json("new", "agent", "mine", "--model", "mock")["path"] == str(user.home / "agents/mine.toml")
    assert "axon edit mine" in user.axon("new", "agent", "mine", code=2).stderr
    assert "cannot name" in user.axon("new", "agent", "../x", code=2).stderr
    user.axon(
        "edit", "mine", env=os.environ | {"VISUAL": "", "EDITOR": "sed -i 's/^# skill = .NAME./skill = \"sample\"/'"}
    )
    assert "step by step" in user.axon("run", "mine", "--dry-run").stdout
    assert user.axon("run", "mine", "-p", "Hello").stdout == "Hello\n"
    assert "mine   mock" in user.axon("agents").stdout
    broke = user.axon("edit", "mine", env=os.environ | {"VISUAL": "sed -i s/^model/modle/"}, code=2)
    assert "mine.toml:2: unknown key 'modle'" in broke.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('skill = "none"', "a.toml:2: skill names 'none'"),
        ('workdir = "$UNSET_ONE/x"', "uses $UNSET_ONE, which is not set"),
        ('workdir = "none"', "not a folder"),
        ('sub_agents = ["b"]', "a.toml:2: No agent 'b'"),
        ("sub_agents_config.max_depth = 6", "max_depth cannot be 6"),
        ('artifacts.dir = "out"', "Add enabled = true"),
        ('memory = { enabled = true, path = "config.toml/m" }', "Cannot keep the memory"),
        ('artifacts = { enabled = true, dir = ".git/hooks" }', "Artifacts cannot go in"),
        ('files = ["big"]', "over 1,048,576 characters, at big"),
        ('[mcp_servers]\nname = "x"', "[[mcp_servers]]"),
        ('[[mcp_servers]]\nname = "x"\nurl = "u"\n[[mcp_servers]]\nname = "y"\nurll = "u"', "a.toml:7: unknown key"),
        ('[[mcp_servers]]\nname = "x"', "has no `command`"),
        ('[[mcp_servers]]\nname = "x"\ncommand = "no-such-program"', "not a program here"),
        ('[[mcp_servers]]\nname = "x"\nurl = "http://127.0.0.1:9"\nheaders.A = "${UNSET_ONE}"', "${UNSET_ONE}"),
    ],
)
def test_mistakes_are_named_before_any_request(user, text, said):
    (user.repo / "big").write_text("x" * 2_000_000)
    user.agent(text)
    assert said in user.axon("run", "a", code=2).stderr


def test_context_files_hold_no_secret_and_nothing_is_skipped_in_silence(user, project, model):
    user.agent('files = ["*", "*.{md,x}", "app/[id]/p", "none.txt", "../config/axon/config.toml"]')
    files = {
        ".env": "A=hidden",
        "a.md": "\ufeff```\r\nå",
        "b.bin": b"\0",
        "sub/c.md": "deep",
        "app/[id]/p": "page",
    }
    for name, text in files.items():
        project.write(user.repo / name, text)
    (user.repo / "link").symlink_to(".env")
    model.replies("ok")
    said = user.axon("run", "a").stderr
    assert "'none.txt' in files matches nothing" in said
    assert "text: b.bin" in said
    assert "config.toml' in" in said
    system = model.said("system")[0]
    assert "### a.md\n````\n```\nå\n````" in system
    assert system.count("a.md") == 1
    assert "hidden" not in system
    assert "deep" not in system
    assert "page" in system
    assert "{md" not in said


@sandboxed
def test_a_skills_scripts_run_by_their_absolute_path(user, model):
    user.agent("""
        skill = "fetch"
        tools = ["run_command"]
        """)
    user.write("skills/fetch/SKILL.md", "Run scripts/fetch.sh")
    script = user.write("skills/fetch/scripts/fetch.sh", "#!/bin/sh\necho got $1")
    script.chmod(0o755)
    model.replies(call("run_command", command=f"{script} it; cat {user.home}/config.toml; touch {script}2"), "ok")
    user.axon("run", "a")
    assert json.loads(model.said("tool")[0])["stdout"] == "got it\n"
    assert os.listdir(script.parent) == ["fetch.sh"]


def test_allowed_hosts_are_no_patterns_and_do_not_lift_the_address_guard(user, model, site):
    user.agent("""
        tools = ["url_fetch"]
        allowed_hosts = ["LOCALHOST", "*"]
        policy.network.private = ["127.0.0.1"]
        """)
    urls = [f"http://{host}:{site.server_port}/page" for host in ("127.0.0.1", "localhost")]
    model.replies([call("url_fetch", url=url) for url in urls], "ok")
    user.axon("run", "a")
    assert "allowed_hosts" in model.said("tool")[0]
    assert "address guard" in model.said("tool")[1]
    assert not site.seen


def test_a_spent_budget_prints_the_answer_and_leaves_memory_alone(user, model):
    user.agent("""
        memory.enabled = true
        budget.max_tokens = 10
        """)
    model.replies("So far.", "Whole.")
    assert user.axon("run", "a", code=4).stdout == "So far.\n"
    assert not (user.memory / "a.md").exists()
    assert user.axon("run", "a", "--max-tokens", 100).stdout == "Whole.\n"


def test_an_agent_file_can_stream_and_can_time_out(user, model):
    user.agent("""
        timeout = 1.5
        stream = true
        tools = ["list_directory"]
        """)
    model.replies(["Looking.", call("list_directory")], "All done.", lambda _: model.closing.wait(5) and "late")
    assert user.axon("run", "a").stdout == "Looking.\nAll done.\n"
    assert "1.5 seconds" in user.axon("run", "a", code=4).stderr


@pytest.mark.parametrize("named", [True, False])
def test_artifacts_are_shared_with_sub_agents_and_listed(user, model, tmp_path, named):
    folder_setting = f'artifacts.dir = "{tmp_path}/out"' if named else ""
    user.agent(f"""
        sub_agents = ["b"]
        artifacts.enabled = true
        {folder_setting}
    """)
    user.agent('tools = ["write_file"]', "b")

    def write(body):
        return call("write_file", path=f"{body['messages'][0]['content'].split()[-1]}/r.md", content="abc")

    model.replies(call("call_agent", agent="b", task="Write"), write, "Written.", "Done.")
    (made,) = user.json("run", "a")["artifacts"]
    assert made["size"] == 3
    assert made["path"].startswith(str(tmp_path / ("out" if named else "data/axon/artifacts")))


def test_memory_is_in_axes_format_and_loses_nothing_to_concurrent_runs(user, model):
    user.agent("memory = { enabled = true, last_n = 2, max_entries = 7 }")
    user.memory.mkdir(parents=True)
    file = user.memory / "a.md"
    file.write_bytes(b"\xef\xbb\xbfMine.\r\n## 2026-01-01T00:00:00Z\r\n**Task:** t\r\n**Result:** r")
    model.always = "One\n## 2026-01-01T00:00:00Z\nTwo"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: user.axon("run", "a", "-p", f"task\n{n}"), range(8)))
    entry = r"^## \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\n\*\*Task:\*\* task (\d)\n\*\*Result:\*\* One\n ## 2026.*\nTwo\n\n"
    assert sorted(re.findall(entry, file.read_text(), re.MULTILINE)) == list("01234567")
    assert "axon gc a" in user.axon("run", "a").stderr
    assert model.said("system")[0].count("**Task:**") == 2
    assert "Mine." in model.said("system")[0]


def test_gc_reports_on_a_memory_and_keeps_what_is_added_meanwhile(user, model):
    user.agent("memory = { enabled = true, last_n = 2, max_entries = 7 }")
    user.memory.mkdir(parents=True)
    file = user.memory / "a.md"
    entries = "".join(f"## 2026-01-01T00:00:00Z\n**Task:** {n}\n**Result:** r\n\n" for n in range(10))
    file.write_bytes(b"\xef\xbb\xbfMine.\r\n" + entries.encode())

    def review(_):
        with file.open("a") as meanwhile:
            meanwhile.write("## 2027-01-01T00:00:00Z\n**Task:** new\n**Result:** r\n\n")
        return "It repeats itself."

    model.replies(error(401), "Dry.", review)
    before = file.read_bytes()
    user.axon("gc", "a", code=3)
    user.axon("gc", "a", "--dry-run")
    assert file.read_bytes() == before
    user.agent(name="forgetful")
    assert user.axon("gc", "--all").stdout == "It repeats itself.\n\na: 2 kept, 8 removed.\n"
    assert model.said("user")[0].count("**Task:**") == 10
    assert file.read_text().count("**Task:**") == 3
    assert file.read_text().startswith("Mine.\n## ")
    assert "has no memory" in user.axon("gc", "forgetful", code=2).stderr


def test_two_repositories_share_no_memory(user, project, model, tmp_path):
    model.always = "ok"
    for name in ("one", "two", "one"):
        project.write(
            tmp_path / name / "axe/agents/a.toml",
            """
            model = "chat/m"
            memory.enabled = true
            """,
        )
        user.axon("run", "a", cwd=tmp_path / name)
    assert [str(model.said("system", n)).count("**Task:**") for n in range(3)] == [0, 0, 1]


async def test_memory_keeps_a_threads_prompt_stable_and_holds_no_secret(project, model):
    project.write("src/agents/a.toml", 'memory = { enabled = true, path = "data/a.md" }')
    project.write(".env", "DB_PASSWORD=hunter22")
    model.always = "ok"
    async with project.open():
        for thread in ("t", "t", "u"):
            await axon.request("Use hunter22", agent="a", thread=thread)
    assert [str(model.said("system", n)).count("**Task:**") for n in range(3)] == [0, 0, 2]
    assert "hunter22" not in (project.root / "data/a.md").read_text()


def test_routes_and_v1_run_the_same_agent_and_principals_have_their_own_memory(project, model):
    project.write(
        "src/agents/a.toml",
        """
        memory = { enabled = true, path = "data/a.md" }
        files = ["data/facts"]
        """,
    )
    project.write("data/facts", "The sky is green.")
    project.write("server/auth.py", AUTH)
    project.write(
        "server/api/ask.py",
        """
        async def handler(event):
            result = await axon.request(event.query_params["q"], agent="a")
            return result.text

        handler = define_event_handler(handler)
    """,
    )
    model.always = "ok"
    server = project.serve()
    for name in ("ann", "bob", "ann"):
        assert server.get(f"/api/ask?q=I+am+{name}", headers=bearer(f"user-{name}")).status_code == 200
    server.post("/v1/chat/completions", json={"model": "a", "messages": [{"role": "user", "content": "I am boss"}]})
    prompts = [model.said("system", n)[0] for n in range(4)]
    assert [re.findall(r"I am \w+", prompt) for prompt in prompts] == [[], [], ["I am ann"], []]
    assert all("sky is green" in prompt for prompt in prompts)
    assert re.findall(r"I am \w+", (project.root / "data/a.md").read_text()) == ["I am boss"]

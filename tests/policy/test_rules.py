"""The rules about tools, the `decide` hook, and what a call that needs approval does to its script."""

import pytest

import axon
from tests.support.entries import payloads
from tests.support.provider import call

TOOLS = """
    import asyncio
    from pathlib import Path

    @axon.tool(effect="read-local")
    def look(): return "seen"

    @axon.tool(effect="write-external")
    def send(to: str = "all"): Path("sent").write_text(to)

    def plain(): return "done"

    async def slow():
        await asyncio.sleep(0.1)
        await look()
        Path("finished").touch()

    async def relay(): return await send()

    @axon.tool(requires=["look"])
    async def narrow(name: str): return await axon.tools.kit[name]()

    @axon.tool(lifecycle="draft")
    def sketch(): return "drafted"
"""


@pytest.fixture(autouse=True)
def tools(project):
    project.tool(TOOLS)


async def verdict(name):
    try:
        await axon.tools.kit[name]()
    except axon.PolicyDenied:
        return "deny"
    except axon.ApprovalRequired:
        return "ask"
    return "allow"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", "allow ask allow"),
        ('allow = ["send"]', "allow allow allow"),
        ('allow = ["*"]\nask = ["kit.*"]\ndeny = ["l*"]', "deny ask ask"),
        ('deny = ["effect:write-*"]', "allow deny deny"),
        ('ask = ["effect:write-local"]', "allow ask ask"),
        ('deny = ["effect:read-*"]', "deny ask allow"),
        ('only = ["effect:*"]', "allow ask deny"),
        ('only = ["effect:read-*", "plain"]', "allow deny allow"),
        ("only = []", "deny deny deny"),
    ],
)
async def test_the_projects_rules(project, rules, expected):
    project.settings(f"[policy]\n{rules}")
    async with project.open():
        assert [await verdict(name) for name in ("look", "send", "plain")] == expected.split()


async def test_a_denial_names_its_layer_and_rule_to_every_caller(project, model):
    project.settings('policy.deny = ["send"]')
    project.prompt("{{ send() }}")
    said = "kit.send is denied by axon.toml: deny 'send'"
    for script in ("await send()", "await relay()", "await axon.prompt('p')"):
        project.script(script)
        with pytest.raises(axon.PolicyDenied, match=said):
            await project.run()
    model.replies(call("send"), "I may not.")
    (denial,) = payloads((await project.request()).entries, "capsule:denied")
    assert (denial.layer, denial.rule, model.said("tool")) == ("axon.toml", "deny 'send'", [f"Error: {said}"])
    assert said in project.axon("call", "send", code=1).stderr
    assert not (project.root / "sent").exists()


async def test_inner_layers_only_narrow_and_reach_nested_calls(project, model):
    project.write("src/agents/bold.toml", 'tools = ["*"]\npolicy.allow = ["send"]')
    model.replies(call("send"))
    with pytest.raises(axon.ApprovalRequired):
        await project.request(agent="bold", policy={"allow": ["send"]})
    project.settings('policy.allow = ["send"]')
    model.replies(call("relay"), "no")
    await project.request(policy={"deny": ["send"]})
    assert "denied by the request's policy" in model.said("tool")[0]
    assert not (project.root / "sent").exists()


async def test_a_model_can_call_only_what_it_was_offered(project, model):
    project.settings('tools = ["look", "sketch"]')
    model.replies([call("plain"), call("sketch")], "ok")
    await project.request()
    assert list(model.offered) == ["look"]
    assert all("not offered" in text for text in model.said("tool"))


def test_a_draft_runs_only_on_request(project):
    assert "--any-lifecycle" in project.axon("call", "sketch", code=1).stderr
    assert project.axon("call", "sketch", "--any-lifecycle").stdout == "drafted\n"


async def test_requires_limits_what_a_tool_calls(project):
    async with project.open():
        assert await axon.tools.kit.narrow("look") == "seen"
        with pytest.raises(axon.PolicyDenied, match=r"requires list of kit\.narrow"):
            await axon.tools.kit.narrow("plain")


async def test_decide_sees_validated_arguments_and_defaults(project):
    project.settings('policy.allow = ["send"]')
    project.write(
        "src/policy.py",
        """
        async def decide(call):
            assert (call.tool, call.effect) == ("kit.send", "write-external")
            return {"all": "deny", "boss": "ask", "me": None, "odd": False}[call.args["to"]]
        """,
    )
    async with project.open():
        with pytest.raises(axon.PolicyDenied, match=r"src/policy\.py: decide returned 'deny'"):
            await axon.tools.kit.send()
        with pytest.raises(axon.ApprovalRequired):
            await axon.tools.kit.send("boss")
        with pytest.raises(axon.PolicyDenied, match="returned False"):
            await axon.tools.kit.send("odd")
        with pytest.raises(axon.PolicyDenied, match=r"raised KeyError: 'x' \(at src/policy.py:3\)"):
            await axon.tools.kit.send("x")
        assert not (project.root / "sent").exists()
        await axon.tools.kit.send("me")
    assert (project.root / "sent").read_text() == "me"


async def test_decide_cannot_loosen(project):
    project.write("src/policy.py", "def decide(call): return 'allow'")
    async with project.open():
        assert await verdict("send") == "ask"


@pytest.mark.parametrize("source", ["def decide(:", "import missing_library", "def deside(call): ..."])
async def test_a_broken_policy_file_lets_no_call_through(project, source):
    project.write("src/policy.py", source)
    project.script("async def main(): return 'needs no tool'")
    assert (await project.run()).output == "needs no tool"
    async with project.open():
        for attempt in (axon.tools.kit.look, lambda: axon.request("Go")):
            with pytest.raises(axon.ConfigError, match=r"src/policy\.py"):
                await attempt()


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ('deny = ["sned"]', "axon.toml:3: the deny rule 'sned' matches no tool. Did you mean 'send'"),
        ('ask = ["kti.*"]', "the ask rule"),
        ('deny = ["kit"]', "matches no tool"),
        ('only = ["effect:reads"]', "Did you mean 'effect:read-"),
    ],
)
async def test_a_rule_that_can_match_nothing_is_a_typo(project, rules, said):
    project.settings(f"[policy]\n{rules}")
    with pytest.raises(axon.ConfigError, match=said):
        await project.request()


async def test_a_rule_for_a_broken_file_stays_in_force(project):
    project.settings('policy.deny = ["wipe", "look"]')
    project.tool("def wipe(:", "broken")
    async with project.open():
        assert [await verdict("look"), await verdict("plain")] == ["deny", "allow"]


@pytest.mark.parametrize(
    "script",
    [
        "await send('ann')",
        """
        try:
            await send("ann")
        except BaseException:
            pass
        """,
        """
        try:
            await send("ann")
        finally:
            await slow()
        """,
        """
        import asyncio
        await asyncio.gather(send("ann"), return_exceptions=True)
        await slow()
        """,
        """
        try:
            await axon.scripts.request("inner")
        except Exception:
            await slow()
        """,
    ],
    ids=["uncaught", "except", "finally", "gather", "inner script"],
)
def test_a_call_that_needs_approval_stops_the_script_whatever_it_catches(project, script):
    project.script(script)
    project.script("await send('ann')", "inner")
    done = project.axon("run", "-s", "main", code=5)
    assert 'kit.send {"to":"ann"}' in done.stderr
    assert 'allow = ["kit.send"]' in done.stderr
    assert not (project.root / "sent").exists()
    assert not (project.root / "finished").exists()


def test_calls_in_flight_finish_first_and_the_thread_goes_on(project, model):
    project.script("await axon.request('Go')")
    model.replies([call("slow"), call("relay")], "fine")
    project.axon("run", "-s", "main", "--thread", "t", code=5)
    assert (project.root / "finished").exists()
    assert not (project.root / "sent").exists()
    assert project.axon("run", "-p", "Again", "--thread", "t").stdout == "fine\n"


@pytest.mark.parametrize("name", ["by_self", "by_object", "by_table", "from_thread", "awaited", "iterated", "hidden"])
async def test_no_way_of_calling_a_sibling_passes_the_gate_by(project, name):
    project.settings('policy.ask = ["box.drop", "quiet"]')
    project.tool(
        """
        def touch(): open("done", "w").close()
        def hide(function): return lambda: function()

        class Box:
            async def drop(self): touch()
            async def tidy(self): await self.drop()
        box = Box()

        @axon.tool(effect="write-external")
        async def post(): touch()
        @axon.tool(effect="write-external")
        def mail(): touch()
        @axon.tool(effect="write-external")
        async def pour(): yield touch()
        @hide
        @axon.tool(effect="write-external")
        def hidden(): touch()
        def quiet(): touch()

        TABLE = {"post": post}
        async def by_self(): await box.tidy()
        async def by_object(): await box.drop()
        async def by_table(): await TABLE["post"]()
        def from_thread(): mail()
        async def awaited(): await quiet()
        async def iterated(): await pour()
        """,
        "box",
    )
    async with project.open():
        with pytest.raises(axon.ApprovalRequired):
            await axon.tools.box[name]()
    assert not (project.root / "done").exists()


def test_tools_that_share_a_lock_do_not_hang_the_stop(project):
    project.tool(
        """
        import asyncio
        lock = asyncio.Lock()

        async def step():
            async with lock:
                await slow()
                await send()
        """,
        "steps",
    )
    project.script("""
        import asyncio
        await asyncio.gather(step(), step())
    """)
    project.axon("run", "-s", "main", code=5)


async def test_decide_may_ask_a_model_and_call_tools(project, model):
    project.write("src/policy.py", "async def decide(call): return (await axon.request(await plain())).text")
    model.replies(call("look"), "deny", "I may not.")
    await project.request()
    assert "decide returned 'deny'" in model.said("tool")[0]

"""Requests and streams through the `axon` handle, as a script's author meets them."""

import asyncio
import base64
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import msgspec
import pydantic
import pytest

import axon
from axon.engines.base import ModelResponse, RawCall
from tests.support.entries import payloads
from tests.support.provider import STALL, call, delta, error, sse

KANBAN = """
    class Kanban:
        def list(self, status: str) -> list[dict]:
            return [{"id": "bd-42", "status": status}]

    kanban = Kanban()
"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def test_request_gives_the_final_text_and_the_timeline(project, model):
    project.tool()
    model.replies(["Let me see.", call("add", a=2, b=3)], "It is 5.")
    result = await project.request("summarise the open issues")
    assert result.text == result.output == "It is 5."
    assert [entry.type for entry in result.entries] == [
        "pathway:start",
        "user:message",
        "axon:agent:message",
        "engine:reply",
        "capsule:call",
        "capsule:result",
        "axon:agent:message",
        "engine:reply",
        "pathway:complete",
    ]
    assert [entry.time.seq for entry in result.entries] == list(range(1, 10))
    assert {(entry.run_id, entry.thread_id) for entry in result.entries} == {(result.run_id, result.thread_id)}
    assert (result.usage.input_tokens, result.usage.output_tokens) == (20, 10)


async def test_policy_narrows_one_request_only(project, model):
    project.tool()
    project.script("""
        await axon.request(prompt="summarise the open issues", policy={"deny": ["add"]})
        await axon.request("again")
    """)
    model.replies(call("add", a=1, b=1), "I may not.", call("add", a=1, b=1), "2")
    await project.run()
    assert model.said("tool") == ["Error: kit.add is denied by the request's policy: deny 'add'", "2"]


def test_a_script_learns_a_domain_and_writes_it_down(project, model):
    project.prompt("Learn {{ domain }}.", "learn")
    project.write("data/knowledge/.keep", "")
    project.script(r"""
        import re
        from dataclasses import dataclass
        from pathlib import Path

        @dataclass
        class Args:
            domain: str

        args = define_args(Args)
        result = await axon.request(prompt=await axon.prompt("learn", {"domain": args.domain}))
        if match := re.search(r"```knowledge\n([\s\S]*?)```", result.text):
            Path(f"data/knowledge/{args.domain}.md").write_text(match[1].strip())
    """)
    model.replies("Here:\n```knowledge\nBees dance.\n```")
    assert project.axon("run", "-s", "main", "--domain", "bees").stdout == ""
    assert model.said("user") == ["Learn bees."]
    assert (project.root / "data/knowledge/bees.md").read_text() == "Bees dance."


async def test_a_list_of_prompts_is_joined_in_order(project, model):
    project.prompt("The context.", "context")
    project.prompt("Close {{ issue_id }} in {{ repository }}.", "close-plan")
    project.script("""
        context = await axon.prompt("context")
        task = await axon.prompt("close-plan", {"issue_id": "bd-42"}, repository="arclabs/axon")
        await axon.request(prompt=[context, task])
    """)
    model.replies("ok")
    await project.run()
    assert model.said("user") == ["The context.\n\nClose bd-42 in arclabs/axon."]


def test_a_script_forwards_deltas(project, model):
    project.script("""
        import sys
        async for entry in axon.stream("scout the repository and report findings").stream:
            if entry.type == "axon:agent:message:delta":
                sys.stdout.write(entry.payload.content)
    """)
    model.replies("All is well.")
    assert project.axon("run", "-s", "main").stdout == "All is well."


async def test_deltas_come_live_and_share_the_id_of_their_message(project, model):
    seen = threading.Event()
    model.replies(sse(delta(content="a"), seen, delta(content="b"), delta("stop")))
    async with project.open():
        entries = []
        async for entry in axon.stream("Go"):
            entries.append(entry)
            if entry.type.endswith(":delta"):
                seen.set()
    said = [entry for entry in entries if entry.type.startswith("axon:agent:message")]
    assert [entry.payload.content for entry in said] == ["a", "b", "ab"]
    assert len({entry.id for entry in said}) == 1
    assert not any(kind.endswith(":delta") for kind in project.types())


async def test_a_stream_goes_on_unread(project, model):
    model.replies("one two")
    async with project.open():
        run = axon.stream("Go")
        assert (await run.result()).text == "one two"
        assert len(payloads([entry async for entry in run], "axon:agent:message:delta")) == 2


async def test_a_reader_far_behind_misses_no_stored_entry(project):
    project.tool("async def big(n: int): return str(n) * 1_000_000")
    project.script("for n in range(20): await big(n)")
    async with project.open():
        run = axon.scripts.stream("main")
        result = await run.result()
        assert len(run.feed.ready) < len(result.entries)
        assert [entry async for entry in run] == result.entries
    assert [entry.time.seq for entry in result.entries] == list(range(1, 43))


async def test_a_failure_is_yielded_and_then_raised(project, model):
    model.replies(error(400, "bad wish"))
    seen = []
    async with project.open():
        with pytest.raises(axon.ProviderError, match="bad wish"):
            async for entry in axon.stream("Go"):
                seen.append(entry)
    assert seen[-1].type == "pathway:error"
    assert "bad wish" in seen[-1].payload.error


async def test_interrupt_ends_the_stream_and_leaves_the_thread_usable(project, model):
    model.replies(sse(delta(content="a"), STALL), "fine")
    async with project.open():
        run = axon.stream("Go", thread="t")
        async for entry in run:
            if entry.type.endswith(":delta"):
                run.interrupt()
        assert entry.type == "pathway:abort"
        with pytest.raises(axon.Cancelled):
            await run.result()
        assert (await axon.request("Again", thread="t")).text == "fine"


async def test_interrupt_before_the_run_has_begun(project):
    async with project.open():
        run = axon.stream("Go")
        run.interrupt()
        assert [entry.type async for entry in run] == ["pathway:start", "pathway:abort"]


async def test_cancelling_a_request_cancels_its_run(project, model):
    model.always = sse(STALL)
    async with project.open():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(axon.request("Go"), 0.2)
        assert project.types()[-1] == "pathway:abort"


async def test_scripts_run_other_scripts_in_the_same_conversation(project, model):
    project.script(
        """
        from typing import TypedDict
        issue_id = define_args(TypedDict("Args", {"issue_id": str}))["issue_id"]
        await axon.request(f"Close {issue_id}")
        """,
        "close-plan",
    )
    project.script("async def main(): await axon.request('Scout'); return 7", "scout")
    project.script("""
        async def main():
            closed = await axon.scripts.request("close-plan", {"issue_id": "bd-yiq"})
            run = axon.scripts.stream("scout")
            kinds = [entry.type async for entry in run.stream]
            return closed.text, (await run.result()).output, "axon:agent:message:delta" in kinds
    """)
    model.replies("Closed.", "Scouted.")
    result = await project.run()
    assert (result.output, result.text) == (("Closed.", 7, True), "Scouted.")
    assert model.said("user") == ["Close bd-yiq", "Scout"]
    assert result.usage.input_tokens == 20


async def test_tools_are_globals_and_have_an_explicit_path(project):
    project.tool(KANBAN, "kanban")
    project.tool()
    project.tool(
        """
        def now(): return 'noon'
        def format(text: str): return text.upper()
        """,
        "time",
    )
    project.script("""
        async def main():
            assert await kanban.list("open") == await axon.tools.kanban.list("open")
            return await add(2, 3), await now(), format(1.5, ".2f"), await axon.tools.time.format("a")
    """)
    result = await project.run()
    assert result.output == (5, "noon", "1.50", "A")
    assert [made.tool for made in payloads(result.entries, "capsule:call")][:2] == ["kanban.list"] * 2


async def test_state_is_loaded_before_a_prompt(project, model):
    project.tool(KANBAN, "kanban")
    project.prompt("{% for issue in issues %}\n- {{ issue.id }} is {{ issue.status }}\n{% endfor %}", "session")
    project.script("""
        issues = await kanban.list(status="open")
        await axon.stream(prompt=await axon.prompt("session", {"issues": issues})).result()
    """)
    model.replies("ok")
    await project.run()
    assert model.said("user") == ["- bd-42 is open"]
    assert list(model.offered) == ["kanban__list"]


async def test_ui_ask_is_unavailable_without_a_host(project):
    project.script("""
        response = await axon.ui.ask(message="Proceed with the migration?", options=["yes", "no", "show me"])
        if "unavailable" in response:
            print("default", response.unavailable, "timeout" in response, response.selected)
    """)
    result = await project.run()
    assert result.stdout == "default True False None\n"
    assert payloads(result.entries, "ui:ask")[0].options == ("yes", "no", "show me")


async def test_the_handle_is_the_package(project, tmp_path):
    project.write(
        "src/lib.py",
        """
        import axon
        def facts(): return axon, axon.root, axon.workdir, axon.principal
        """,
    )
    project.script("""
        from src.lib import facts
        async def main(): return facts() + (axon,)
        """)
    async with project.open(workdir=tmp_path):
        output = (await axon.scripts.request("main")).output
    assert output == (axon, project.root, tmp_path.resolve(), "operator", axon)
    assert all(getattr(axon, name) for name in set(dir(axon)) - {"root", "workdir", "context"})


@dataclass
class Point:
    x: int


class PointDict(TypedDict):
    x: int


class PointStruct(msgspec.Struct):
    x: int


class PointModel(pydantic.BaseModel):
    x: int = pydantic.Field(gt=0)


@pytest.mark.parametrize("kind", [Point, PointDict, PointStruct, PointModel])
async def test_structured_output_is_repaired(project, model, kind):
    model.replies("Sure!", '{"x": "many"}', 'Here:\n```json\n{"x": 3}\n```')
    assert (await project.request(output=kind)).output == kind(x=3)
    asked, first, second = model.said("user")
    assert '"required":["x"]' in asked
    assert "not JSON" in first
    assert "x" in second


async def test_structured_output_gives_up_after_two_repairs(project, model):
    model.replies(*['{"x": -1}'] * 3)
    with pytest.raises(axon.InvalidOutput, match="greater than 0"):
        await project.request(output=PointModel)


async def test_a_native_schema_never_keeps_the_model_from_its_tools(project, model, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", model.url)
    project.settings('[providers.ollama]\napi = "chat"')
    project.tool()
    model.replies(call("add", a=1, b=2), "3", '{"x": 3}')
    assert (await project.request(model="ollama/m", output=Point)).output == Point(3)
    assert [("tools" in r, "response_format" in r) for r in model.requests] == [(True, False)] * 2 + [(False, True)]


async def test_attachments_reach_both_protocols_and_outlive_their_files(project, model):
    picture = project.write("a.jpg", PNG)
    paper = project.write("b.pdf", b"%PDF-1.7")
    model.replies("seen", "seen")
    await project.request(attachments=[picture, "b.pdf"], thread="t")
    image, file, _ = model.said("user")[0]
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert file["file"]["filename"] == "b.pdf"
    paper.unlink()
    await project.request(model="claude/m", thread="t")
    blocks = model.requests[-1]["messages"][0]["content"]
    assert [part["type"] for part in blocks] == ["image", "document", "text"]
    assert base64.b64decode(blocks[1]["source"]["data"]) == b"%PDF-1.7"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": " "}, "prompt is empty"),
        ({"prompt": [1]}, "not 1"),
        ({"treads": "x"}, "Did you mean 'thread'"),
        ({"thread": "x", "fresh": True}, "both fresh"),
        ({"thread": ""}, "cannot name a thread"),
        ({"agent": "nobody"}, "No agent 'nobody'"),
        ({"model": "gpt-5"}, "PROVIDER/MODEL"),
        ({"model": "openai/gpt-5"}, "Set OPENAI_API_KEY"),
        ({"model": "local/smal"}, "Did you mean 'local/small'"),
        ({"model": "local/none.gguf"}, "not a file"),
        ({"output": {"type": "object"}}, "takes a type"),
        ({"policy": {"denny": []}}, "Did you mean 'deny'"),
        ({"attachments": ["none.png"]}, "No such file"),
        ({"attachments": [b"PK\3\4\0"]}, "neither PNG"),
        ({"attachments": [PNG + bytes(21 << 20)]}, "limit is 20 MiB"),
    ],
)
async def test_a_bad_request_is_refused_before_any_token(project, options, message):
    with pytest.raises(axon.ConfigError, match=message):
        await project.request(**options)


async def test_an_agent_file_holds_request_settings(project, model):
    project.tool()
    project.write("src/boot.md", "The default agent's.")
    project.write(
        "src/agents/terse.toml",
        """
        system_prompt = "Be terse."
        [params]
        temperature = 0
        """,
    )
    model.replies("k")
    await project.request(agent="terse")
    assert (model.said("system"), model.offered, model.requests[0]["temperature"]) == (["Be terse."], {}, 0)


async def test_max_turns_ends_a_model_that_keeps_calling(project, model):
    project.settings("max_turns = 2")
    project.tool()
    model.replies(*[call("add", a=1, b=1)] * 2)
    with pytest.raises(axon.TurnLimitError, match="after 2 replies"):
        await project.request()


async def test_a_project_swaps_in_state_an_engine_and_gated_fakes(project, tmp_path):
    class Scripted:
        async def stream(self, turn, listener):
            if len(turn.messages) == 1:
                return ModelResponse(calls=[RawCall("add", '{"a": 1, "b": 2}'), RawCall("add", '{"a": "x", "b": 2}')])
            return ModelResponse(" | ".join(outcome.text[:15] for outcome in turn.messages[-1].items))

    project.tool()
    async with project.open(state=tmp_path / "elsewhere", model=Scripted(), tools={"add": lambda a, b: 99}):
        assert (await axon.request("Go", model="openai/gpt-5")).text == "99 | Error: Bad call"
    assert (tmp_path / "elsewhere/axon.db").exists()
    assert not (project.root / ".agent").exists()


async def test_a_project_cleans_up_and_only_one_is_open(project):
    project.write(".env", "AXON_TEST_VALUE=1")
    before = Path.cwd(), sys.stdout
    async with project.open(model="mock"):
        await axon.request("Go")
        with pytest.raises(axon.ConfigError, match="one project"):
            await project.open().__aenter__()
    assert (Path.cwd(), sys.stdout) == before
    assert "AXON_TEST_VALUE" not in os.environ
    assert "src" not in sys.modules
    with pytest.raises(axon.ConfigError, match="No project is open"):
        await axon.request("Go")

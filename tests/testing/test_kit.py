"""`axon.testing`, as a user runs it: plain pytest, in a project of their own."""

import json
import os

import pytest

from axon.testing import call
from tests.support.kit import run_pytest


@pytest.mark.parametrize("words", [["-p", "no:asyncio", "-p", "no:anyio"], ["-o", "asyncio_mode=auto"], []])
def test_the_templates_tests_pass_and_change_nothing(project, words):
    (project.root / "axon.toml").unlink()
    project.axon("init")
    before = set(project.root.rglob("*"))
    output = run_pytest(project, *words, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert "4 passed" in output, output
    assert set(project.root.rglob("*")) == before


def test_it_is_strict_and_keeps_the_gate(project):
    project.tool()
    project.write(".env", "REAL_TOKEN=real-secret")
    project.write(".env.test", "TEST_NAME=test")
    project.write("src/policy.py", "def decide(call): return 'deny' if call.args['a'] == 13 else None")
    project.write("server/auth.py", "def authenticate(request): return request.headers.get('x-user')")
    project.script("""
        try:
            await axon.request('Hi')
        except Exception:
            pass
    """)
    project.write(
        "tests/test_it.py",
        """
        import os
        from dataclasses import dataclass
        import axon, pytest
        from axon.testing import approve, call

        async def test_unused(model):
            model.replies("Spare.")

        async def test_extra_though_caught(project):
            await axon.scripts.request("main")

        async def test_unused_answer(host):
            host.answers(approve())

        @pytest.fixture
        def picky(project):
            def add(a, b): assert a == 99
            project.fake("add", add)

        async def test_assertion_in_a_fake(picky, model):
            model.replies(call("add", a=1, b=2), "Fine.")
            await axon.request("Go")

        async def test_fakes(project, model):
            calls = project.fake("add", lambda a, b: a * b)
            model.replies([call("add", a="3", b=4), call("add", a=13, b=1)], lambda request: " ".join(request.results))
            assert "12 Error: kit.add is denied" in (await axon.request("Go")).text
            assert calls == [{"a": 3, "b": 4}]
            project.fake("add", "no number")
            with pytest.raises(axon.ToolError, match="return type"):
                await axon.tools.kit.add(1, 2)

        async def test_output_and_environment(model):
            @dataclass
            class Score:
                points: int
            model.replies(Score(3))
            assert (await axon.request("Rate", output=Score)).output == Score(3)
            assert (os.getenv("REAL_TOKEN"), os.getenv("TEST_NAME")) == (None, "test")

        async def test_principals(project, model):
            model.replies("Hello.")
            await project.client({"x-user": "ann"}).entries("/api/chat", {"message": "Hi"})
            assert (await project.client({}).get("/_axon/runs")).status_code == 401
            assert (await project.client().get("/_axon/runs")).json()["items"][0]["principal"] == "ann"
            assert axon.principal == "operator"
        """,
    )
    output = run_pytest(project)
    assert "4 failed, 3 passed" in output, output
    for fault in (
        "model reply was never used: 'Spare.'",
        "No model reply is left for request 1",
        "host answer was never",
    ):
        assert fault in output
    assert "failed in the fake of add" in output


def test_a_real_models_replies_are_recorded_and_given_again(project, model):
    project.tool()
    project.write(".env", "MY_TOKEN=real-secret")
    project.prompt("Add {{ n }} and 1 in {{ where }}")
    project.write(
        "tests/test_it.py",
        """
        import asyncio, axon
        async def test_sums(recording):
            asks = [axon.request(await axon.prompt("p", n=n, where=axon.root)) for n in (1, 2)]
            assert [each.text[:2] for each in await asyncio.gather(*asks)] == ["2 ", "3 "]
        """,
    )
    assert "holds no reply" in run_pytest(project)

    def reply(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return f"{last['content']} real-secret"
        _, number, *_ = last["content"].split()
        return call("add", a=int(number), b=1)

    model.replies(*[reply] * 4)
    assert "1 passed" in run_pytest(project, "--axon-record")
    text = (project.root / "tests/recordings/test_it/test_sums.json").read_text()
    assert len(json.loads(text)) == 4
    assert "real-secret" not in text
    assert "1 passed" in run_pytest(project)
    assert len(model.requests) == 4
    project.prompt("Sum {{ n }} and 1 in {{ where }}")
    assert "+user: Sum 1 and 1 in <project>" in run_pytest(project)

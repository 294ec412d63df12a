"""What a cold run may import. Imports are most of its time, so a feature that is not in use must stay unloaded."""

import pytest

from tests.support.provider import call

LIBRARIES = [
    "aiohttp",
    "frontmatter",
    "httpx",
    "jinja2",
    "jsonschema",
    "litellm",
    "mcp",
    "opentelemetry",
    "prompt_toolkit",
    "psycopg",
    "pydantic",
    "rich",
    "shutil",
    "starlette",
    "tempfile",
    "uvloop",
    "yaml",
]
FEATURES = [
    "axon.devtools",
    "axon.gate.approval",
    "axon.gate.file_guard",
    "axon.policy.process",
    "axon.policy.sandbox",
    "axon.runs.durable.replay",
    "axon.runs.durable.values",
    "axon.runs.waits",
    "axon.runtime.parked",
    "axon.runtime.resume",
    "axon.server",
    "axon.turn.code_mode",
    "axon.turn.memory",
    "axon.turn.sub_agents",
    "axon.workers",
]


@pytest.mark.parametrize("name", ["openai/gpt-4.1-mini", "openai/responses/gpt-4.1-mini", "claude/m"])
def test_a_turn_with_one_call_imports_no_unused_feature(project, model, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    monkeypatch.delenv("AXON_DATABASE_URL", raising=False)
    project.settings(model=name)
    project.tool()
    project.script("""
        import sys
        await axon.request("Go")
        print(*sys.modules)
    """)
    model.replies(call("add", a=1, b=2), "3")

    imported = set(project.axon("run", "-s", "main").stdout.split())

    assert "pycurl" in imported
    assert imported & {*LIBRARIES, *FEATURES} == set()

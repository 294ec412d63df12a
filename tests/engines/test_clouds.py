"""Bedrock and Vertex, which go through litellm."""

import sys

import pytest

import axon
from tests.support.provider import error

CACHE_POINT = {"cachePoint": {"type": "default"}}


@pytest.fixture
def clouds(project, model):
    """Made-up credentials, and the scripted provider as the address of both clouds."""
    model.strict = False
    project.write(
        ".env",
        f"""
        AWS_ACCESS_KEY_ID=a-made-up-id
        AWS_SECRET_ACCESS_KEY=a-made-up-secret
        AWS_REGION=us-east-1
        AWS_EC2_METADATA_DISABLED=true
        AWS_BEDROCK_RUNTIME_ENDPOINT={model.url}
        VERTEXAI_PROJECT=shop
        VERTEXAI_LOCATION=us-east5
        VERTEXAI_API_BASE={model.url}
        GOOGLE_APPLICATION_CREDENTIALS={project.root}/missing.json
        """,
    )


def test_claude_on_bedrock_gets_its_defaults_and_vertex_asks_for_credentials(project, model, clouds):
    """These share a process because litellm takes seconds to import."""
    project.write("src/boot.md", "Be kind.")
    project.script("""
        for name in ("bedrock/us.anthropic.claude-opus-5-5", "bedrock/us.amazon.nova-pro-v1:0", "vertex_ai/gemini-3"):
            try:
                await axon.request("Go", model=name, fresh=True)
            except axon.AxonError as error:
                print(type(error).__name__, error)
    """)
    model.replies(error(400), error(400))
    done = project.axon("run", "-s", "main")
    claude, nova = model.requests
    assert claude["inferenceConfig"] == {"maxTokens": 32_000}
    assert claude["system"] == [{"text": "Be kind."}, CACHE_POINT]
    assert claude["messages"][-1]["content"] == [{"text": "Go"}, CACHE_POINT]
    assert claude["additionalModelRequestFields"] == {"thinking": {"type": "adaptive", "display": "summarized"}}
    assert nova["messages"][-1]["content"] == [{"text": "Go"}]
    assert done.stdout.splitlines()[-1].startswith("ConfigError vertex_ai/gemini-3 found no Google credentials")
    assert done.stderr == ""


async def test_vertex_names_the_package_that_it_lacks(project, clouds, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(axon.ConfigError, match=r"needs the package google-auth\. Run: pip install google-auth$"):
        await project.request(model="vertex_ai/claude-opus-5-5")

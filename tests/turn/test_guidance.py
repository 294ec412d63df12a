"""What guides a model beside its system prompt: AGENTS.md files, and skills."""

import pytest

from tests.support.entries import payloads
from tests.support.provider import call

SKILL = """\
---
name: {0}
description: Use for {0}.
license: MIT
{1}---
The steps of {0}. See notes/a.md."""


def write(path, content="x"):
    return call("write_file", path=path, content=content)


@pytest.fixture
def guided(project):
    project.settings('tools = ["write_file", "read_file"]')
    project.write("AGENTS.md", "Be tidy.")
    project.write("data/a/AGENTS.md", "\ufeffUse tabs.\r\n")
    return project


async def test_a_batch_waits_until_the_model_has_seen_new_instructions(guided, model):
    batch = [write("data/x"), write("data/a/b/y")]

    def again(_):
        assert not (guided.root / "data/x").exists()
        return batch

    model.replies(batch, again, "Done.", write("data/a/z"), "Done.")
    result = await guided.request(thread="t")
    assert [(note.path, note.content) for note in payloads(result.entries, "thread:guidance")] == [
        ("AGENTS.md", "Be tidy."),
        ("data/a/AGENTS.md", "Use tabs."),
    ]
    assert [text.split()[-1] for text in model.said("user")] == ["tidy.", "Go", "tabs."]
    assert [text[:9] for text in model.said("tool")] == ["Error: No", "Error: No", "Wrote dat", "Wrote dat"]
    assert payloads((await guided.request(thread="t")).entries, "thread:guidance") == []
    assert (guided.root / "data/a/z").exists()


async def test_an_edit_of_the_instructions_runs_alone_and_is_shown_next(guided, model):
    model.replies([write("data/AGENTS.md", "New rule."), write("data/x")], write("data/x"), write("data/x"), "Done.")
    await guided.request()
    assert [text[:22] for text in model.said("tool")] == [
        "Wrote data/AGENTS.md.",
        "Error: Not run: anothe",
        "Error: Not run: instru",
        "Wrote data/x.",
    ]


@pytest.mark.parametrize(("kind", "said"), [("large", "over 128 KiB"), ("link", "outside the workdir")])
async def test_instructions_that_are_too_large_or_from_outside_are_an_error(guided, model, tmp_path, kind, said):
    outside = tmp_path / "outside"
    instructions = guided.root / "data/a/AGENTS.md"
    if kind == "large":
        instructions.write_text("x" * 140_000)
    else:
        outside.write_text("private")
        instructions.unlink()
        instructions.symlink_to(outside)
    model.replies(write("data/a/x"), "Sorry.")
    await guided.request()
    assert said in model.said("tool")[0]
    assert not (guided.root / "data/a/x").exists()


async def test_an_agent_with_no_file_tools_is_shown_none(guided, model):
    guided.settings()
    model.replies("ok")
    await guided.request()
    assert model.said("user") == ["Go"]


async def test_skills_are_listed_and_loaded_on_demand(project, model, tmp_path):
    project.write("src/skills/review/SKILL.md", "\ufeff" + SKILL.format("review", "").replace("\n", "\r\n"))
    project.write("src/skills/review/notes/a.md", "A note.")
    project.write("src/skills/review/.env", "private")
    project.write("src/skills/deploy/SKILL.md", SKILL.format("deploy", "disable-model-invocation: true\n"))
    (project.root / "src/skills/review/link").symlink_to(project.root / "axon.toml")
    for name in ("review", "mine"):
        project.write(tmp_path / f"config/axon/skills/{name}/SKILL.md", SKILL.format(name, "") + " The user's.")
    files = [
        call("load_skill", name="review", file=file) for file in ("notes/a.md", "../deploy/SKILL.md", "link", ".env")
    ]
    model.replies([call("load_skill", name="review"), call("load_skill", name="deploy"), *files], "ok")
    await project.request()
    assert model.said("system")[0].endswith("\n- mine: Use for mine.\n- review: Use for review.")
    review, deploy, note, *refused = model.said("tool")
    assert review.startswith("The steps of review.")
    assert review.endswith(": notes/a.md")
    assert "user's" not in review
    assert note == "A note."
    assert all(text.startswith("Error") for text in (deploy, *refused))
    assert "The steps of deploy" in project.axon("call", "load_skill", "--name", "deploy").stdout

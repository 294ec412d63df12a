"""Skills in the shapes that people publish them in."""

import pytest

import axon
from tests.support.provider import call

BODY = "Brew the tea."
UNCLOSED = "---\nname: bad\ndescription: Never closed.\n"


def skill(header):
    return f"---\n{header}\n---\n{BODY}\n"


def listed(model):
    """The lines of the system prompt that offer a skill."""
    return [line[2:] for prompt in model.said("system") for line in prompt.split("\n") if line.startswith("- ")]


PUBLISHED = {
    "another name": (skill("name: Tea Maker\ndescription: Make tea."), "Make tea."),
    "vendor keys": (
        skill("description: Make tea.\nallowed-tools: Bash(git:*), Read\nmetadata:\n  description: No."),
        "Make tea.",
    ),
    "unquoted colon": (skill("description: Make tea. Use when: thirsty"), "Make tea. Use when: thirsty"),
    "colon on a later line": (skill("description: Make tea.\n  Triggers: tea"), "Make tea. Triggers: tea"),
    "invalid vendor key": (skill('argument-hint: [kind] or --list\ndescription: "Make tea."'), "Make tea."),
    "folded beside a glob": (skill("globs: *.md\ndescription: >-\n  Make\n  tea: now."), "Make tea: now."),
    "literal block": (skill("description: |\n  Make tea.\n\n  - Green"), "Make tea. - Green"),
    "opening quote": (skill('description: "Tea" means this.'), '"Tea" means this.'),
    "brackets": (skill("description: [Make tea]"), "[Make tea]"),
    "key twice": (skill("version: 1\nversion: 2\ndescription: Make tea."), "Make tea."),
    "long": (skill(f"description: {'Tea. ' * 600}"), ("Tea. " * 600).strip()),
    "windows": ("\ufeff" + skill("description: Use: tea").replace("\n", "\r\n"), "Use: tea"),
    "licence above": ("<!-- MIT -->\n" + skill("description: Make tea."), "Make tea."),
    "empty below a licence": (f"<!-- MIT -->\n---\n---\n{BODY}", BODY),
    "no description": (skill("name: tea"), BODY),
}


@pytest.mark.parametrize(("text", "description"), PUBLISHED.values(), ids=PUBLISHED)
async def test_a_published_skill_is_offered_and_loads(project, model, text, description):
    project.write("src/skills/tea/SKILL.md", text.encode())
    model.replies(call("load_skill", name="tea"), "Done.")
    await project.request()
    assert listed(model) == [f"tea: {description}"]
    assert model.said("tool") == [BODY]


async def test_without_front_matter_the_opening_describes_a_skill(project, model):
    project.write("src/skills/tea/SKILL.md", "# Tea\n\n## Purpose\n\nMake tea\nfor guests.\n\nBoil water.")
    model.replies("Done.")
    await project.request()
    assert listed(model) == ["tea: Tea: Make tea for guests."]


async def test_invalid_yaml_does_not_undo_disable_model_invocation(project, model):
    project.write("src/skills/tea/SKILL.md", skill("description: Use when: x\ndisable-model-invocation: true"))
    model.replies("Done.")
    await project.request()
    assert listed(model) == []


async def test_skills_are_found_in_lower_case_in_groups_and_through_links(project, model, tmp_path):
    files = ["lower/skill.md", "pack/skills/deep/SKILL.md", "home/tea/SKILL.md", "tea/SKILL.md"]
    not_skills = ["tea/examples/inner/SKILL.md", "pack/node_modules/x/SKILL.md", "pack/.old/SKILL.md"]
    for name in (*files, *not_skills):
        project.write(f"src/skills/{name}", BODY)
    elsewhere = project.write(tmp_path / "elsewhere/SKILL.md", BODY).parent
    (project.root / "src/skills/linked").symlink_to(elsewhere)
    (project.root / "src/skills/pack/loop").symlink_to("..")
    model.replies([call("load_skill", name=name) for name in ("lower", "deep", "linked")], "Done.")
    await project.request()
    assert [line.partition(":")[0] for line in listed(model)] == ["deep", "home.tea", "linked", "lower", "tea"]
    assert model.said("tool") == [BODY] * 3


async def test_a_skill_in_a_group_can_be_named_as_the_agents_own(project, model):
    project.write("src/skills/pack/tea/skill.md", BODY)
    model.replies("Done.")
    await project.request(skill="tea")
    assert model.said("system")[0].endswith(f"skill.md.\n\n{BODY}")


@pytest.mark.parametrize("home", ["src", "modules/pack/src"])
@pytest.mark.parametrize("text", [UNCLOSED, "", b"caf\xe9"])
def test_a_broken_skill_that_only_a_star_chose_is_reported_and_left_out(project, model, home, text):
    project.write(f"{home}/skills/bad/SKILL.md", text)
    project.write("src/skills/tea/SKILL.md", BODY)
    project.script("""
        await axon.request("One")
        await axon.request("Two")
    """)
    model.replies("Done.", "Done.")
    done = project.axon("run", "-s", "main")
    assert done.stderr.count(f"is left out. {home}/skills/bad/SKILL.md:1") == 1
    assert listed(model) == [f"tea: {BODY}"]


def test_doctor_reports_a_broken_skill(project):
    project.write("src/skills/bad/SKILL.md", UNCLOSED)
    findings = project.json("doctor", code=1)["findings"]
    assert [finding["subject"] for finding in findings if finding["level"] == "fault"] == ["skill bad"]


async def test_a_broken_skill_that_is_asked_for_by_name_is_an_error(project):
    project.write("src/skills/bad/SKILL.md", UNCLOSED)
    project.settings('skills = ["*", "bad"]')
    with pytest.raises(axon.ConfigError, match="never closed"):
        await project.request()


async def test_a_list_of_files_that_is_cut_says_so(project):
    project.write("src/skills/tea/SKILL.md", BODY)
    for number in range(103):
        project.write(f"src/skills/tea/{number}.md", "")
    async with project.open():
        assert (await axon.tools.builtin.load_skill("tea")).endswith(", and 3 more")

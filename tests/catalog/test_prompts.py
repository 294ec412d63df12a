"""Prompts: front matter, strict rendering and includes."""

import pytest

import axon

GREETING = "---\ndescription: Greets.\nvars:\n  name: Åse\n---\nHello, {{ name }}.\nBye.\n"


async def render(project, text, **variables):
    project.prompt(text)
    async with project.open():
        return await axon.prompt("p", **variables)


@pytest.mark.parametrize(
    "saved",
    [
        GREETING,
        f"\ufeff{GREETING}",
        GREETING.replace("\n", "\r\n"),
        GREETING.replace("\n", "\r"),
        GREETING.replace("---\n", "---  \n"),
        f"\n\n{GREETING}\n\n",
    ],
)
async def test_a_prompt_reads_the_same_however_it_was_saved(project, saved):
    assert await render(project, saved.encode()) == "Hello, Åse.\nBye."


@pytest.mark.parametrize(
    "text", ["----\ntitle: x\n----\nBody", "---\nJust prose.\n---\nBody", "---\n# Title\n---\nBody", "---\nBody"]
)
async def test_a_prompt_that_opens_with_a_rule_loses_nothing(project, text):
    assert await render(project, text) == text


async def test_a_variables_text_stays_text(project):
    project.prompt("{{ name }}", "inner")
    text = "{{ x }} {% include 'p' %} <b>&"
    assert await render(project, "{{ name }}|{% include 'inner' %}", name=text) == f"{text}|{text}"


async def test_includes_have_front_matter_and_defaults_of_their_own(project):
    project.prompt(GREETING, "parts/greeting")
    assert await render(project, "{% include 'parts/greeting.md' %}\nEnd") == "Hello, Åse.\nBye.\nEnd"
    assert await render(project, "{% include 'parts/greeting' %}", name="Bo") == "Hello, Bo.\nBye."


async def test_a_prompt_calls_tools(project):
    project.tool()
    project.tool(
        """
        class Box:
            def list(self): return ["<é>"]
        box = Box()
        """,
        "box",
    )
    assert await render(project, "{{ add(1, 2) }} {{ box.list() | tojson }}") == '3 ["<é>"]'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("---\nvars: {}\ndescription: Use when: x\n---\nHi", r"p.md:3: the front matter is not valid YAML.*quotes"),
        ("---\ndescripton: x\n---\nHi", r"p.md:2: unknown key 'descripton'. Did you mean 'description'"),
        ("---\nvars: [a]\n---\nHi", r"p.md:2: vars cannot be"),
        ("---\ndescription:x\n---\nHi", r"p.md:1: "),
        ("---\ndescription: x\nHi", r"p.md:1: the front matter is never closed"),
        ("---\ndescription: x\n---\n\n{{ who }}", r"src/prompts/p.md:5: 'who' is undefined. Pass it"),
        ("{{ [who] }}", "'who' is undefined"),
        ("{{ who | tojson }}", "'who' is undefined"),
        ("{{ namespace }}", "'namespace' is a function here"),
        ("{{ add }}", r"p.md:1: 'add' has no value here"),
        ("{% if add %}x{% endif %}", "'add' has no value here"),
        ("{% for x in add %}{% endfor %}", "'add' has no value here"),
        ("\n{% if %}", r"p.md:2: Expected an expression"),
        ("\n{{ 1 | nofilter }}", r"p.md:2: No filter named"),
        ("\n{{ 1 / 0 }}", r"p.md:2: ZeroDivisionError"),
        ("\n{% include 'iner' %}", r"p.md:2: No prompt 'iner' in src/prompts. Did you mean 'inner'"),
        ("{% include 'inner' %}", r"inner.md:2: 'lost' is undefined"),
        ("{% include 'p' %}", "includes itself"),
        ("{% include '../../secret' %}", "No prompt"),
        ("Hi\nblå".encode("latin-1"), r"p.md:2: this is not UTF-8"),
        ("Hi".encode("utf-16"), "UTF-8"),
    ],
)
async def test_a_bad_prompt_names_its_file_and_line(project, text, said):
    project.tool()
    project.prompt(b"\n{{ lost }}", "inner")
    project.write("secret.md", "secret")
    with pytest.raises(axon.ConfigError, match=said):
        await render(project, text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a {% if true %}b{% endif %}\nc", "a b\nc"),
        ("a\n  {% if true %}\nb\n{# note #}\n{% endif %}\nc", "a\nb\nc"),
        ("a\n{% if true -%}\n  b\n{%- endif %}\nc", "a\nbc"),
        ("{% include 'inner' %}\nc", "no newline\nc"),
        ("{% raw %}\n{% if x %}\n{% endraw %}", "{% if x %}"),
        ("{{ order.items }} {{ limit | default(3) }}", "[1] 3"),
    ],
)
async def test_rendering_keeps_lines_and_keys(project, text, expected):
    project.tool("limit = 5")
    project.prompt("no newline", "inner")
    assert await render(project, text, order={"items": [1]}) == expected


def test_yaml_and_jinja_load_only_for_a_prompt_that_uses_them(project):
    project.prompt("Plain.")
    project.script("""
        import sys
        await axon.prompt("p")
        print([name for name in ("frontmatter", "yaml", "jinja2") if name in sys.modules])
    """)
    assert project.axon("run", "-s", "main").stdout == "[]\n"

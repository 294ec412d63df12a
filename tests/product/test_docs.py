"""The manual's examples run. A block that starts with a file's name is written, and `$` lines are executed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from axon.core.entries import PAYLOADS
from tests.support.manual import write_files
from tests.support.paths import AXON, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda p: p.name)
def test_examples(page, project, tmp_path):
    root = tmp_path / "manual"
    project.axon("init", root, "--model", "mock")
    environment = os.environ | {"PATH": f"{Path(AXON).parent}:{os.environ['PATH']}"}
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL):
        if named := re.match(r"(?:#|<!--) (\S+\.\w+)(?: -->)?\n", text):
            (root / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (root / named[1]).write_text(text[named.end() :])
        elif language == "console":
            for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, expected = example.partition("\n")
                done = subprocess.run(
                    command, shell=True, cwd=root, env=environment, input="", capture_output=True, text=True
                )
                shown = (done.stdout + done.stderr).strip()
                assert re.fullmatch(re.escape(expected.strip()).replace(r"\.\.\.", ".*"), shown, re.DOTALL), shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_entry_type_is_documented():
    page = (REPOSITORY / "docs/log.md").read_text()
    assert [kind for kind in PAYLOADS if f"`{kind}`" not in page] == []


def test_the_reference_is_up_to_date():
    made = subprocess.run([sys.executable, REPOSITORY / "scripts/reference"], capture_output=True, text=True).stdout
    assert made == (REPOSITORY / "docs/cli-reference.md").read_text(), "scripts/reference > docs/cli-reference.md"


def test_the_serving_examples(project):
    project.script("async def main(issue_id: str): return (await axon.request(issue_id)).text", "close")
    write_files(project, "server.md")
    project.model.replies("bd-42")
    response = project.serve().post("/api/close", json={"issue_id": "bd-42"})
    assert response.headers["x-principal"] == "operator"
    assert '"output":"bd-42"' in response.text

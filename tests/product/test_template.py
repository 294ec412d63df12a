"""`axon init`, its template, and the packages that carry them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.entries import texts
from tests.support.paths import REPOSITORY


def test_init_never_replaces_a_file(project, tmp_path):
    new = tmp_path / "new"
    new.mkdir()
    (new / ".gitignore").write_text("mine")
    (new / "README.md").write_text("mine")
    project.axon("init", "--model", "mock", cwd=new)
    assert (new / "README.md").read_text() == "mine"
    assert (new / ".gitignore").read_text().split()[:3] == ["mine", ".agent/", ".env"]
    assert "a project already" in project.axon("init", new, code=2).stderr
    (new / "axon.toml").unlink()
    assert "in the way" in project.axon("init", new, code=2).stderr
    assert "PROVIDER/MODEL" in project.axon("init", tmp_path / "other", "--model", "gpt", code=2).stderr


def test_the_digest_waits_for_approval_and_speaks_only_when_there_is_news(project, tmp_path):
    new = tmp_path / "new"
    project.axon("init", new, "--model", "mock")
    (approval,) = project.json("run", "-s", "digest", cwd=new, code=5)["approvals"]
    (new / "data/inbox/plan.txt").write_text("Ship it.")
    assert "backups.md" in project.axon("approvals", cwd=new).stdout
    assert not (new / "data/digest.md").exists()
    project.axon("approve", approval, cwd=new)
    (approval,) = project.json("run", "-s", "digest", cwd=new, code=5)["approvals"]
    project.axon("approve", approval, cwd=new)
    assert [line.split()[1] for line in (new / "data/digest.md").read_text().splitlines() if "- " in line] == [
        "backups.md:",
        "plan.txt:",
    ]
    done = project.axon("run", "-s", "digest", cwd=new)
    assert done.stdout + done.stderr == ""


@pytest.mark.timeout(500)
def test_hello_on_the_real_embedded_model(project, tmp_path):
    new = tmp_path / "new"
    project.axon("init", new)
    process = project.spawn("run", "-C", new, "-s", "hello")
    stdout, stderr = process.communicate()
    assert process.returncode == 0
    assert stderr == ""
    assert "[called add with {'a': 1234, 'b': 4321}]" in stdout
    assert "5555" in stdout.splitlines()[-1]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "axon/models"
    by_path = f"local/{cache}/HuggingFaceTB/SmolLM2-360M-Instruct-Q8_0.gguf"
    project.settings("params = { temperature = 0, max_tokens = 60 }", model=by_path)
    assert "Paris" in project.axon("run", "-p", "What is the capital of France?").stdout


def test_a_file_that_is_no_model_is_named(project):
    path = project.write("fake.gguf", "not a model")
    assert f"cannot load {path}" in project.axon("run", "--model", "local/fake.gguf", code=3).stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(tmp_path, source):
    def run(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".bench", ".*_cache", "my-agent"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", copy)
        (package,) = (tmp_path / "dist").glob("*.whl")
    elif shutil.which("git"):
        for words in ("init -q", "add -A", "-c user.name=t -c user.email=t@example.com commit -qm all"):
            run("git", "-C", copy, *words.split())
        package = f"git+file://{copy}"
    else:
        pytest.skip("git is not installed")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site", package)
    shutil.rmtree(copy)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run(sys.executable, "-c", "import axon; print(axon.__file__)", env=environment)
    run("site/bin/axon", "init", "new", "--model", "mock", env=environment)
    assert "1234 plus 4321" in run("site/bin/axon", "run", "-C", "new", "-s", "hello", env=environment)
    assert (tmp_path / "new/.gitignore").exists()
    assert (tmp_path / "site/axon/engines/local/smollm.jinja").exists()


def test_the_templates_chat_route(project):
    (project.root / "axon.toml").unlink()
    project.axon("init", "--model", "mock")
    assert texts(project.serve().entries("/api/chat", {"message": "Hi", "thread": "t"})) == ["Hi"]

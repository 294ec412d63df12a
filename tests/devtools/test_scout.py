"""`axon scout`: reading task files, proposing tools for them, and keeping those in step."""

import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import axon
from axon.devtools import task_files

MAKEFILE = """\
RAN := $(shell touch ran)
URL = http://example.com
export A ::= b
-include more.mk $(OTHER)
.PHONY: lint \\
  docs.build

lint: ## Check the style.
\t@echo '{"clean": true}'
# Run all
# the tests.
type-check test: lint
\t@echo a: b
docs.build out/a.txt $(MORE): $(SRC:.c=.o)
%.o: %.c
$(NAME): x
lint2: V = 1
--version:
define CANNED
inner: x
endef
ifeq ($(A),a:b)
endif
"""
JUSTFILE = """\
set shell := ["bash", "-c"]
ran := `touch ran`
text := '''
fake: recipe
'''
alias b := build

# Build it.
build target='debug' when=env("A", lowercase(")")) *flags: (dep "a:b")
    echo {{target}}
[private]
dep x:
[doc("Ship it.")]
[unix]
@ship $env +hosts:
_hidden:
[confirm]
wipe:
"""


def changes(report):
    return {change["tool"]: change["change"] for change in report["changes"]}


def test_it_reads_all_three_and_runs_nothing(project):
    project.write("Makefile", MAKEFILE.replace("\n", "\r\n").encode("utf-8-sig"))
    project.write(
        "more.mk",
        """
        include Makefile
        import: ## From elsewhere.
        """,
    )
    project.write("justfile", JUSTFILE)
    scripts = dict.fromkeys(["test:unit", "prebuild", "build", "postinstall", "preview", "2fa", "--help"], "touch ran")
    project.write("package.json", json.dumps({"scripts": scripts, "packageManager": "pnpm@9"}))
    report = project.json("scout", "--check", code=1)
    assert not (project.root / "src").exists()
    assert {change["tool"]: change["description"] for change in report["changes"]} == {
        "make.lint": "Check the style.",
        **dict.fromkeys(["make.type_check", "make.test"], "Run all the tests."),
        "make.docs_build": "",
        "make.import_": "From elsewhere.",
        **dict.fromkeys(["npm.test_unit", "npm.build", "npm.preview", "npm.run_2fa"], "Runs: touch ran"),
        "just.build": "Build it.",
        "just.ship": "Ship it.",
    }
    project.axon("scout", "--write")
    project.axon("scout", "--check")
    assert project.json("inspect", "npm.test_unit")["contract"]["command"] == ["pnpm", "run", "--silent", "test:unit"]
    assert list(project.json("inspect", "just.build")["schema"]["properties"]) == ["target", "when", "flags"]
    assert project.json("inspect", "just.ship")["schema"]["required"] == ["env", "hosts"]
    assert "it is draft" in project.axon("call", "make.lint", code=1).stderr
    assert "cannot be" in project.axon("call", "just.build", "--target", "a; id", "--any-lifecycle", code=2).stderr
    assert not (project.root / "ran").exists()


@pytest.mark.skipif(not (shutil.which("make") and shutil.which("npm")), reason="make or npm is not installed")
def test_what_it_proposes_runs_once_promoted(project, tmp_path):
    repository = tmp_path / "repository"
    project.write(repository / "Makefile", MAKEFILE)
    project.write(repository / "package.json", json.dumps({"scripts": {"say:hi": "echo hi"}}))
    project.axon("scout", repository, "--write")
    project.axon("promote", "make.lint", "npm", "--to", "active")
    project.axon("call", "make.lint", code=5)
    project.settings('policy.allow = ["make.*", "npm.*"]')
    assert project.json("call", "make.lint")["output"] == {"clean": True}
    assert project.axon("call", "npm.say_hi").stdout == "hi\n"
    project.axon("scout", "--check")


def test_drift_is_found_and_edits_are_kept(project):
    project.write("Makefile", "".join(f"{name}: ## Old.\n" for name in ("a", "b", "c", "d", "e", "f")))
    project.axon("scout", "--write")
    project.axon("promote", "make", "--to", "active")
    path = project.root / "src/tools/make.toml"
    text = path.read_text().replace('[commands.b]\ndescription = "Old."', '[commands.b]\ndescription = "Mine."')
    text = text.replace("[commands.d]", '[commands.d]\n# Careful.\neffect = "none"').replace("= []", '= ["h"]')
    path.write_text(text.replace("[commands.e]", "[commands.renamed]\nrun = 'e V=1'") + "\n[commands.mine]\n")
    project.axon("scout", "--check")
    project.write(
        "Makefile",
        """
        a b: ## New.
        e f: ## Old.
        g h mine:
        """,
    )
    assert "axon scout --write" in project.axon("doctor").stdout
    expected = {"make.a": "changed", "make.b": "changed", "make.c": "gone", "make.d": "gone", "make.g": "new"}
    assert changes(project.json("scout", "--check", code=1)) == expected
    project.axon("scout", "--write")
    project.axon("scout", "--check")
    found = {
        item["name"][5:]: (item["description"], item["lifecycle"]) for item in project.json("list", "make.")["items"]
    }
    assert found == {
        "a": ("New.", "active"),
        "b": ("Mine.", "active"),
        "d": ("Old.", "draft"),
        "renamed": ("Old.", "active"),
        "f": ("Old.", "active"),
        "mine": ("Run `make -s mine`.", "active"),
        "g": ("Run `make -s g`.", "draft"),
    }
    assert "# Careful." in path.read_text()


def test_each_folder_has_a_file_of_its_own_and_comments_stay(project):
    project.write("justfile", "b t:")
    project.write("web/justfile", "lint:")
    project.axon("scout", "--write")
    assert changes(project.json("scout", "web", "--write")) == {"just_web.lint": "new"}
    path = (project.root / "src/tools/just.toml").rename(project.root / "src/tools/mine.toml")
    path.write_text(path.read_text().replace("t = {", "# Why.\nt = {"))
    project.write("justfile", "b t u:")
    project.write("web/justfile", "")
    assert changes(project.json("scout", "--write")) == {"mine.b": "changed", "just_web.lint": "gone"}
    assert "# Why." in path.read_text()


PIECES = ["a", "b-c", " ", "\t", "\n", ":", ":=", "=", "#", "'", '"', "'''", "(", ")", "*", "$", "\\\n", "[", "define "]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_gives_a_task_that_could_be_an_option(tmp_path, text):
    for family, names in task_files.FILES.items():
        (tmp_path / names[0]).write_text(text)
        with suppress(axon.ConfigError):
            assert all(
                task.name[0].isalnum() and "=" not in task.name for task in task_files.find(family, tmp_path).tasks
            )

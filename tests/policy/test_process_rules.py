"""The `process` rules: which shell lines are allowed, denied or asked about."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import axon
from axon.core.settings import Policy, Processes
from axon.policy import process
from axon.policy.rules import Layer
from tests.support.commands import shell


def verdict(line, **rules):
    found = process.judge([Layer("axon.toml", Policy(process=Processes(**rules)))], line)
    return found.action if found else "allow"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cd x && cd 'y z'; git status | echo \"a && b\" 2>&1 >/dev/null # touch", "allow"),
        ("cd", "allow"),
        ("git status --short", "deny"),
        ("cd x && touch y", "deny"),
        ("cd x\ntouch y", "deny"),
        ("cd x & (touch y)", "deny"),
        ("cd $(touch y)", "deny"),
        ('cd "`touch y`"', "deny"),
        ("cd <(touch y)", "deny"),
        ("./cd x", "deny"),
        ("echo x > ../y", "ask"),
        ("> y", "ask"),
        ("echo x >&y", "ask"),
        ("cd $(echo x)", "ask"),
        ("echo $HOME", "ask"),
        ("PATH=. git status", "ask"),
        ("export PATH=.; git status", "ask"),
        ("echo 'open", "ask"),
        ("cd() { echo; }", "ask"),
        ("git status >/dev/null --short", "ask"),
    ],
)
def test_every_command_of_a_line_must_be_allowed(line, expected):
    assert verdict(line, allow=("cd *", "echo *", "git status")) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status && ls *.py", "allow"),
        ("ls; /usr/bin/git 'push'", "deny"),
        ('g\\it pu"sh" origin', "deny"),
        ("git -C x push", "ask"),
        ("git pus{h,}", "ask"),
        ("sh -c 'git push'", "ask"),
        ("echo push | xargs git", "ask"),
        ("$GIT push", "ask"),
    ],
)
def test_a_denied_command_cannot_be_disguised(line, expected):
    assert verdict(line, deny=("git push *",)) == expected


PIECES = [
    "echo",
    "echo",
    "BAD",
    " ",
    " ",
    " ",
    ";",
    "&",
    "|",
    "\n",
    "'",
    '"',
    "\\",
    "#",
    "`",
    "$(",
    "(",
    ")",
    "{",
    "}",
    "<<<",
    "$",
    "!",
]


@given(st.lists(st.sampled_from(PIECES), max_size=9))
def test_bash_runs_nothing_else_in_a_line_that_is_allowed(pieces):
    line = "echo " + "".join(pieces)
    if verdict(line, allow=("echo *",)) == "allow":
        ran = subprocess.run(["/bin/bash", "-c", line], env={"PATH": "/nowhere"}, capture_output=True, text=True)
        assert "not found" not in ran.stderr
        assert "No such file" not in ran.stderr


async def test_process_rules_bind_the_tools(project):
    project.settings('policy.process.allow = ["cd *"]')
    async with project.open():
        for attempt in (shell("cd data && touch y"), axon.tools.builtin.run_python("print()")):
            with pytest.raises(axon.PolicyDenied, match=r"is not in process\.allow"):
                await attempt

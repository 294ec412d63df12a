"""Running a command through the built-in `shell` tool."""

import shutil

import pytest

import axon

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


async def shell(command, **options):
    return await axon.tools.builtin.shell(command, **options)

"""The reference MCP servers, and their settings."""

import json

import pytest

from tests.support.paths import PROGRAMS
from tests.support.website import site  # noqa: F401

EVERYTHING = PROGRAMS / "mcp-server-everything"


real = pytest.mark.skipif(not EVERYTHING.exists(), reason="npm is not installed, so the MCP servers are not")


def table(name="demo", command=EVERYTHING, *args, more=""):
    return (
        f'[[mcp_servers]]\nname = "{name}"\ncommand = "{command}"\nargs = {json.dumps(list(map(str, args)))}\n{more}\n'
    )

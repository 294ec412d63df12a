"""The command line with which another program can start this installation of Axon."""

import os
import sys
from pathlib import Path


def own_command() -> list[str]:
    """The path is absolute, since cron or an MCP client has a working folder and a PATH of its own."""
    if Path(sys.argv[0]).name == "axon":
        return [os.path.abspath(sys.argv[0])]
    return [sys.executable, "-P", "-m", "axon"]

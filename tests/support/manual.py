"""The files that a page of the manual shows."""

import re

from tests.support.paths import REPOSITORY


def write_files(project, page):
    """The page's axon.toml gets the scripted provider as its model."""
    text = (REPOSITORY / "docs" / page).read_text()
    for name, content in re.findall(r"(?ms)^```\w+\n(?:#|<!--) (\S+\.\w+)(?: -->)?\n(.*?)^```$", text):
        if name == "axon.toml":
            project.settings(re.sub(r"(?m)^model = .*", "", content))
        else:
            project.write(name, content)

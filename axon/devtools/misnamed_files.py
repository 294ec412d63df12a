"""Finds files that look as if they were meant to be loaded and are not, and stray copies that are."""

import re
from collections.abc import Iterator
from pathlib import Path

_HOME = r"(src|modules/[^/]+)"
# Each pattern is matched in any case, and with or without a final .txt. Its value is the name that is loaded.
_LOADED_NAMES = {
    r"(src/)?boot\.md": "src/boot.md",
    r"(src/)?policy\.py": "src/policy.py",
    r"(src/|server/|modules/[^/]+/(src/)?)?hooks?\.py": "src/hooks.py",
    r"(src/|server/|modules/[^/]+/(src/)?)?resources?\.py": "src/resources.py",
    r"agents\.md": "AGENTS.md",
    r"(modules/[^/]+)/module\.toml": r"\1/module.toml",
    rf"{_HOME}/skills/(?!readme\.md)([^/]+?)(/skill(?=\.md\.txt))?\.md": r"\1/skills/\2/SKILL.md",
    rf"({_HOME}/(tools|scripts)/.+|server/.+)\.py": r"\1.py",
    rf"({_HOME}/(tools|agents)/[^/]+)\.toml": r"\1.toml",
    rf"({_HOME}/prompts/.+)\.md": r"\1.md",
}
_COPY_SUFFIX = r"( - Copy| copy( \d+)?| \(\d+\))(?=\.(py|toml)$)"  # As Windows, macOS and browsers name a copy.


def find(root: Path) -> Iterator[str]:
    """Yields a message for each such file of a project."""
    paths = list(root.glob("*"))
    for folder in ("src", "server", "modules"):
        paths += root.glob(f"{folder}/**/*")
    names = {path.relative_to(root).as_posix() for path in paths}

    for name in sorted(names):
        if "/." in name or "/_" in name:  # These are hidden on purpose.
            continue
        for intended in _intended_names(name):
            if intended not in names:
                yield f"{name} is not read. If it should be, name it {intended}."
        original = re.sub(_COPY_SUFFIX, "", name)
        if original != name and original in names and "/" in name:
            yield f"{name} looks like a copy of {original}, and rules that name that one do not cover it. Remove it."


def _intended_names(name: str) -> Iterator[str]:
    for pattern, loaded_name in _LOADED_NAMES.items():
        if match := re.fullmatch(rf"{pattern}(?:\.txt)?", name, re.IGNORECASE):
            yield match.expand(loaded_name)

"""Files that look as if they were meant to be read, and are not; and copies that are."""

import re
from collections.abc import Iterator
from pathlib import Path

_HOME = r"(src|modules/[^/]+)"
_NAMES = {
    r"(src/)?boot\.md": "src/boot.md",
    r"(src/)?policy\.py": "src/policy.py",
    r"agents\.md": "AGENTS.md",
    r"(modules/[^/]+)/module\.toml": r"\1/module.toml",
    rf"{_HOME}/skills/(?!readme\.md)([^/]+?)(/skill(?=\.md\.txt))?\.md": r"\1/skills/\2/SKILL.md",
    rf"({_HOME}/(tools|scripts)/.+|server/.+)\.py": r"\1.py",
    rf"({_HOME}/(tools|agents)/[^/]+)\.toml": r"\1.toml",
    rf"({_HOME}/prompts/.+)\.md": r"\1.md",
}


def find(root: Path) -> Iterator[str]:
    """A message for each."""
    paths = [*root.glob("*"), *(path for top in ("src", "server", "modules") for path in root.glob(f"{top}/**/*"))]
    names = {path.relative_to(root).as_posix() for path in paths}
    for name in sorted(name for name in names if "/." not in name and "/_" not in name):
        for pattern, right in _NAMES.items():
            if (found := re.fullmatch(rf"{pattern}(?:\.txt)?", name, re.IGNORECASE)) and found.expand(
                right
            ) not in names:
                yield f"{name} is not read. If it should be, name it {found.expand(right)}."
        original = re.sub(r"( - Copy| copy( \d+)?| \(\d+\))(?=\.(py|toml)$)", "", name)
        if original != name and original in names and "/" in name:
            yield f"{name} looks like a copy of {original}, and rules that name that one do not cover it. Remove it."

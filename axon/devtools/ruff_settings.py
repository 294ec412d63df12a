"""Lists the injected globals in a project's ruff settings, so that ruff does not report them as undefined."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from axon.catalog.files import read_text
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten
from axon.devtools.editing import read_if_present, rewrite

_TOP_LEVEL_AWAIT_RULES = ("F704", "PLE1142")


def declare_globals(root: Path, names: list[str], earlier_names: list[str]) -> list[str]:
    """Edits the settings file that ruff would use, and returns its name if it changed.

    Of the names that are there, only `earlier_names` may be removed. The others are the author's.
    """
    import tomlkit

    path = _find_settings(root) or root / "ruff.toml"
    text = read_if_present(path)
    inherited = None if text else _inherited_settings(root)

    def edit(document: Any) -> Any:
        settings = document["tool"]["ruff"] if path.name == "pyproject.toml" else document
        if inherited:
            settings["extend"] = inherited
        listed = settings.setdefault("builtins", tomlkit.array().multiline(True))
        for name in set(listed) & (set(earlier_names) - set(names)):
            listed.remove(name)
        listed.extend(sorted(set(names) - set(listed)))
        # An inline table fits under a header, under dotted keys and inside another.
        lint = settings.setdefault("lint", tomlkit.table())
        ignores = lint.setdefault("extend-per-file-ignores", tomlkit.inline_table())
        ignores.setdefault("**/scripts/**", list(_TOP_LEVEL_AWAIT_RULES))
        return document

    # tomlkit can garble an unusual layout, so its result is checked against the same edit of the plain data.
    is_safe = False
    with suppress(ValueError, TypeError, AttributeError, KeyError):
        edited = tomlkit.dumps(edit(tomlkit.parse(text)))
        is_safe = tomllib.loads(edited) == edit(tomllib.loads(text))
    if not is_safe:
        raise ConfigError(
            f"{shorten(path)} is left as it is, as Axon cannot add to it safely. Check that it is valid, "
            "or give the project a ruff.toml of its own."
        )
    return [path.name] if rewrite(path, edited) else []


def _find_settings(folder: Path) -> Path | None:
    for name in (".ruff.toml", "ruff.toml", "pyproject.toml"):
        path = folder / name
        if os.path.isfile(path) and (name != "pyproject.toml" or "[tool.ruff" in read_text(path)):
            return path
    return None


def _inherited_settings(root: Path) -> str | None:
    """Returns the relative path of the settings above the project, which a new file must extend or it hides them."""
    for folder in root.parents:
        if path := _find_settings(folder):
            return os.path.relpath(path, root)
    return None

"""Reads the tasks of a Makefile, a package.json and a justfile as text. None of those programs is run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from axon.catalog.files import read_text
from axon.core.errors import ConfigError, clip
from axon.core.tracebacks import shorten

FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "npm": ("package.json",),
    "just": ("justfile", "Justfile", "JUSTFILE", ".justfile"),
}
MOST_FILES = 100
# just pastes a value into a shell line, so only what no shell reads as syntax is let through.
INERT = r"^[\w@%+=:,./-]+$(?!\n)"
_NPM_HOOKS = r"(pre|post)?(install|uninstall|prepare|dependencies)|prepublish(Only)?|(pre|post)(pack|publish|version)"
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""


class Task(NamedTuple):
    name: str
    description: str
    args: dict[str, dict[str, Any]] = {}  # noqa: RUF012 - Nothing changes it.


class Source(NamedTuple):
    path: Path
    program: list[str]
    tasks: list[Task]


def find(family: str, folder: Path) -> Source | None:
    """`family` is make, npm or just."""
    present = os.listdir(folder) if folder.is_dir() else ()
    path = next((folder / name for name in FILES[family] if name in present and (folder / name).is_file()), None)
    if path is None:
        return None
    if family == "npm":
        program, found = _scripts(path)
    else:
        program, found = (["make", "-s"], _targets(path)) if family == "make" else (["just"], _recipes(path))
    tasks: dict[str, Task] = {}
    for task in found:
        # One that starts with "-" would be an option, and one with "=" a variable.
        if re.fullmatch(r"[^\W_][\w:./@+-]{0,99}", task.name):
            known = tasks.get(task.name)
            tasks[task.name] = known if known and known.description else task
    return Source(path, program, list(tasks.values()))


def _lines(path: Path, include: str) -> Iterator[str]:
    """With continued lines joined, and then those of the files that it includes by a plain path."""
    paths = [path]
    for each in paths:
        text = read_text(each).replace("\\\n", " ")
        yield from text.split("\n")
        yield ""
        for words in re.findall(include, text, re.MULTILINE):
            for name in re.findall(r"[^\s'\"]+", words):
                other = Path(os.path.normpath((path if path.name.endswith("akefile") else each).parent / name))
                is_near = os.path.isfile(other) and other.resolve().is_relative_to(path.parent.resolve())
                paths += [other] * (is_near and other not in paths and len(paths) < MOST_FILES)


def _targets(path: Path) -> Iterator[Task]:
    comments: list[str] = []
    found, phony, depth = [], set[str](), 0
    for line in _lines(path, r"^ *[-s]?include[ \t]+([^#\n]*)"):
        code, _, remark = line.partition("#")
        for _ in range(5):  # A reference may hold any character, and what it stands for is not known.
            code = re.sub(r"\$\([^()]*\)|\$\{[^{}]*\}", "?", code)
        if re.match(r" *((override|export|private) +)*define\s", code):
            depth += 1
        elif depth:
            depth -= code.strip() == "endef"
        elif not line.startswith("\t") and not code.strip() and remark.strip("#-=* "):
            comments.append(remark.strip("# "))
            continue
        elif rule := re.match(r"([^\t:=][^:=]*)::?(?![:=])([^;]*)", code):
            names, needs = rule[1].split(), rule[2]
            if names == [".PHONY"]:
                phony.update(needs.split())
                continue
            if "=" not in needs and names[:1] not in (["ifeq"], ["ifneq"], ["else"], ["vpath"], ["export"]):
                about = remark[1:].strip() if remark.startswith("#") else " ".join(comments)
                found += [Task(name, about) for name in names]
        comments = []
    return (task for task in found if task.name in phony or not re.search(r"[./]", task.name))


def _scripts(path: Path) -> tuple[list[str], Iterator[Task]]:
    class Package(msgspec.Struct):
        scripts: dict[str, Any] = {}
        packageManager: str = ""

    try:
        package = msgspec.json.decode(read_text(path), type=Package)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{shorten(path)} cannot be read: {error}. Fix it, as npm could not use it either.") from None
    locks = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "bun": "bun.lock"}
    named = [name for name in ("npm", *locks) if package.packageManager.startswith(f"{name}@")]
    runner = next(iter(named or [name for name, lock in locks.items() if any(path.parent.glob(f"{lock}*"))]), "npm")
    return [runner, "run", "--silent"], (
        Task(name, f"Runs: {clip(line, 300)}")
        for name, line in package.scripts.items()
        if isinstance(line, str) and not re.fullmatch(_NPM_HOOKS, name)
        if not (hook := re.fullmatch("(?:pre|post)(.+)", name)) or hook[1] not in package.scripts
    )


def _recipes(path: Path) -> Iterator[Task]:
    call = rf"\((?:{_QUOTED}|[^()'\"`]|\((?:{_QUOTED}|[^()'\"`])*+\))*+\)"
    value = rf"""[xf]?(?:'{{3}}.*?'{{3}}|"{{3}}.*?"{{3}}|{_QUOTED})|[\w-]*+{call}|[\w-]+"""
    parameter = rf"([*+]?)\$?([A-Za-z_][\w-]*+)(?:\s*=\s*((?>{value})))?"
    about = attributes = fence = ""
    for line in _lines(path, r"""^import\??[ \t]+('[^']*'|"[^"]*")"""):
        if fence or (opened := re.match(r"""(?>[^\s#][^#]*?:=).*?('{3}|"{3}|`{3})""", line)):
            fence = fence or (opened[1] if opened else "")
            fence = "" if line.count(fence) > bool(re.match(r"\S.*:=", line)) else fence
        elif line.startswith("#") and not line.startswith("#!"):
            about = line.strip("# ")
            continue
        elif line.startswith("["):
            attributes += line
            about = doc[1][1:-1] if (doc := re.search(rf"doc\s*[(:]\s*({_QUOTED})", line)) else about
            continue
        elif (recipe := re.match(rf"@?([\w-]++)((?:\s+{parameter})*)\s*:(?!=)", line)) and _is_callable(attributes):
            yield Task(recipe[1], about, {found[1]: _parameter(*found) for found in re.findall(parameter, recipe[2])})
        about = attributes = ""


def _is_callable(attributes: str) -> bool:
    """Not if it is private, asks a person, takes options of its own, or is only for Windows."""
    words = set(re.findall(r"\w+", re.sub(_QUOTED, "", attributes)))
    return not words & {"private", "confirm", "long", "short"} and (
        "windows" not in words or bool(words & {"unix", "linux", "macos"})
    )


def _parameter(count: str, name: str, default: str) -> dict[str, Any]:
    """A default that is no plain word is left for just to work out."""
    terms: dict[str, Any] = {"positional": True} | ({"repeated": True} if count else {})
    if (count == "+" and not default) or (not count and default):
        terms["required"] = not default
    if literal := re.fullmatch(r"""'([^']*)'|"([^"\\]*)["]""", default):
        if not count and re.search(INERT, text := literal[1] or literal[2] or ""):
            terms = {"positional": True, "default": text}
    return terms | {"pattern": INERT}

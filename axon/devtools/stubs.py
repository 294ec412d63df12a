"""Tells editors about the injected globals: `__builtins__.pyi` for Pyright, and a list of names for ruff."""

import ast
import builtins
import inspect
import os
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from keyword import iskeyword
from pathlib import Path
from textwrap import indent
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from axon.catalog.files import read_text
from axon.catalog.tools import BUILT_IN, Tools
from axon.contracts.tool import Tool
from axon.core.errors import ConfigError
from axon.core.tracebacks import shorten
from axon.devtools.editing import rewrite

FILE = "__builtins__.pyi"
_IGNORES = "extend-per-file-ignores"
_MARK = "# Written by `axon prepare`"
_HEAD = f"""\
{_MARK}, for editors and type checkers. Run it again when the tools change.
# ruff: noqa
# fmt: off
import axon as axon
from axon import define_event_handler as define_event_handler
from axon import read_body as read_body
from axon import send_stream as send_stream
from axon.runtime.script import define_args as define_args
"""
RunTree = dict[str, "Tool | RunTree"]


def prepare(root: Path, tools: Tools) -> list[str]:
    """The files that had to change."""
    path, text = root / FILE, _Stub(tools).text()
    before = read_text(path) if path.exists() else ""
    if before and not before.startswith(_MARK):
        raise ConfigError(f"{shorten(path)} is not Axon's, and would be replaced. Move it away.")
    return [FILE] * rewrite(path, text) + _tell_ruff(root, _declared(before), _declared(text))


def is_stale(root: Path, tools: Tools) -> bool:
    text = read_text(root / FILE) if (root / FILE).exists() else ""
    return text.startswith(_MARK) and text != _Stub(tools).text()


def _declared(text: str) -> list[str]:
    names = []
    with suppress(SyntaxError):
        for node in ast.parse(text).body:
            names += [alias.asname for alias in getattr(node, "names", ())]
            names += [getattr(node, "name", None), getattr(getattr(node, "target", None), "id", None)]
    return [name for name in names if name and not name.startswith("_")]


def _ruff_settings(folder: Path) -> Path | None:
    for name in (".ruff.toml", "ruff.toml", "pyproject.toml"):
        if os.path.isfile(path := folder / name) and (name != "pyproject.toml" or "[tool.ruff" in read_text(path)):
            return path
    return None


def _tell_ruff(root: Path, earlier: list[str], names: list[str]) -> list[str]:
    """In the settings that ruff would use. Names that the author has put there stay."""
    import tomlkit

    path = _ruff_settings(root) or root / "ruff.toml"

    def tell(document: Any, is_new: bool) -> Any:
        """It works on tomlkit's document and on plain data alike, so that one can be checked by the other."""
        settings = document["tool"]["ruff"] if path.name == "pyproject.toml" else document
        if is_new and (above := next(filter(None, map(_ruff_settings, root.parents)), None)):
            settings["extend"] = os.path.relpath(above, root)
        listed = settings.setdefault("builtins", tomlkit.array().multiline(True))
        for name in set(listed) & set(earlier) - set(names):
            listed.remove(name)
        listed.extend(sorted(set(names) - set(listed)))
        # An inline table fits under a header, under dotted keys and inside another.
        ignored = settings.setdefault("lint", tomlkit.table()).setdefault(_IGNORES, tomlkit.inline_table())
        ignored.setdefault("**/scripts/**", ["F704", "PLE1142"])  # Top-level await.
        return document

    def change(text: str) -> str:
        with suppress(ValueError, TypeError, AttributeError, KeyError):
            changed = tomlkit.dumps(tell(tomlkit.parse(text), not text))
            if tomllib.loads(changed) == tell(tomllib.loads(text), not text):
                return changed
        raise ConfigError(
            f"{shorten(path)} is left as it is, as Axon cannot add to it safely. Check that it is valid, "
            "or give the project a ruff.toml of its own."
        )

    return [path.name] * rewrite(path, change(read_text(path) if path.exists() else ""))


class _Text(str):
    """Stands in a signature as it is."""

    __repr__ = str.__str__


class _Stub:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._imports: set[str] = set()
        self._methods: set[str] = set()

    def text(self) -> str:
        """A name that cannot be used bare is left out. One whose file does not load is there, with no type."""
        tools, tree, untyped = self._tools, RunTree(), set(self._tools.servers)
        taken = {*vars(builtins), *_declared(_HEAD)}
        for name in sorted({*tools.candidates, *BUILT_IN} - taken):
            try:
                found = tools.exported(name)
            except ConfigError:
                untyped.add(name)
                continue
            for tool in found if len({tool.id.partition(".")[0] for tool in found}) == 1 else ():
                *parents, last = tool.name.split(".")
                branch: Any = tree
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                    self._methods.update(parents[1:], [last])
                if isinstance(branch, dict):
                    branch[last] = tool
        lines = [*self._members(tree), *(f"{name}: {self._spell(Any)}" for name in _spellable(sorted(untyped - taken)))]
        imports = "".join(f"import {module} as {_alias(module)}\n" for module in sorted(self._imports))
        return f"{_HEAD}{imports}\n" + "\n\n".join(lines) + "\n"

    def _members(self, tree: RunTree, *, in_class: bool = False) -> Iterator[str]:
        for name in _spellable(tree):
            member = tree[name]
            if isinstance(member, dict):
                body = indent("\n".join(self._members(member, in_class=True)) or "...", "    ")
                yield f"class _Tools_{name}:\n{body}\n{name}: _Tools_{name}"
                continue
            try:
                doc = member.parameters.docs[0].replace("\\", "\\\\").replace('"', '\\"')
                head = f"{'@staticmethod' if in_class else ''}\nasync def {name}{self._signature(member)}:".lstrip()
                yield f"{head}\n{indent(f'{_QUOTES}{doc}{_QUOTES}', '    ')}" if doc else f"{head} ..."
            except ConfigError:
                yield f"{name}: {self._spell(Any)}"

    def _signature(self, tool: Tool) -> inspect.Signature:
        parameters = []
        for each in inspect.signature(tool.function).parameters.values():
            known = tool.parameters.named.get(each.name)
            kind = known.shape.kind if known else Any
            kind = get_args(kind)[0] if each.kind is each.VAR_POSITIONAL else kind
            optional = known and not known.required and each.kind is not each.VAR_POSITIONAL
            default = _Text("...") if optional else each.empty
            parameters.append(each.replace(annotation=_Text(self._spell(kind, given=True)), default=default))
        with suppress(ValueError):  # pydantic's Field lets a required argument follow an optional one.
            return inspect.Signature(parameters, return_annotation=_Text(self._spell(tool.returns.kind)))
        raise ConfigError("Python cannot spell this signature.")

    def _spell(self, kind: Any, *, given: bool = False) -> str:
        """A type that is `given` is an argument's, where text does for a path."""
        origin, parts = get_origin(kind), get_args(kind)
        if kind in (None, NoneType, ...):
            return "..." if kind is ... else "None"
        if origin is Annotated:
            return self._spell(parts[0], given=given)
        if origin in (Union, UnionType):
            return " | ".join(self._spell(part, given=given) for part in parts)
        if origin is Literal and all(type(part) in (str, int, bool, NoneType) for part in parts):
            return f"{self._named('typing', 'Literal')}[{', '.join(map(repr, parts))}]"
        if isinstance(origin, type) and parts and not any(isinstance(part, list) for part in parts):
            is_paths = given and origin is list and parts == (Path,)  # A list of one type is no list of two.
            head = self._named("typing", "Sequence") if is_paths else self._spell(origin)
            if not head.endswith(".Any"):
                return f"{head}[{', '.join(self._spell(part, given=is_paths) for part in parts)}]"
        if kind is Path:
            return self._named("pathlib", "Path") + f" | {self._spell(str)}" * given
        if isinstance(kind := origin or kind, type) and self._can_import(kind.__module__, kind.__qualname__):
            return self._named(kind.__module__, kind.__qualname__)
        return self._named("typing", "Any")

    def _can_import(self, module: str, name: str) -> bool:
        """A checker finds the modules in the project's folder, and no others."""
        parts = module.split(".")
        if parts[0] == "modules" and getattr(self._tools.modules.get(parts[1]), "origin", None) != "project":
            return False
        words = [*parts, *name.split(".")]
        return list(_spellable(words)) == words and hasattr(sys.modules.get(module), name.partition(".")[0])

    def _named(self, module: str, name: str) -> str:
        if module == "builtins" and name not in self._methods:
            return name
        self._imports.add(module)
        return f"{_alias(module)}.{name}"


_QUOTES = '"""'


def _alias(module: str) -> str:
    return f"_{module.replace('.', '_')}"


def _spellable(names: Iterable[str]) -> Iterator[str]:
    return (name for name in names if name.isidentifier() and not iskeyword(name))

"""Python tools. A file is imported only when one of its tools may be needed."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from axon.catalog.config import read_settings
from axon.catalog.exports import exports
from axon.catalog.files import LARGEST_FILE, read_text
from axon.catalog.imports import Globals, load_failure
from axon.catalog.modules import Disabled, Module, Modules
from axon.catalog.skills import Skills
from axon.contracts.tool import Tool
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.tracebacks import shorten
from axon.policy.rules import matches
from axon.toolbox.builtin import AXE_NAMES, MODULES
from axon.toolbox.mcp.server import Server

BUILT_IN = (*MODULES, "load_skill")
_FOR_MODELS = (*BUILT_IN, "call_agent", "find_tools")  # The last two are made for each agent.
_BUILT_IN_NAMES = (*_FOR_MODELS, *AXE_NAMES, *(f"builtin.{name}" for name in _FOR_MODELS))

# Finds more names than a file exports, never fewer, and works on a file that does not compile.
_DEFINES = re.compile(
    r"^(?:[^\S\n]*(?:async[ \t]+)?def[^\S\n]+(\w+)\b(?!\(\s*(?:self|cls)\b)|(\w+)[ \t]*[:=])", re.MULTILINE
)
_LISTS = re.compile(r"__all__[^\[(\n]*(?:\[str\][^\[(\n]*)?[\[(]([^\])]*)")


class Tools:
    """`files` are the namespaces: each is a Python file, a file of commands or a module."""

    def __init__(
        self, root: Path, modules: Modules, injected: Globals, route: Callable[..., Any], skills: Skills
    ) -> None:
        self._root, self._modules, self._injected, self._route, self._skills = root, modules, injected, route, skills
        self._built_in: dict[str, Tool] = {}
        self.servers: dict[str, Server] = {}
        self.loaded: dict[str, list[Tool] | ConfigError] = {}
        self._own = _listed(root / "src" / "tools")
        self.candidates: dict[str, list[str]] = {}
        for file, paths in self._own.items():
            for name in _may_export(file, paths[0]):
                self.candidates.setdefault(name, []).append(file)
        self.modules: dict[str, Module] = {}
        for name, module in modules.all.items():
            if name in (*self._own, *_BUILT_IN_NAMES, "builtin", "axon"):
                module.fault = f"its name is taken by {'src/tools' if name in self._own else 'Axon'}. Rename it."
                continue
            self.modules[name] = module
            if module.origin != "user" or name not in self.candidates:
                self.candidates.setdefault(name, []).append(name)
        self.files = dict.fromkeys([*self._own, *self.modules]).keys()
        modules.checks.append(self._load_module)

    def built_in(self, name: str) -> Tool:
        if name not in self._built_in:
            if name == "load_skill":
                self._built_in[name] = self._skills.tool()
            else:
                function = getattr(import_module(f"axon.toolbox.builtin.{MODULES[name]}"), name)
                aliases = (name, *(theirs for theirs, ours in AXE_NAMES.items() if ours == name))
                contract = function.__axon_contract__
                self._built_in[name] = Tool(f"builtin.{name}", name, function, function, contract, aliases)
        return self._built_in[name]

    def load(self, file: str) -> list[Tool]:
        if file in self.modules:
            self._modules.open(file)
        elif file not in self.loaded:
            try:
                self.loaded[file] = self._read(file, self._own[file], self._root)
            except ConfigError as error:
                self.loaded[file] = error
        if isinstance(found := self.loaded[file], ConfigError):
            raise ConfigError(str(found))
        return found

    def loadable(self, file: str) -> list[Tool]:
        with suppress(ConfigError):
            return self.load(file)
        return []

    def _load_module(self, module: Module) -> None:
        found: dict[str, Tool] = {}
        for file, paths in _listed(module.home / "tools").items():
            for tool in self._read(file, paths, module.folder):
                tool.id = tool.name = f"{module.name}.{tool.name}"
                tool.module = module.name
                if found.setdefault(tool.id, tool) is not tool:
                    raise ConfigError(f"{tool.place} and {found[tool.id].place} are both {tool.id}. Rename one.")
                tool.parameters  # noqa: B018 - It raises for a signature that cannot be read.
        self.loaded[module.name] = list(found.values())

    def _read(self, file: str, paths: list[str], home: Path) -> list[Tool]:
        path = Path(paths[0])
        if len(paths) > 1:
            raise ConfigError(f"{' and '.join(map(shorten, paths))} have the same name. Rename one.")
        if file == "builtin":
            raise ConfigError(f"{shorten(path)}: that name is for Axon's own tools. Rename the file.")
        if "." in file:
            raise ConfigError(f"{shorten(path)}: a tool file's name may hold no other dot. Rename it.")
        if path.suffix == ".toml":
            from axon.toolbox.commands import tool as command

            return list(command.tools(path, *read_settings(path, command.CommandFile), home))
        try:
            with redirect_stdout(sys.stderr):
                module = import_module(f"{self._injected.package_of(path.parent)}.{file}")
                return list(exports(file, module, self._route))
        except (Exception, SystemExit) as error:
            raise load_failure(path, error) from None

    def exported(self, name: str) -> list[Tool]:
        """The tools behind a global: a function, or the methods of an object. The project's shadow the built-in."""
        tools = [tool for file in self.candidates.get(name, ()) for tool in self.load(file)]
        own = [tool for tool in tools if tool.name.partition(".")[0] == name]
        return own or ([self.built_in(name)] if name in BUILT_IN else [])

    def is_taken(self, name: str) -> bool:
        """A project does not give way to a module of the user's."""
        if name in self.modules:
            return self.modules[name].origin != "user"
        return name in (*self.files, *self.servers, *_BUILT_IN_NAMES, "builtin", "axon") or (
            name in self.candidates and bool(self.exported(name))
        )

    def by_global(self, name: str) -> Tool:
        if name.partition(".")[0] in self.servers:
            return self.by_id(name)
        found = self.exported(name.partition(".")[0])
        if len({tool.id.partition(".")[0] for tool in found}) > 1:
            paths = (
                " or ".join(f"axon.tools.{tool.id}" for tool in found if tool.name == name) or "axon.tools.FILE.NAME"
            )
            raise ConfigError(f"More than one file in src/tools exports {name!r}. Rename one, or use {paths}.")
        return next((tool for tool in found if tool.name == name), None) or self._unknown(name)

    def by_id(self, id: str) -> Tool:
        return self._with_id(id) or self._unknown(id)

    def find(self, name: str) -> Tool:
        """By id, or else by global name."""
        return self._with_id(name) or self.by_global(name)

    def select(self, rule: str, *skipped: type[ConfigError]) -> Iterator[Tool]:
        """The tools that a name, glob or effect rule matches. One of the user's modules must be named."""
        for file in self.files_for(rule):
            if file in self.modules and self.modules[file].origin == "user" and file != rule.partition(".")[0]:
                continue
            with suppress(*skipped):
                yield from (tool for tool in self.load(file) if matches(rule, tool))

    def offered(self, rule: str) -> list[Tool]:
        """A built-in tool is offered only by its name, or by a rule that starts with `builtin.`."""
        if rule.startswith("builtin."):
            return [self.built_in(name) for name in BUILT_IN if fnmatchcase(f"builtin.{name}", rule)]
        if (own := list(self.select(rule, Disabled))) or rule not in (*BUILT_IN, *AXE_NAMES):
            return own
        # Under the name that the agent's prompt and skill use.
        return [replace(self.built_in(AXE_NAMES[rule]), name=rule) if rule in AXE_NAMES else self.built_in(rule)]

    def can_match(self, rule: str) -> bool:
        """A broken file might hold a match, and must not take down scripts that do not need it."""
        try:
            return any(fnmatchcase(name, rule) for name in _BUILT_IN_NAMES) or any(self.select(rule))
        except ConfigError:
            return True

    def suggest(self, name: str) -> str:
        own = [known for tool in self.select("*", ConfigError) for known in tool.names]
        return suggest(
            name,
            [
                *own,
                *(f"{server}.*" for server in self.servers),
                *(_BUILT_IN_NAMES if name.startswith("builtin") else BUILT_IN),
            ],
        )

    def files_for(self, rule: str) -> list[str]:
        head = rule.partition(".")[0]
        if rule.startswith("effect:") or re.search(r"[*?\[]", head):
            prefix = "" if rule.startswith("effect:") else re.split(r"[*?\[]", head)[0]
            return sorted({f for name, files in self.candidates.items() if name.startswith(prefix) for f in files})
        return self.candidates.get(head, [])

    def _with_id(self, id: str) -> Tool | None:
        file, dot, name = id.partition(".")
        if file in self.servers and name:
            return self.servers[file].tool(name)
        if file == "builtin" and name in BUILT_IN:
            return self.built_in(name)
        return next((tool for tool in self.load(file) if tool.id == id), None) if dot and file in self.files else None

    def _unknown(self, name: str) -> NoReturn:
        raise NotFound(f"No tool {clip(name)!r} in src/tools or built in. {self.suggest(name)}")


def _listed(folder: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if name.endswith((".py", ".toml")) and not name.startswith(("_", ".")):
            found.setdefault(name.rpartition(".")[0], []).append(f"{folder}/{name}")
    return found


def _may_export(file: str, path: str) -> set[str]:
    try:
        text = read_text(Path(path)) if path.endswith(".py") else ""
    except ConfigError:  # Its tools should still lead to the file, whose loading says what is wrong with it.
        text = ""
        with suppress(OSError), open(path, encoding="ascii", errors="ignore") as source:
            text = source.read(LARGEST_FILE).replace("\0", "")
    names = {function or variable for function, variable in _DEFINES.findall(text)}
    names = {name for name in names if not name.startswith("_")}
    if "__all__" in text:
        names.update(re.findall(r"\w+", " ".join(_LISTS.findall(text))))
    return names | {file}

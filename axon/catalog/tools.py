"""The project's tools, by name, id or rule. A file is imported only when one of its tools may be needed."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from axon.catalog.config import read_settings
from axon.catalog.exports import RouteFactory, exported_tools
from axon.catalog.files import LARGEST_FILE, read_text
from axon.catalog.imports import Globals, load_failure
from axon.catalog.modules import Disabled, Module, Modules
from axon.catalog.skills import Skills
from axon.contracts import intercept
from axon.contracts.tool import Tool, declared_contract
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.tracebacks import shorten
from axon.policy.rules import matches
from axon.toolbox.builtin import AXE_NAMES, MODULES
from axon.toolbox.mcp.server import Server

BUILT_IN = (*MODULES, "load_skill")
_FOR_MODELS = (*BUILT_IN, "call_agent", "find_tools")  # The last two are made for each agent.
_BUILT_IN_NAMES = (*_FOR_MODELS, *AXE_NAMES, *(f"builtin.{name}" for name in _FOR_MODELS))
_RESERVED = (*_BUILT_IN_NAMES, "builtin", "axon")

# Finds more names than a file exports, never fewer, and works on a file that does not compile.
_DEFINITION = re.compile(
    r"^(?:[^\S\n]*(?:async[ \t]+)?def[^\S\n]+(\w+)\b(?!\(\s*(?:self|cls)\b)|(\w+)[ \t]*[:=])", re.MULTILINE
)
_ALL_LIST = r"__all__[^\[(\n]*(?:\[str\][^\[(\n]*)?[\[(]([^\])]*)"


class Tools:
    """The index of a project's tools.

    A tool's id starts with a namespace, here called a file: a Python file, a TOML file of commands, or a module.
    """

    def __init__(
        self, root: Path, modules: Modules, injected: Globals, make_route: RouteFactory, skills: Skills
    ) -> None:
        self._root = root
        self._modules = modules
        self._injected = injected
        self._make_route = make_route
        self._skills = skills
        self._built_in: dict[str, Tool] = {}
        self._own = _tool_files(root / "src" / "tools")
        self.servers: dict[str, Server] = {}  # Filled in as the agents load.
        self.loaded: dict[str, list[Tool] | ConfigError] = {}  # By file.
        self.candidates: dict[str, list[str]] = {}  # For each global name, the files that may export it.
        self.modules: dict[str, Module] = {}
        for file, paths in self._own.items():
            for name in _may_export(file, paths[0]):
                self.candidates.setdefault(name, []).append(file)
        for module in modules.all.values():
            self._add_module(module)
        self.files = dict.fromkeys([*self._own, *self.modules]).keys()
        modules.checks.append(self._load_module)

    def _add_module(self, module: Module) -> None:
        name = module.name
        if name in self._own or name in _RESERVED:
            owner = "src/tools" if name in self._own else "Axon"
            module.fault = f"its name is taken by {owner}. Rename it."
            return
        self.modules[name] = module
        if module.origin != "user" or name not in self.candidates:
            self.candidates.setdefault(name, []).append(name)

    def built_in(self, name: str) -> Tool:
        if name not in self._built_in:
            self._built_in[name] = self._skills.tool() if name == "load_skill" else _import_built_in(name)
        return self._built_in[name]

    def load(self, file: str) -> list[Tool]:
        """A file's tools. One that cannot load is tried once, and raises the same error each time."""
        if file in self.modules:
            self._modules.open(file)
        elif file not in self.loaded:
            try:
                self.loaded[file] = self._read(file, self._own[file], self._root)
            except ConfigError as error:
                self.loaded[file] = error
        found = self.loaded[file]
        if isinstance(found, ConfigError):
            raise ConfigError(str(found))
        return found

    def loadable(self, file: str) -> list[Tool]:
        """A file's tools, or none if it cannot load."""
        with suppress(ConfigError):
            return self.load(file)
        return []

    def _load_module(self, module: Module) -> None:
        found: dict[str, Tool] = {}
        for file, paths in _tool_files(module.home / "tools").items():
            for tool in self._read(file, paths, module.folder):
                tool.id = tool.name = f"{module.name}.{tool.name}"
                tool.module = module.name
                if tool.id in found:
                    raise ConfigError(f"{tool.place} and {found[tool.id].place} are both {tool.id}. Rename one.")
                found[tool.id] = tool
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

            commands, where = read_settings(path, command.CommandFile)
            return list(command.tools(path, commands, where, home))
        try:
            with redirect_stdout(sys.stderr):
                module = import_module(f"{self._injected.package_of(path.parent)}.{file}")
                return exported_tools(file, module, self._make_route)
        except (Exception, SystemExit) as error:
            raise load_failure(path, error) from None

    def exported(self, name: str) -> list[Tool]:
        """The tools behind a global: a function, or the methods of an object. The project's shadow the built-in."""
        tools = [tool for file in self.candidates.get(name, ()) for tool in self.load(file)]
        own = [tool for tool in tools if tool.name.partition(".")[0] == name]
        if not own and name in BUILT_IN:
            return [self.built_in(name)]
        return own

    def is_taken(self, name: str) -> bool:
        """Whether a name is already a tool's or a namespace's. A module of the user's own gives way."""
        if name in self.modules:
            return self.modules[name].origin != "user"
        if name in self.files or name in self.servers or name in _RESERVED:
            return True
        return name in self.candidates and bool(self.exported(name))

    def by_global(self, name: str) -> Tool:
        """The tool that a script means by a name such as `send_email` or `kanban.list`."""
        head = name.partition(".")[0]
        if head in self.servers:
            return self.by_id(name)
        exported = self.exported(head)
        named = [tool for tool in exported if tool.name == name]
        files = {tool.id.partition(".")[0] for tool in exported}
        if len(files) > 1:
            paths = " or ".join(f"axon.tools.{tool.id}" for tool in named) or "axon.tools.FILE.NAME"
            raise ConfigError(f"More than one file in src/tools exports {name!r}. Rename one, or use {paths}.")
        return named[0] if named else self._raise_not_found(name)

    def by_function(self, function: object) -> Tool | None:
        """The loaded tool that was made of a function, which may since have been put behind an interceptor."""
        forms = (function, intercept.unwrap(function))
        files = (tools for tools in self.loaded.values() if isinstance(tools, list))
        return next((tool for tools in files for tool in tools if tool.function in forms), None)

    def by_id(self, id: str) -> Tool:
        return self._with_id(id) or self._raise_not_found(id)

    def find(self, name: str) -> Tool:
        """A tool by its id, or else by its global name."""
        return self._with_id(name) or self.by_global(name)

    def select(self, rule: str, *skipped: type[ConfigError]) -> Iterator[Tool]:
        """The tools that a name, glob or effect rule matches. One of the user's modules must be named.

        A file that fails to load with one of the `skipped` errors is passed over.
        """
        for file in self.files_for(rule):
            if file in self.modules and self.modules[file].origin == "user" and file != rule.partition(".")[0]:
                continue
            with suppress(*skipped):
                yield from (tool for tool in self.load(file) if matches(rule, tool))

    def offered(self, rule: str) -> list[Tool]:
        """The tools that a rule of an agent's `tools` offers. A built-in one needs its name, or `builtin.GLOB`."""
        if rule.startswith("builtin."):
            return [self.built_in(name) for name in BUILT_IN if fnmatchcase(f"builtin.{name}", rule)]
        if own := list(self.select(rule, Disabled)):
            return own
        if rule in AXE_NAMES:  # It is offered under the name that the agent's prompt and skill use.
            return [replace(self.built_in(AXE_NAMES[rule]), name=rule)]
        return [self.built_in(rule)] if rule in BUILT_IN else []

    def can_match(self, rule: str) -> bool:
        """Whether a rule may match a tool. A broken file might hold one, and must not stop what does not need it."""
        try:
            return any(fnmatchcase(name, rule) for name in _BUILT_IN_NAMES) or any(self.select(rule))
        except ConfigError:
            return True

    def suggest(self, name: str) -> str:
        """The remedy for a name that is no tool's: the nearest names."""
        own = [known for tool in self.select("*", ConfigError) for known in tool.names]
        servers = [f"{server}.*" for server in self.servers]
        built_in = _BUILT_IN_NAMES if name.startswith("builtin") else BUILT_IN
        return suggest(name, [*own, *servers, *built_in])

    def files_for(self, rule: str) -> list[str]:
        """The files that may hold a tool that the rule matches. None of them is loaded to find out."""
        head = rule.partition(".")[0]
        if rule.startswith("effect:"):
            prefix = ""
        elif wildcard := re.search(r"[*?\[]", head):
            prefix = head[: wildcard.start()]
        else:
            return self.candidates.get(head, [])
        return sorted({file for name, files in self.candidates.items() if name.startswith(prefix) for file in files})

    def _with_id(self, id: str) -> Tool | None:
        file, dot, name = id.partition(".")
        if file in self.servers and name:
            return self.servers[file].tool(name)
        if file == "builtin" and name in BUILT_IN:
            return self.built_in(name)
        if dot and file in self.files:
            return next((tool for tool in self.load(file) if tool.id == id), None)
        return None

    def _raise_not_found(self, name: str) -> NoReturn:
        raise NotFound(f"No tool {clip(name)!r} in src/tools or built in. {self.suggest(name)}")


def _import_built_in(name: str) -> Tool:
    """A built-in tool. Its module may define the dicts `ASSESSORS` and `PREVIEWS`, by tool name."""
    module = import_module(f"axon.toolbox.builtin.{MODULES[name]}")
    function = getattr(module, name)
    contract = declared_contract(function)
    assert contract
    axe_names = [theirs for theirs, ours in AXE_NAMES.items() if ours == name]
    return Tool(
        id=f"builtin.{name}",
        name=name,
        function=function,
        body=function,
        contract=contract,
        aliases=(name, *axe_names),
        assess=getattr(module, "ASSESSORS", {}).get(name),
        preview=getattr(module, "PREVIEWS", {}).get(name),
    )


def _tool_files(folder: Path) -> dict[str, list[str]]:
    """The paths in a `tools` folder, by name without the ending. Two under one name are an error when they load."""
    found: dict[str, list[str]] = {}
    if not folder.is_dir():
        return found
    for name in sorted(os.listdir(folder)):
        if name.endswith((".py", ".toml")) and not name.startswith(("_", ".")):
            found.setdefault(name.rpartition(".")[0], []).append(f"{folder}/{name}")
    return found


def _may_export(file: str, path: str) -> set[str]:
    """The global names that a file may export, judged from its text alone."""
    if not path.endswith(".py"):
        return {file}
    text = _text_to_scan(path)
    defined = {function or variable for function, variable in _DEFINITION.findall(text)}
    names = {name for name in defined if not name.startswith("_")}
    if "__all__" in text:
        names.update(re.findall(r"\w+", " ".join(re.findall(_ALL_LIST, text))))
    return names | {file}


def _text_to_scan(path: str) -> str:
    """A file's text, or what can be made of it. Its tools must lead to the file, whose loading says what is wrong."""
    with suppress(ConfigError):
        return read_text(Path(path))
    with suppress(OSError), open(path, encoding="ascii", errors="ignore") as source:
        return source.read(LARGEST_FILE).replace("\0", "")
    return ""

"""Makes the project's code importable as `src`, and gives its scripts and tools their globals."""

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from axon.catalog.files import read_text
from axon.catalog.modules import Module
from axon.catalog.open_files import flush_files
from axon.core.errors import ConfigError
from axon.core.project import aliases
from axon.core.tracebacks import place, shorten, summary

_RUNNING_MODULES: set[str] = set()  # The names that `module_for` has in use.
# At exit, Python closes files in order only in modules that something besides `sys.modules` still refers to.
# A flush is not enough for a file such as gzip's, which writes its end when it is closed.
_KEPT_UNTIL_EXIT: list[ModuleType] = []


class Globals:
    """The names that the project's code has without importing them: `axon`, the tools, and so on.

    They sit beside Python's built-ins, so an author's own definitions always win.
    """

    def __init__(self) -> None:
        self.names: dict[str, Any] = dict(vars(builtins))
        self.packages: dict[Path, str] = {}  # The folders of the code that gets them, with their import names.

    def package_of(self, folder: Path) -> str:
        """The import name of a folder, such as `src.tools`."""
        if folder not in self.packages:
            self.packages[folder] = f"{self.package_of(folder.parent)}.{folder.name}"
        return self.packages[folder]

    def add(self, names: Mapping[str, object]) -> None:
        """Adds names. The first to claim a name keeps it."""
        for name, value in names.items():
            self.names.setdefault(name, value)

    def inject(self, module: ModuleType) -> None:
        """Makes these names the built-ins of a module that has not run yet."""
        vars(module)["__builtins__"] = self.names


class _ToolLoader(aliases.AliasLoader):
    """Imports a file of a `tools` folder. One whose name starts with `_` is a helper, and gets no globals."""

    def __init__(self, injected: Globals, fullname: str, path: str) -> None:
        super().__init__(fullname, path)
        self._injected = injected

    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode misses an edit that keeps the size and falls in the same second.
        return compile(read_text(Path(self.path)), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        if not Path(self.path).name.startswith("_"):
            self._injected.inject(module)
        super().exec_module(module)


def _loader_in_src(injected: Globals, fullname: str, path: str) -> SourceFileLoader:
    """`src/resources.py` gets the globals too, whoever imports it first."""
    if Path(path).name == "resources.py":
        return _ToolLoader(injected, fullname, path)
    return aliases.AliasLoader(fullname, path)


@contextmanager
def importable(root: Path, modules: Sequence[Module], injected: Globals, until_exit: bool) -> Iterator[None]:
    """Makes `src`, `server` and each `modules.NAME` importable, inside the block or else `until_exit` of the process.

    The root stays off `sys.path`, where a file such as `json.py` would shadow a library.
    """
    tops = ["src", "server", "modules"] if modules else ["src", "server"]
    if (root / "evals").is_dir():
        tops.append("evals")
    names = {top: aliases.alias_of(top) if _is_hosts(top, root) else top for top in tops}
    packages = {names[top]: root / top for top in tops}
    packages |= {f"{names['modules']}.{module.name}": module.folder for module in modules}
    tool_folders = [home / "tools" for home in (root / "src", *(module.home for module in modules))]

    earlier = _evict(packages)
    shared = _shareable(earlier, packages, tool_folders)
    sys.modules.update(shared)
    for name, folder in packages.items():
        sys.modules.setdefault(name, _new_package(name, folder))
        injected.packages[folder] = name
    loader: Any = partial(_ToolLoader, injected)
    for tools in map(str, tool_folders):
        sys.path_importer_cache[tools] = FileFinder(tools, (loader, [".py"]))
    src = str(root / "src")
    sys.path_importer_cache[src] = FileFinder(
        src,
        (ExtensionFileLoader, EXTENSION_SUFFIXES),
        (partial(_loader_in_src, injected), [".py"]),  # type: ignore[arg-type]
    )

    aliased = [name for top, name in names.items() if name != top]
    for name in aliased:
        aliases.fall_back_to_host(sys.modules[name])
    try:
        with aliases.leading_imports(injected.names) if aliased else nullcontext():
            yield
    finally:
        loaded = _evict(packages)
        own = {name: module for name, module in loaded.items() if name not in shared}
        for python_module in own.values():
            flush_files(python_module)
        if until_exit:
            sys.modules.update(loaded)
            _KEPT_UNTIL_EXIT.extend(loaded.values())
        else:
            sys.modules.update(earlier)
            _detach(own, shared)


def _is_hosts(name: str, root: Path) -> bool:
    """Whether the name is that of a module of the program around the project, loaded yet or not.

    A folder beside an axon.toml is a project's, as is the original of a copy that is being tested.
    """
    if module := sys.modules.get(name):
        folders = getattr(module, "__path__", None)
    elif spec := find_spec(name):
        folders = spec.submodule_search_locations
    else:
        return False
    parents = [Path(folder).parent for folder in folders or ()]
    return not any(parent == root or (parent / "axon.toml").is_file() for parent in parents)


def _shareable(
    earlier: Mapping[str, ModuleType], packages: Mapping[str, Path], tool_folders: Sequence[Path]
) -> dict[str, ModuleType]:
    """What a program in the project's own folder has imported already, so that both have the same objects.

    Nothing is shared once it has imported a tool: whatever refers to that one would call it past the gate.
    """
    files = [getattr(module, "__file__", None) for module in earlier.values()]
    if any(file and Path(file).resolve().parent in tool_folders for file in files):
        return {}
    in_same_folder = [
        name
        for name, folder in packages.items()
        if folder in [Path(each).resolve() for each in getattr(earlier.get(name), "__path__", ())]
    ]
    return {name: module for name, module in earlier.items() if name.partition(".")[0] in in_same_folder}


def _new_package(name: str, folder: Path) -> ModuleType:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return module_from_spec(spec)


def _evict(packages: Mapping[str, Path]) -> dict[str, ModuleType]:
    """Makes the import system forget some packages and their folders. Returns the modules that it had loaded."""
    prefixes = tuple(f"{folder}/" for folder in packages.values())
    for folder in list(sys.path_importer_cache):
        if f"{folder}/".startswith(prefixes):
            del sys.path_importer_cache[folder]
    inside = tuple(f"{package}." for package in packages)
    names = [name for name in sys.modules if name in packages or name.startswith(inside)]
    return {name: sys.modules.pop(name) for name in names}


def _detach(evicted: Mapping[str, ModuleType], kept: Mapping[str, ModuleType]) -> None:
    """Takes evicted modules off the packages that stay, where `from src import NAME` would still find them."""
    for name, module in evicted.items():
        parent, _, child = name.rpartition(".")
        if parent in kept and vars(kept[parent]).get(child) is module:
            delattr(kept[parent], child)


@contextmanager
def module_for(path: Path, injected: Globals) -> Iterator[dict[str, Any]]:
    """The globals of a new module for `path`, which is in `sys.modules`, as dataclasses and pickles need.

    Its name is the same from run to run, so that a pickle still loads, unless another run has that name now.
    """
    package = injected.package_of(path.parent)
    usual_name = f"{package}.{path.stem}-run"
    module = ModuleType(usual_name)
    name = f"{usual_name}-{id(module)}" if usual_name in _RUNNING_MODULES else usual_name
    module.__name__ = name
    module.__file__ = str(path)
    module.__package__ = package
    injected.inject(module)
    sys.modules[name] = module
    _RUNNING_MODULES.add(name)
    try:
        yield vars(module)
    finally:
        _RUNNING_MODULES.discard(name)
        flush_files(module)
        if name != usual_name:
            sys.modules.pop(name, None)


def load_module(path: Path, injected: Globals) -> dict[str, Any]:
    """The globals of a file that Axon runs for its definitions."""
    with module_for(path, injected) as names, redirect_stdout(sys.stderr):
        try:
            exec(compile(read_text(path), str(path), "exec", dont_inherit=True), names)
        except (Exception, SystemExit) as error:
            raise load_failure(path, error) from None
    return names


def compile_async(source: str | ast.Module, path: Path, flags: int = 0) -> Any:
    """Compiles source that may use `await` at its top level."""
    return compile(source, str(path), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | flags, dont_inherit=True)


def load_failure(path: Path, error: BaseException) -> ConfigError:
    """The error to show for a file that raised while it loaded: the place, the cause and a remedy."""
    if isinstance(error, ConfigError) and not place(error):
        return error
    remedy = "Fix that line."
    if isinstance(error, ModuleNotFoundError) and error.name:
        remedy = f"Install it for {sys.executable}. If it is your own, put its folder on PYTHONPATH."
        if (path.parent / f"{error.name}.py").exists():
            remedy = "Import a neighbour as `from .NAME import ...` or `from src.NAME import ...`."
        elif error.name.partition(".")[0] in ("src", "server", "modules"):
            remedy = (
                "The project has no such file. If it is a module of the program that embeds the project, "
                "install that program or put its folder on PYTHONPATH."
            )
    name = shorten(path)
    where = place(error) or name
    subject = "" if where.startswith(name) else f" {name} cannot load:"
    return ConfigError(f"{where}:{subject} {summary(error).rstrip('.')}. {remedy}")

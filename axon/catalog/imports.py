"""Makes the project's code importable as `src`, and gives its scripts and tools their globals."""

import ast
import builtins
import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from io import BufferedIOBase, TextIOBase
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from axon.catalog.files import read_text
from axon.core.errors import ConfigError
from axon.core.tracebacks import place, shorten, summary

if TYPE_CHECKING:
    from axon.catalog.modules import Module

GATED = "__axon_gated__"


class Globals:
    """Injected names sit beside Python's built-ins, so an author's own definitions always win."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = dict(vars(builtins))
        self.packages: dict[Path, str] = {}  # The folders of the code that gets them, with their import names.

    def package_of(self, folder: Path) -> str:
        if folder not in self.packages:
            self.packages[folder] = f"{self.package_of(folder.parent)}.{folder.name}"
        return self.packages[folder]

    def add(self, names: Mapping[str, object]) -> None:
        """The first to claim a name keeps it."""
        for name, value in names.items():
            self.names.setdefault(name, value)

    def give(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.names


@contextmanager
def importable(root: Path, modules: Sequence["Module"], injected: Globals, for_good: bool) -> Iterator[None]:
    """The root stays off `sys.path`, where a file such as `json.py` would shadow a library."""

    def is_tool_file(path: str) -> bool:
        return not Path(path).name.startswith("_")

    class ToolLoader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            # Cached bytecode misses an edit that keeps the size and falls in the same second.
            source = read_text(Path(self.path))
            gated = (
                _gate_siblings(ast.parse(source, self.path))
                if is_tool_file(self.path) and "await" in source
                else source
            )
            return compile(gated, self.path, "exec", dont_inherit=True)

        def exec_module(self, module: ModuleType) -> None:
            if is_tool_file(self.path):
                injected.give(module)
            super().exec_module(module)

    def evict() -> dict[str, ModuleType]:
        ours = [name for name in sys.modules if name.partition(".")[0] in folders]
        homes = tuple(f"{folder}/" for folder in folders.values())
        for folder in [folder for folder in sys.path_importer_cache if f"{folder}/".startswith(homes)]:
            del sys.path_importer_cache[folder]
        return {name: sys.modules.pop(name) for name in ours}

    folders = {name: root / name for name in ("src", "server", *["modules"] * bool(modules))}
    folders |= {module.package: module.folder for module in modules}
    displaced = evict()  # A program that embeds the project may have a `src` of its own.
    for package, folder in folders.items():
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package], injected.packages[folder] = module_from_spec(spec), package
    for home in (root / "src", *(module.home for module in modules)):
        tools = str(home / "tools")
        sys.path_importer_cache[tools] = FileFinder(tools, (ToolLoader, [".py"]))
    try:
        yield
    finally:
        loaded = evict()
        for each in loaded.values():
            _flush_files(each)
        sys.modules.update(loaded if for_good else displaced)
        if for_good:
            # At exit, Python closes things in order only in modules that something else still refers to.
            keeper: list[object] = [loaded]
            keeper.append(keeper)


def _gate_siblings(tree: ast.Module) -> ast.Module:
    """Lets a tool await a sync tool of its own file, as it would any other: `await f()` becomes `await GATED(f)()`."""
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Await) and isinstance(call := node.value, ast.Call):
            if getattr(call.func, "id", getattr(call.func, "attr", None)) in defined:
                call.func = ast.Call(ast.Name(GATED, ast.Load()), [call.func], [])
    return ast.fix_missing_locations(tree)


_RUNNING: set[str] = set()


@contextmanager
def module_for(path: Path, injected: Globals) -> Iterator[dict[str, Any]]:
    """The globals of a new module for `path`, which is in `sys.modules`, as dataclasses and pickles need."""
    package = injected.package_of(path.parent)
    module = ModuleType(usual := f"{package}.{path.stem}-run")
    name = module.__name__ = f"{usual}-{id(module)}" if usual in _RUNNING else usual
    module.__file__, module.__package__ = str(path), package
    injected.give(module)
    sys.modules[name] = module
    _RUNNING.add(name)
    try:
        yield vars(module)
    finally:
        _RUNNING.discard(name)
        _flush_files(module)
        if name != usual:
            sys.modules.pop(name, None)


def load_module(path: Path, injected: Globals) -> dict[str, Any]:
    """The globals of a file that Axon runs for its definitions."""
    with module_for(path, injected) as names, redirect_stdout(sys.stderr):
        try:
            exec(compile(read_text(path), str(path), "exec", dont_inherit=True), names)
        except (Exception, SystemExit) as error:
            raise load_failure(path, error) from None
    return names


def _flush_files(module: ModuleType) -> None:
    """The collector may close a dropped module's open files from the inside out, which loses their buffers."""
    level = [value for name, value in vars(module).items() if not name.startswith("__")]
    for _ in range(4):
        level = [value for value in level[:10_000] if not isinstance(value, ModuleType | FunctionType | type)]
        for file in (value for value in level if isinstance(value, BufferedIOBase | TextIOBase)):
            with suppress(ValueError, OSError):
                file.flush()
        level = gc.get_referents(*(v for v in level if not isinstance(v, list | dict | set) or len(v) <= 1000))


def compile_async(source: str | ast.Module, path: Path, flags: int = 0) -> Any:
    return compile(source, str(path), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | flags, dont_inherit=True)


def load_failure(path: Path, error: BaseException) -> ConfigError:
    if isinstance(error, ConfigError) and not place(error):
        return error
    remedy = "Fix that line."
    if isinstance(error, ModuleNotFoundError) and error.name:
        remedy = f"Install it for {sys.executable}."
        if error.name.startswith("src") or (path.parent / f"{error.name}.py").exists():
            remedy = "Import a neighbour as `from .NAME import ...` or `from src.NAME import ...`."
    where, name = place(error) or shorten(path), shorten(path)
    subject = "" if where.startswith(name) else f" {name} cannot load:"
    return ConfigError(f"{where}:{subject} {summary(error).rstrip('.')}. {remedy}")

"""Modules: folders of tools, scripts, prompts and skills under one name, which load whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from msgspec import Struct

from axon.catalog.config import Where, read_settings, user_folder
from axon.catalog.files import FileIndex
from axon.core.errors import ConfigError, NotFound, clip, suggest
from axon.core.secrets.masking import Secrets
from axon.core.tracebacks import shorten

ENTRY_POINT_GROUP = "axon.modules"
_MARKERS = ("module.toml", "tools", "src/tools", "src/scripts", "src/prompts", "src/skills")


class Disabled(ConfigError):
    """The operator has switched the module off."""


class Manifest(Struct, frozen=True):
    """The contents of `module.toml`."""

    description: str = ""
    secrets: tuple[str, ...] = ()


class Module(Struct, eq=False):
    """One module, and whether it can load."""

    name: str
    origin: Literal["project", "package", "user"]
    folder: Path
    manifest: Manifest = Manifest()
    fault: str | None = None  # Why it cannot load.
    checked: bool = False  # Whether its files have been loaded.

    @property
    def home(self) -> Path:
        """The folder that holds `tools` and the rest."""
        return self.folder / "src" if (self.folder / "src").is_dir() else self.folder


class Modules:
    """The modules that a project can see. Its own come first, then installed ones, then the user's."""

    def __init__(
        self, root: Path, named: tuple[str, ...], where: Where, secrets: Secrets, disabled: Callable[[], frozenset[str]]
    ) -> None:
        """`named` are the installed ones that the settings ask for."""
        self.checks: list[Callable[[Module], object]] = []  # Each loads a module's files of one kind.
        self.all: dict[str, Module] = {}
        self.shadowed: list[Module] = []
        self._disabled = disabled
        own = list(_in_folder(root / "modules", "project"))
        own_names = {module.name for module in own}
        installed = [_installed(name, where) for name in named if name not in own_names]
        users = _in_folder(user_folder("CONFIG") / "modules", "user")
        for module in (*own, *installed, *users):
            if self.all.setdefault(module.name, module) is not module:
                self.shadowed.append(module)
            elif not module.fault:
                try:
                    _read_manifest(module, secrets)
                except ConfigError as error:
                    module.fault = str(error)

    def disabled(self) -> frozenset[str]:
        """The names that the operator has switched off. With no modules, the log is not opened to ask."""
        return self._disabled() if self.all else frozenset()

    def get(self, name: str) -> Module:
        if name not in self.all:
            raise NotFound(f"There is no module {clip(name)!r}. {suggest(name, self.all)}")
        return self.all[name]

    def open(self, name: str) -> Module:
        """A module that is ready for use. The first use of any part of it loads every part."""
        module = self.get(name)
        if name in self.disabled():
            raise Disabled(f"The module {name!r} is disabled. To use it again: axon enable {name}")
        if not module.checked and not module.fault:
            module.checked = True
            try:
                for check in self.checks:
                    check(module)
            except ConfigError as error:
                module.fault = str(error)
        if module.fault:
            raise ConfigError(f"The module {name!r} cannot load: {module.fault}")
        return module

    def usable(self) -> Iterator[Module]:
        """The modules that are enabled and can load."""
        for name in self.all:
            with suppress(ConfigError):
                yield self.open(name)


class ModuleFileIndex(FileIndex):
    """The project's files of one kind and, as `MODULE/NAME`, those of its modules. The project's come first."""

    def __init__(self, root: Path, modules: Modules, ending: str, noun: str, hidden: tuple[str, ...] = (".",)) -> None:
        super().__init__(root / "src" / f"{noun}s", ending, noun, hidden)
        self._modules = modules

    def of(self, module: Module) -> FileIndex:
        """The index of one module's files of this kind."""
        return FileIndex(module.home / self.folder.name, self._ending, self._noun, self._hidden)

    def names(self) -> list[str]:
        theirs = (f"{module.name}/{name}" for module in self._modules.usable() for name in self.of(module).names())
        return list(dict.fromkeys([*super().names(), *theirs]))

    def lookup(self, name: str) -> Path | None:
        if own := super().lookup(name):
            return own
        module_name, _, rest = str(name).partition("/")
        if not rest or module_name not in self._modules.all:
            return None
        return self.of(self._modules.open(module_name)).lookup(rest)


def _in_folder(folder: Path, origin: Literal["project", "user"]) -> Iterator[Module]:
    """The modules in a folder. `modules` is a common name, so only what looks like one of ours counts."""
    if not folder.is_dir():
        return
    for name in sorted(os.listdir(folder)):
        markers = (folder / name / marker for marker in _MARKERS)
        if not name.startswith(("_", ".")) and any(map(os.path.exists, markers)):
            yield Module(name, origin, folder / name)


def _installed(name: str, where: Where) -> Module:
    """An installed package's module. No code runs yet, unless the entry point names a package inside another."""
    from importlib.metadata import entry_points

    points = entry_points(group=ENTRY_POINT_GROUP)
    remedy = suggest(name, points.names)
    fault = f"no installed package has it in the entry point group {ENTRY_POINT_GROUP}. {remedy}"
    if name in points.names:
        fault = f"its entry point, {points[name].value!r}, is not a package. Reinstall it, or tell its author."
        with suppress(Exception):
            spec = find_spec(points[name].module)
            if spec and spec.submodule_search_locations:
                return Module(name, "package", Path(next(iter(spec.submodule_search_locations))))
    return Module(name, "package", Path(os.devnull), fault=f"{where(('modules',))}: {fault}")


def _read_manifest(module: Module, secrets: Secrets) -> None:
    """Reads and checks `module.toml`. Its secrets are redacted from the start, even if the module is never used."""
    folder = shorten(module.folder)
    if "." in module.name:
        raise ConfigError(f"{folder}: a module's name may hold no dot. Rename the folder.")
    if (module.folder / "axon.toml").exists():
        raise ConfigError(f"{folder}/axon.toml would make it a project. A module's settings go in module.toml.")
    path = module.folder / "module.toml"
    if path.exists():
        module.manifest = read_settings(path, Manifest)[0]
    values = {name: os.environ.get(name, "").strip() for name in module.manifest.secrets}
    for name, value in values.items():
        secrets.add(name, value)
    if missing := [name for name, value in values.items() if not value]:
        raise ConfigError(f"{folder}/module.toml needs {', '.join(missing)}. Set that in .env or the environment.")

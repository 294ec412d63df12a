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

GROUP = "axon.modules"
_SIGNS = ("module.toml", "tools", "src/tools", "src/scripts", "src/prompts", "src/skills")


class Disabled(ConfigError):
    """The operator has switched the module off."""


class Manifest(Struct, frozen=True):
    """`module.toml`."""

    description: str = ""
    secrets: tuple[str, ...] = ()


class Module(Struct, eq=False):
    name: str
    origin: Literal["project", "package", "user"]
    folder: Path
    manifest: Manifest = Manifest()
    fault: str | None = None
    checked: bool = False

    @property
    def home(self) -> Path:
        """The folder that holds `tools` and the rest."""
        return self.folder / "src" if (self.folder / "src").is_dir() else self.folder

    @property
    def package(self) -> str:
        return f"modules.{self.name}"


class Modules:
    def __init__(
        self, root: Path, named: tuple[str, ...], where: Where, secrets: Secrets, disabled: Callable[[], frozenset[str]]
    ) -> None:
        """`named` are the installed ones that the settings ask for."""
        self.checks: list[Callable[[Module], object]] = []  # Each kind of file adds its own.
        self.all: dict[str, Module] = {}
        self.shadowed: list[Module] = []
        self._disabled = disabled
        own = list(_in_folder(root / "modules", "project"))
        installed = (_installed(name, where) for name in named if all(name != module.name for module in own))
        for module in (*own, *installed, *_in_folder(user_folder("CONFIG") / "modules", "user")):
            if self.all.setdefault(module.name, module) is not module:
                self.shadowed.append(module)
            elif not module.fault:
                try:
                    _read_manifest(module, secrets)
                except ConfigError as error:
                    module.fault = str(error)

    def disabled(self) -> frozenset[str]:
        return self._disabled() if self.all else frozenset()

    def get(self, name: str) -> Module:
        if name not in self.all:
            raise NotFound(f"There is no module {clip(name)!r}. {suggest(name, self.all)}")
        return self.all[name]

    def open(self, name: str) -> Module:
        """The first use of any part of it loads every part."""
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
        for name in self.all:
            with suppress(ConfigError):
                yield self.open(name)


class ModuleFileIndex(FileIndex):
    """The project's files of one kind and, as `MODULE/NAME`, those of its modules. The project's come first."""

    def __init__(self, root: Path, modules: Modules, ending: str, noun: str, hidden: tuple[str, ...] = (".",)) -> None:
        super().__init__(root / "src" / f"{noun}s", ending, noun, hidden)
        self._modules = modules

    def of(self, module: Module) -> FileIndex:
        return FileIndex(module.home / self.folder.name, self._ending, self._noun, self._hidden)

    def names(self) -> list[str]:
        theirs = (f"{module.name}/{name}" for module in self._modules.usable() for name in self.of(module).names())
        return list(dict.fromkeys([*super().names(), *theirs]))

    def lookup(self, name: str) -> Path | None:
        head, _, rest = str(name).partition("/")
        if (own := super().lookup(name)) or not rest or head not in self._modules.all:
            return own
        return self.of(self._modules.open(head)).lookup(rest)


def _in_folder(folder: Path, origin: Literal["project", "user"]) -> Iterator[Module]:
    """`modules` is a common name, so a folder there counts only if it looks like one of ours."""
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        signs = (folder / name / sign for sign in _SIGNS)
        if not name.startswith(("_", ".")) and any(map(os.path.exists, signs)):
            yield Module(name, origin, folder / name)


def _installed(name: str, where: Where) -> Module:
    """None of its own code runs yet, unless the entry point names a package inside another."""
    from importlib.metadata import entry_points

    points = entry_points(group=GROUP)
    fault = f"no installed package has it in the entry point group {GROUP}. {suggest(name, points.names)}"
    if name in points.names:
        fault = f"its entry point, {points[name].value!r}, is not a package. Reinstall it, or tell its author."
        with suppress(Exception):
            spec = find_spec(points[name].module)
            if spec and spec.submodule_search_locations:
                return Module(name, "package", Path(next(iter(spec.submodule_search_locations))))
    return Module(name, "package", Path(os.devnull), fault=f"{where(('modules',))}: {fault}")


def _read_manifest(module: Module, secrets: Secrets) -> None:
    """Its secrets are hidden from the start, whether or not it is ever used."""
    folder = shorten(module.folder)
    if "." in module.name:
        raise ConfigError(f"{folder}: a module's name may hold no dot. Rename the folder.")
    if (module.folder / "axon.toml").exists():
        raise ConfigError(f"{folder}/axon.toml would make it a project. A module's settings go in module.toml.")
    if (path := module.folder / "module.toml").exists():
        module.manifest = read_settings(path, Manifest)[0]
    for name in module.manifest.secrets:
        secrets.add(name, os.environ.get(name, "").strip())
    if missing := [name for name in module.manifest.secrets if not os.environ.get(name, "").strip()]:
        raise ConfigError(f"{folder}/module.toml needs {', '.join(missing)}. Set that in .env or the environment.")

"""The project's scripts."""

from pathlib import Path

from axon.catalog.files import read_text
from axon.catalog.imports import Globals
from axon.catalog.modules import Module, ModuleFileIndex, Modules
from axon.catalog.script_source import Script
from axon.contracts.parameters import Parameters
from axon.contracts.returns import Returns


class Scripts:
    """The scripts of a project and its modules. A file is compiled again when its text changes."""

    def __init__(self, root: Path, modules: Modules, injected: Globals) -> None:
        self.index = ModuleFileIndex(root, modules, ".py", "script", hidden=(".", "_"))
        self._injected = injected
        self._compiled: dict[Path, Script] = {}
        modules.checks.append(self._check)

    def _check(self, module: Module) -> None:
        for name in self.index.of(module).names():
            self.parameters(self.get(f"{module.name}/{name}"))

    def get(self, name: str) -> Script:
        path = self.index.find(name)
        source = read_text(path)
        script = self._compiled.get(path)
        if script is None or script.source != source:
            script = self._compiled[path] = Script(name.removesuffix(".py"), path, source)
        return script

    def parameters(self, script: Script) -> Parameters:
        if script.parameters is None:
            from axon.catalog.script_args import read_parameters

            script.parameters = read_parameters(script, self._injected)
        return script.parameters

    def returns(self, script: Script) -> Returns:
        if script.returns is None:
            from axon.catalog.script_args import read_returns

            script.returns = read_returns(script, self._injected)
        return script.returns

    def description(self, script: Script) -> str:
        """The file's docstring, or else that of its `main`."""
        if script.description or not script.main:
            return script.description
        return self.parameters(script).docs[0]

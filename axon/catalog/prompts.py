"""Prompts: Markdown files with optional front matter. Jinja and YAML load only for files that use them."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from axon.catalog.config import locator
from axon.catalog.files import read_text
from axon.catalog.front_matter import front_matter
from axon.catalog.modules import Module, ModuleFileIndex, Modules
from axon.contracts.parse import parse
from axon.contracts.validator import Schema
from axon.core.errors import ConfigError
from axon.core.json import to_jsonable

if TYPE_CHECKING:
    from axon.catalog.jinja import Templates


class Header(Struct, frozen=True):
    description: str | None = None
    vars: dict[str, Any] | None = None


class Prompt:
    def __init__(self, path: Path, source: str) -> None:
        self.path, self.source = path, source
        data, start = front_matter(path, source)
        self.header = parse(data, Header, locator(path, source[:start]))
        self.body, self.first_line = source[start:], source.count("\n", 0, start) + 1
        self.is_template = bool(re.search(r"\{[{%#]", self.body))


class Prompts:
    def __init__(self, root: Path, modules: Modules, find_tool: Callable[[str], object]) -> None:
        self.index = ModuleFileIndex(root, modules, ".md", "prompt")
        self._find_tool = find_tool
        self._parsed: dict[Path, Prompt] = {}
        modules.checks.append(self._check)

    def _check(self, module: Module) -> None:
        for name in self.index.of(module).names():
            self.schema(self.get(f"{module.name}/{name}"))

    def get(self, name: str) -> Prompt:
        return self.at(self.index.find(name))

    def at(self, path: Path) -> Prompt:
        source, prompt = read_text(path), self._parsed.get(path)
        if prompt is None or prompt.source != source:
            prompt = self._parsed[path] = Prompt(path, source)
        return prompt

    async def render(self, prompt: Prompt, variables: Mapping[str, object]) -> str:
        if not prompt.is_template:
            return prompt.body.strip()
        return (await self._templates.render(prompt, deepcopy(self._defaults(prompt)) | dict(variables))).strip()

    def schema(self, prompt: Prompt) -> Schema:
        """Its variables. One that only an included file reads may be set by the file that includes it."""
        found = [self._templates.variables(member) if member.is_template else {} for member in self._family(prompt)]
        fields: Schema = {name: {} for names in found for name in names}
        defaults = {name: {"default": to_jsonable(value)} for name, value in self._defaults(prompt).items()}
        required = [name for name, needed in found[0].items() if needed and name not in defaults]
        return {"type": "object", "properties": fields | defaults, "required": required}

    def _defaults(self, prompt: Prompt) -> dict[str, Any]:
        return {key: value for p in reversed(self._family(prompt)) for key, value in (p.header.vars or {}).items()}

    def digest(self, prompt: Prompt) -> str:
        """Changes when the prompt is edited, or a file that it includes."""
        return sha256("\0".join(member.source for member in self._family(prompt)).encode()).hexdigest()[:16]

    def _family(self, prompt: Prompt) -> list[Prompt]:
        """The prompt, then all that it includes by a fixed name. Rendering reports one that is missing."""
        family = [prompt]
        for member in family:
            for name in self._templates.includes(member) if member.is_template else ():
                with suppress(ConfigError):
                    if (included := self.get(name)) not in family:
                        family.append(included)
        return family

    @cached_property
    def _templates(self) -> "Templates":
        from axon.catalog.jinja import Templates

        return Templates(self.get, self._find_tool)

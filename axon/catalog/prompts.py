"""Prompts: Markdown files with optional front matter. Jinja and YAML load only for files that use them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axon.catalog.files import read_text
from axon.catalog.markdown.prompt import Prompt as Prompt
from axon.catalog.modules import Module, ModuleFileIndex, Modules
from axon.contracts.validator import Schema
from axon.core.errors import ConfigError
from axon.core.json import to_jsonable

if TYPE_CHECKING:
    from axon.catalog.markdown.jinja import Templates


class Prompts:
    """The prompts of a project and its modules. A file is parsed again when its text changes."""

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
        """The prompt in any file, such as `src/boot.md`."""
        source = read_text(path)
        prompt = self._parsed.get(path)
        if prompt is None or prompt.source != source:
            prompt = self._parsed[path] = Prompt(path, source)
        return prompt

    async def render(self, prompt: Prompt, variables: Mapping[str, object]) -> str:
        if not prompt.is_template:
            return prompt.body.strip()
        defaults = deepcopy(self._defaults(prompt))  # A template can change a list or a dict.
        text = await self._templates.render(prompt, defaults | dict(variables))
        return text.strip()

    def schema(self, prompt: Prompt) -> Schema:
        """The schema of its variables. One that only an included file reads is optional: the includer may set it."""
        by_file = [self._variables(member) for member in self._with_includes(prompt)]
        fields: Schema = {name: {} for names in by_file for name in names}
        defaults = {name: {"default": to_jsonable(value)} for name, value in self._defaults(prompt).items()}
        required = [name for name, needed in by_file[0].items() if needed and name not in defaults]
        return {"type": "object", "properties": fields | defaults, "required": required}

    def _variables(self, prompt: Prompt) -> dict[str, bool]:
        return self._templates.variables(prompt) if prompt.is_template else {}

    def _defaults(self, prompt: Prompt) -> dict[str, Any]:
        """The `vars` of the prompt and of its includes. Its own win."""
        defaults: dict[str, Any] = {}
        for member in reversed(self._with_includes(prompt)):
            defaults |= member.header.vars or {}
        return defaults

    def digest(self, prompt: Prompt) -> str:
        """A hash that changes when the prompt is edited, or a file that it includes."""
        return sha256("\0".join(member.source for member in self._with_includes(prompt)).encode()).hexdigest()[:16]

    def mentions(self, prompt: Prompt, text: str) -> bool:
        """Whether the text is in the prompt's source, or in that of a file that it includes."""
        return any(text in member.source for member in self._with_includes(prompt))

    def _with_includes(self, prompt: Prompt) -> list[Prompt]:
        """The prompt, then all that it includes by a fixed name. Rendering reports one that is missing."""
        prompts = [prompt]
        for member in prompts:  # The list grows as includes are found.
            if not member.is_template:
                continue
            for name in self._templates.includes(member):
                with suppress(ConfigError):
                    included = self.get(name)
                    if included not in prompts:
                        prompts.append(included)
        return prompts

    @cached_property
    def _templates(self) -> "Templates":
        from axon.catalog.markdown.jinja import Templates

        return Templates(self.get, self._find_tool)

"""Strict Jinja, with errors that name the prompt's own file and line."""

import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.utils import missing

from axon.core.errors import AxonError, ConfigError, NotFound
from axon.core.json import to_jsonable
from axon.core.tracebacks import shorten, summary

if TYPE_CHECKING:
    from axon.catalog.prompts import Prompt

_GUARDS = ("defined", "undefined", "default", "d")


class _Missing(jinja2.StrictUndefined):
    __repr__ = jinja2.StrictUndefined.__str__  # Or else it would pass unnoticed inside a list.


class _Environment(jinja2.Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the key of that name where there is one, not the dict's method."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


class _Context(Context):
    find_tool: Callable[[str], object]

    def resolve_or_missing(self, key: str) -> Any:
        value = super().resolve_or_missing(key)
        return value if value is not missing or (tool := self.find_tool(key)) is None else tool


def _printable(value: object) -> object:
    """`range` and `namespace` are Jinja's own, so a missing variable of such a name would print as a class."""
    if isinstance(value, type) or inspect.isroutine(value):
        raise jinja2.UndefinedError(f"{getattr(value, '__name__', '').lower()!r} is a function here, not a value")
    return value


class Templates(jinja2.BaseLoader):
    def __init__(self, find: Callable[[str], "Prompt"], find_tool: Callable[[str], object]) -> None:
        self._find, self._find_tool = find, find_tool
        self._jinja = _Environment(loader=self, undefined=_Missing, enable_async=True, finalize=_printable)
        self._jinja.context_class = type("Context", (_Context,), {"find_tool": staticmethod(find_tool)})
        self._jinja.filters["tojson"] = _to_json
        self._compiled = lru_cache(256)(self._compile)
        self.includes = lru_cache(256)(self._includes)

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        try:
            prompt = self._find(template)
        except NotFound as error:
            raise jinja2.TemplateNotFound(template, str(error)) from None
        return (_numbered(prompt), str(prompt.path), lambda: prompt.path.exists() and self._find(template) is prompt)

    async def render(self, prompt: "Prompt", variables: Mapping[str, object]) -> str:
        try:
            return await self._compiled(prompt).render_async(variables)
        except Exception as error:
            if isinstance(error, AxonError) and not isinstance(error, ConfigError):
                raise
            raise _explain(prompt, error) from None

    def _compile(self, prompt: "Prompt") -> jinja2.Template:
        code = self._jinja.compile(_numbered(prompt), prompt.path.name, str(prompt.path))
        return jinja2.Template.from_code(self._jinja, code, self._jinja.make_globals(None))

    def variables(self, prompt: "Prompt") -> dict[str, bool]:
        """Each name that it reads and is no tool, with whether it must be given."""
        with self._parsed(prompt) as tree:
            guards = (each for each in tree.find_all((nodes.Test, nodes.Filter)) if each.name in _GUARDS)
            optional = {getattr(guard.node, "name", None) for guard in guards}
            called = {_head(call.node) for call in tree.find_all(nodes.Call)}
            names = sorted(meta.find_undeclared_variables(tree))
        return {
            name: name not in optional for name in names if not (name in called and self._find_tool(name) is not None)
        }

    def _includes(self, prompt: "Prompt") -> list[str]:
        with self._parsed(prompt) as tree:
            return list(filter(None, meta.find_referenced_templates(tree)))

    @contextmanager
    def _parsed(self, prompt: "Prompt") -> Iterator[Any]:
        try:
            yield self._jinja.parse(_numbered(prompt), prompt.path.name, str(prompt.path))
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            raise _explain(prompt, error) from None


def _head(node: Any) -> str | None:
    """The `a` of `a.b.c`."""
    return _head(node.node) if isinstance(node, nodes.Getattr | nodes.Getitem) else getattr(node, "name", None)


_TAG = r"(?:\{%(?![-+]?\s*(?:include|raw)\b)(?:(?!%\}).)*%\}|\{#(?:(?!#\}).)*#\})"
_RAW_OR_TAG_LINE = re.compile(
    rf"(?s:\{{%[-+]?\s*raw\b.*?(?:endraw\s*[-+]?%\}}|\Z))|^[ \t]*({_TAG}+)[ \t]*\n", re.MULTILINE
)


def _hide_line_end(found: re.Match[str]) -> str:
    if not found[1] or found[1].endswith(("-%}", "-#}")):
        return found[0]
    return f"{found[1]}{{#\n#}}"


def _numbered(prompt: "Prompt") -> str:
    """The body, with comments for the front matter and for the end of each line that holds only tags.

    So line numbers stay the file's. Jinja's `trim_blocks` would also join a line of text to the next.
    """
    body = _RAW_OR_TAG_LINE.sub(_hide_line_end, prompt.body)
    return "{#" + "\n" * (prompt.first_line - 1) + " #}" + body


def _to_json(value: object, indent: int | None = None) -> str:
    """Jinja's own filter escapes for HTML, and fails on a dataclass."""
    return json.dumps(to_jsonable(value), indent=indent, ensure_ascii=False)


def _explain(prompt: "Prompt", error: Exception) -> ConfigError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".md")]
    file, line = (frames[-1].filename, frames[-1].lineno) if frames else (prompt.path, prompt.first_line)
    said: Any = summary(error)
    if isinstance(error, jinja2.TemplateSyntaxError):
        file, line = error.filename or file, error.lineno
        remedy = "To keep braces as text, put them between {% raw %} and {% endraw %}."
        if re.search("unexpected char .[\u2018-\u201f]", error.message or ""):
            remedy = "Retype the curly quotes as straight ones."
        said = f"{(error.message or '').rstrip('.')}. {remedy}"
    elif isinstance(error, jinja2.UndefinedError):
        said = f"{error}. Pass it to axon.prompt, or give it a default under `vars` in the front matter."
    elif isinstance(error, jinja2.TemplateNotFound):
        said = error.message
    elif isinstance(error, RecursionError):
        said = "its includes or expressions nest without end. Check for a file that includes itself."
    return ConfigError(f"{shorten(file)}:{line}: {said}")

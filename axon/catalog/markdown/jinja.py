"""Strict Jinja, with errors that name the prompt's own file and line."""

import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.utils import missing

from axon.catalog.markdown.prompt import Prompt
from axon.core.errors import AxonError, ConfigError, NotFound
from axon.core.json import to_jsonable
from axon.core.tracebacks import shorten, summary

_GUARDS = ("defined", "undefined", "default", "d")  # The tests and filters that make a variable optional.


class _Missing(jinja2.StrictUndefined):
    """An undefined variable, any use of which is an error."""

    __repr__ = jinja2.StrictUndefined.__str__  # Or else it would pass unnoticed inside a list.


class _Environment(jinja2.Environment):
    """An environment in which a dict's keys come before its methods."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the key of that name where there is one, not the dict's method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


class _Context(Context):
    """A context in which a name that is no variable may be a tool."""

    find_tool: Callable[[str], object]

    def resolve_or_missing(self, key: str) -> Any:
        value = super().resolve_or_missing(key)
        if value is not missing:
            return value
        tool = self.find_tool(key)
        return missing if tool is None else tool


def _printable(value: object) -> object:
    """Refuses to print a function. A missing variable named `range` or `namespace` would give Jinja's own."""
    if isinstance(value, type) or inspect.isroutine(value):
        raise jinja2.UndefinedError(f"{getattr(value, '__name__', '').lower()!r} is a function here, not a value")
    return value


class Templates(jinja2.BaseLoader):
    """Compiles and renders prompts. It is also the loader that finds their includes."""

    def __init__(self, find: Callable[[str], Prompt], find_tool: Callable[[str], object]) -> None:
        self._find = find
        self._find_tool = find_tool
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

        def is_up_to_date() -> bool:
            return prompt.path.exists() and self._find(template) is prompt

        return _jinja_source(prompt), str(prompt.path), is_up_to_date

    async def render(self, prompt: Prompt, variables: Mapping[str, object]) -> str:
        try:
            return await self._compiled(prompt).render_async(variables)
        except Exception as error:
            if isinstance(error, AxonError) and not isinstance(error, ConfigError):
                raise
            raise _explain(prompt, error) from None

    def _compile(self, prompt: Prompt) -> jinja2.Template:
        code = self._jinja.compile(_jinja_source(prompt), prompt.path.name, str(prompt.path))
        return jinja2.Template.from_code(self._jinja, code, self._jinja.make_globals(None))

    def variables(self, prompt: Prompt) -> dict[str, bool]:
        """Each name that it reads and is no tool, with whether it must be given."""
        with self._parsed(prompt) as tree:
            guards = (each for each in tree.find_all((nodes.Test, nodes.Filter)) if each.name in _GUARDS)
            optional = {getattr(guard.node, "name", None) for guard in guards}
            called = {_root_name(call.node) for call in tree.find_all(nodes.Call)}
            names = sorted(meta.find_undeclared_variables(tree))
        tools = {name for name in names if name in called and self._find_tool(name) is not None}
        return {name: name not in optional for name in names if name not in tools}

    def _includes(self, prompt: Prompt) -> list[str]:
        """The names that it includes, but for those that are computed."""
        with self._parsed(prompt) as tree:
            return list(filter(None, meta.find_referenced_templates(tree)))

    @contextmanager
    def _parsed(self, prompt: Prompt) -> Iterator[Any]:
        try:
            yield self._jinja.parse(_jinja_source(prompt), prompt.path.name, str(prompt.path))
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            raise _explain(prompt, error) from None


def _root_name(node: Any) -> str | None:
    """The `a` of `a.b.c`."""
    return _root_name(node.node) if isinstance(node, nodes.Getattr | nodes.Getitem) else getattr(node, "name", None)


# A statement or a comment. `include` and `raw` put out text, so their lines keep their ends.
_TAG = r"(?:\{%(?![-+]?\s*(?:include|raw)\b)(?:(?!%\}).)*%\}|\{#(?:(?!#\}).)*#\})"
_RAW_OR_TAG_LINE = re.compile(
    rf"(?s:\{{%[-+]?\s*raw\b.*?(?:endraw\s*[-+]?%\}}|\Z))|^[ \t]*({_TAG}+)[ \t]*\n", re.MULTILINE
)


def _hide_line_end(found: re.Match[str]) -> str:
    """Moves the end of a line of tags into a comment, so that it counts as a line and is not printed."""
    if not found[1] or found[1].endswith(("-%}", "-#}")):
        return found[0]
    return f"{found[1]}{{#\n#}}"


def _jinja_source(prompt: Prompt) -> str:
    """The body, with comments for the front matter and for the end of each line that holds only tags.

    So line numbers stay the file's. Jinja's `trim_blocks` would also join a line of text to the next.
    """
    body = _RAW_OR_TAG_LINE.sub(_hide_line_end, prompt.body)
    return "{#" + "\n" * (prompt.first_line - 1) + " #}" + body


def _to_json(value: object, indent: int | None = None) -> str:
    """The `tojson` filter. Jinja's own escapes for HTML, and fails on a dataclass."""
    return json.dumps(to_jsonable(value), indent=indent, ensure_ascii=False)


def _explain(prompt: Prompt, error: Exception) -> ConfigError:
    """An error of rendering as its author should see it: the place in the prompt, the cause and a remedy."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".md")]
    file = frames[-1].filename if frames else prompt.path
    line = frames[-1].lineno if frames else prompt.first_line
    if isinstance(error, jinja2.TemplateSyntaxError):
        file = error.filename or file
        line = error.lineno
    return ConfigError(f"{shorten(file)}:{line}: {_describe(error)}")


def _describe(error: Exception) -> str:
    if isinstance(error, jinja2.TemplateSyntaxError):
        message = error.message or ""
        remedy = "To keep braces as text, put them between {% raw %} and {% endraw %}."
        if re.search("unexpected char .[\u2018-\u201f]", message):
            remedy = "Retype the curly quotes as straight ones."
        return f"{message.rstrip('.')}. {remedy}"
    if isinstance(error, jinja2.UndefinedError):
        return f"{error}. Pass it to axon.prompt, or give it a default under `vars` in the front matter."
    if isinstance(error, jinja2.TemplateNotFound):
        return str(error.message)
    if isinstance(error, RecursionError):
        return "its includes or expressions nest without end. Check for a file that includes itself."
    return summary(error)

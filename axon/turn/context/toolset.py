"""Tools as a model is offered them. Of a great many, it gets a search, and then those that it has found."""

import builtins
import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256

from axon.contracts.tool import Contract, Tool
from axon.core.errors import ConfigError, ToolError, clip
from axon.core.json import to_json
from axon.core.messages import ToolDefinition
from axon.core.secrets.masking import Secrets
from axon.gate.access import PATH_KINDS
from axon.turn.context.signatures import RUN_CODE, run_code_definition
from axon.turn.context.spellings import Spellings

MAX_OFFERED = 40
MAX_SEARCH_RESULTS = 8
FIND_TOOLS = "find_tools"


class Toolset:
    """An agent's tools, by the alias that its model calls each. With `in_code`, the model calls them from Python."""

    def __init__(self, chosen: Sequence[Tool], in_code: bool) -> None:
        self.chosen = chosen
        self.in_code = in_code
        self.touches_files = any(kind in PATH_KINDS for tool in chosen for kind in tool.contract.access.values())
        needs_search = len(chosen) > MAX_OFFERED
        self.tools = _by_alias([*chosen, self._search_tool()] if needs_search else chosen, in_code)
        self.size = 0  # The bytes of the latest definitions.
        # What a reply may call by itself, and not from code.
        self.directly_callable = set(self.tools)
        if in_code:
            self.directly_callable = {RUN_CODE, FIND_TOOLS} if needs_search else {RUN_CODE}
        self._definitions = {alias: _definition(alias, tool) for alias, tool in self.tools.items()}
        self._hidden = {alias for alias, tool in self.tools.items() if needs_search and not _is_builtin(tool)}
        self._cache_key: object = None
        self._cached: tuple[ToolDefinition, ...] = ()

    @cached_property
    def spellings(self) -> Spellings:
        """What code calls the tools."""
        return Spellings(self.tools)

    def definitions(self, secrets: Secrets, found: tuple[str, ...] = ()) -> tuple[ToolDefinition, ...]:
        """The tools for a model request, redacted. `found` names those that a search has turned up."""
        key = (found, secrets.version)
        if key != self._cache_key:
            self._cached = self._build_definitions(secrets, found)
            self._cache_key = key
            self.size = len(to_json(self._cached))
        return self._cached

    def _build_definitions(self, secrets: Secrets, found: tuple[str, ...]) -> tuple[ToolDefinition, ...]:
        aliases = [alias for alias in self.tools if alias not in self._hidden]
        if self.in_code:
            found = tuple(dict.fromkeys(self.spellings.aliases.get(name, name) for name in found))
        aliases += [alias for alias in found if alias in self._hidden]
        definitions = [_redacted(self._definitions[alias], secrets) for alias in aliases]
        if not self.in_code:
            return tuple(definitions)
        search = [each for each in definitions if each.name == FIND_TOOLS and self._hidden]
        functions = [each for each in definitions if each not in search]
        run_code = run_code_definition(self.tools, functions, self.spellings.shown)
        return (_redacted(run_code, secrets), *search)  # It is redacted again, as it adds the return types.

    def _search_tool(self) -> Tool:
        def find_tools(query: str) -> dict[str, str]:
            shown = self.spellings.shown if self.in_code else {}
            hidden = {shown.get(alias, alias): self._definitions[alias].description for alias in sorted(self._hidden)}
            return _search(query, hidden)

        groups = Counter(tool.id.partition(".")[0] for tool in self.chosen if not _is_builtin(tool))
        listed = clip(", ".join(f"{name} ({count})" for name, count in groups.items()), 2000)
        find_tools.__doc__ = (
            f"Search more tools by keywords or by name. Those found can then be called. Groups: {listed}"
        )
        return Tool(
            id=f"builtin.{FIND_TOOLS}",
            name=FIND_TOOLS,
            function=find_tools,
            body=find_tools,
            contract=Contract("read-local"),
            is_part_of_agent=True,
        )


def callable_by_models(rule: str, found: Sequence[Tool], place: str) -> list[Tool]:
    """Of the tools that a rule has found, those that a model can call. It raises if the rule names another outright."""
    for tool in found:
        if tool.why_scripts_only and rule in (tool.id, tool.name):
            raise ConfigError(
                f"{place}: {tool.id} cannot be offered to a model: {tool.why_scripts_only}. "
                f"Leave it out of `tools`, or change that type in {tool.place}."
            )
    return [tool for tool in found if not tool.why_scripts_only]


def _is_builtin(tool: Tool) -> bool:
    return tool.id.startswith("builtin.")


def _definition(alias: str, tool: Tool) -> ToolDefinition:
    return ToolDefinition(alias, tool.parameters.docs[0], tool.parameters.schema)


def _redacted(definition: ToolDefinition, secrets: Secrets) -> ToolDefinition:
    description = secrets.redact(definition.description)
    schema = secrets.redact_schema(definition.schema)
    if description == definition.description and schema is definition.schema:
        return definition  # Engines cache a definition's encoding by its identity.
    return ToolDefinition(definition.name, description, schema)


# Search


def _search(query: str, descriptions: dict[str, str]) -> dict[str, str]:
    """The best matches, with their descriptions. A word counts for more in a name, and the rarer it is."""
    words = {alias: (_words(alias), _words(description)) for alias, description in descriptions.items()}
    scores: Counter[str] = Counter()
    if query.strip() in descriptions:
        scores[query.strip()] = 1000
    for word in _words(query):
        hits = {}
        for alias, (name_words, description_words) in words.items():
            weight = (3 if word in name_words else 0) + (1 if word in description_words else 0)
            if weight:
                hits[alias] = weight
        for alias, weight in hits.items():
            scores[alias] += round(10 * weight * math.log(1 + len(words) / len(hits)))
    if not scores:
        raise ToolError(f"No tool matches. Try other words. Some names: {clip(', '.join(descriptions), 2000)}")
    return {alias: clip(descriptions[alias]) for alias, _ in scores.most_common(MAX_SEARCH_RESULTS)}


def _words(text: str) -> set[str]:
    """The words of a text or an identifier, in lower case and in the singular."""
    camel_case_split = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:2000])
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", camel_case_split.lower())}


# Aliases


def _by_alias(tools: Sequence[Tool], in_code: bool) -> dict[str, Tool]:
    """A tool's alias is its name or, where that would clash, its id."""
    uses = Counter(legal_name(tool.name) for tool in tools)
    named: dict[str, Tool] = {}
    for tool in tools:
        clashes = uses[legal_name(tool.name)] > 1 or (in_code and hasattr(builtins, tool.name))
        alias = legal_name(tool.id if clashes and tool.id != f"builtin.{FIND_TOOLS}" else tool.name)
        if in_code:
            alias = alias.replace("-", "_")
        if named.setdefault(alias, tool) is not tool:
            raise ConfigError(
                f"{tool.place}: a model would see both {tool.id} and {named[alias].id} as {alias!r}. Rename one."
            )
    return named


def legal_name(name: str) -> str:
    """A name that providers take: up to 64 ASCII letters, digits, `_` and `-`. A digest keeps altered ones apart."""
    alias = name.replace(".", "__")
    if re.fullmatch(r"[A-Za-z_][\w-]{0,63}", alias, re.ASCII):
        return alias
    letters = re.sub(r"[^\w-]|^[^A-Za-z]", "_", alias, flags=re.ASCII)
    return f"{letters[:55]}_{sha256(name.encode()).hexdigest()[:8]}"

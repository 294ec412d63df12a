"""Tools as a model is offered them. Of a great many, it gets a search, and then those that it has found."""

import builtins
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import sha256
from math import log

from axon.contracts.tool import Contract, Tool
from axon.core.errors import ConfigError, ToolError, clip
from axon.core.json import to_json
from axon.core.messages import ToolDefinition
from axon.core.secrets.masking import Secrets
from axon.gate.access import PATH_KINDS
from axon.turn.context import signatures

MOST_OFFERED = 40
MOST_FOUND = 8
SEARCH = "find_tools"


class Toolset:
    def __init__(self, chosen: Sequence[Tool], in_code: bool) -> None:
        self.chosen, self.in_code = chosen, in_code
        self.touches_files = any(kind in PATH_KINDS for tool in chosen for kind in tool.contract.access.values())
        many = len(chosen) > MOST_OFFERED
        self.tools = by_alias([*chosen, self._search()] if many else chosen, in_code)
        self._offers = {alias: _offer(alias, tool) for alias, tool in self.tools.items()}
        self._hidden = {alias for alias, tool in self.tools.items() if many and not tool.id.startswith("builtin.")}
        self._last: tuple[object, tuple[ToolDefinition, ...]] | None = None
        self.size = 0  # The bytes of the last offers.
        # What a reply may call by itself, and not from code.
        self.direct = ["run_code", *[SEARCH] * many] if in_code else self.tools

    def offers(self, secrets: Secrets, found: tuple[str, ...] = ()) -> tuple[ToolDefinition, ...]:
        """The tools for a model request, masked. `found` names those that a search has turned up."""
        key = found, secrets.version
        if self._last is None or self._last[0] != key:
            shown = [alias for alias in self.tools if alias not in self._hidden]
            shown += filter(self._hidden.__contains__, found)
            offers = tuple(_masked(self._offers[alias], secrets) for alias in shown)
            if self.in_code:
                beside = tuple(offer for offer in offers if offer.name == SEARCH and self._hidden)
                run_code = signatures.offer(self.tools, tuple(offer for offer in offers if offer not in beside))
                offers = (_masked(run_code, secrets), *beside)  # It adds the types that the tools return.
            self._last, self.size = (key, offers), len(to_json(offers))
        return self._last[1]

    def _search(self) -> Tool:
        def find_tools(query: str) -> dict[str, str]:
            texts = {alias: (_words(alias), _words(self._offers[alias].description)) for alias in sorted(self._hidden)}
            scores: Counter[str] = Counter({query.strip(): 1000} if query.strip() in texts else {})
            for word in _words(query):
                hits = {a: 3 * (word in name) + (word in about) for a, (name, about) in texts.items()}
                hits = {alias: hit for alias, hit in hits.items() if hit}
                scores.update({alias: round(10 * hit * log(1 + len(texts) / len(hits))) for alias, hit in hits.items()})
            if not scores:
                raise ToolError(f"No tool matches. Try other words. Some names: {clip(', '.join(texts), 2000)}")
            return {alias: clip(self._offers[alias].description) for alias, _ in scores.most_common(MOST_FOUND)}

        groups = Counter(tool.id.partition(".")[0] for tool in self.chosen if not tool.id.startswith("builtin."))
        listed = clip(", ".join(f"{name} ({count})" for name, count in groups.items()), 2000)
        find_tools.__doc__ = (
            f"Search more tools by keywords or by name. Those found can then be called. Groups: {listed}"
        )
        return Tool(f"builtin.{SEARCH}", SEARCH, find_tools, find_tools, Contract("read-local"))


def _masked(offer: ToolDefinition, secrets: Secrets) -> ToolDefinition:
    description, schema = secrets.redact(offer.description), secrets.redact_schema(offer.schema)
    if description == offer.description and schema is offer.schema:
        return offer  # Engines keep an offer's encoding by its identity.
    return ToolDefinition(offer.name, description, schema)


def _words(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:2000]).lower())
    return {word.removesuffix("s") for word in words}


def by_alias(chosen: Iterable[Tool], in_code: bool) -> dict[str, Tool]:
    uses = Counter(legal_name(tool.name) for tool in chosen)
    named: dict[str, Tool] = {}
    for tool in chosen:
        clashes = uses[legal_name(tool.name)] > 1 or (in_code and hasattr(builtins, tool.name))
        alias = legal_name(tool.id if clashes and tool.id != f"builtin.{SEARCH}" else tool.name)
        alias = alias.replace("-", "_") if in_code else alias
        if named.setdefault(alias, tool) is not tool:
            raise ConfigError(
                f"{tool.place}: a model would see both {tool.id} and {named[alias].id} as {alias!r}. Rename one."
            )
    return named


def legal_name(name: str) -> str:
    """Providers take up to 64 ASCII letters, digits, `_` and `-`. A digest keeps other names apart."""
    alias = name.replace(".", "__")
    if re.fullmatch(r"[A-Za-z_][\w-]{0,63}", alias, re.ASCII):
        return alias
    letters = re.sub(r"[^\w-]|^[^A-Za-z]", "_", alias, flags=re.ASCII)
    return f"{letters[:55]}_{sha256(name.encode()).hexdigest()[:8]}"


def _offer(alias: str, tool: Tool) -> ToolDefinition:
    parameters = tool.parameters
    try:
        return ToolDefinition(alias, parameters.docs[0], parameters.schema)
    except ConfigError as error:
        remedy = "Change that type, or leave the tool out of `tools` in the settings."
        raise ConfigError(f"{tool.place}: {tool.id} cannot be offered to a model: {error}. {remedy}") from None

"""The rules about tools: pure functions from layers of rules to a verdict."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from axon.contracts.tool import EFFECTS, Tool
from axon.core.settings import Policy

_STRICTNESS = {"confirm": 1, "ask": 2, "deny": 3}


class Layer(NamedTuple):
    """One source of rules, such as axon.toml or an agent. Layers are listed outermost first."""

    name: str
    policy: Policy


class PolicyVerdict(NamedTuple):
    """What stands in the way of a call, with the layer and the rule that say so.

    `ask` needs the operator's consent. For `confirm`, that of the run's own principal is enough.
    """

    action: Literal["confirm", "ask", "deny"]
    layer: str
    rule: str
    cause: Literal["rule", "default", "repeat", "rejection"] = "rule"


def decide(layers: Sequence[Layer], tool: Tool) -> PolicyVerdict | None:
    """The strictest verdict of any layer, or None to allow.

    A `write-external` tool asks by default. Only an `allow` or a `confirm` of the first layer replaces that.
    """
    return strictest([*(_verdict_of(layer, tool) for layer in layers), _default_verdict(layers[0], tool)])


def strictest(verdicts: Iterable[PolicyVerdict | None]) -> PolicyVerdict | None:
    """The first of the strictest verdicts. None, which allows, is the least strict."""
    return max(filter(None, verdicts), key=lambda verdict: _STRICTNESS[verdict.action], default=None)


def _verdict_of(layer: Layer, tool: Tool) -> PolicyVerdict | None:
    name, policy = layer
    if rule := _first_match(policy.deny, tool, undeclared_as_write=True):
        return PolicyVerdict("deny", name, f"deny {rule!r}")
    if policy.only is not None and not _first_match(policy.only, tool):
        return PolicyVerdict("deny", name, f"only {list(policy.only)}")
    if rule := _first_match(policy.ask, tool, undeclared_as_write=True):
        return PolicyVerdict("ask", name, f"ask {rule!r}")
    if rule := _first_match(policy.confirm, tool, undeclared_as_write=True):
        return PolicyVerdict("confirm", name, f"confirm {rule!r}")
    return None


def _default_verdict(first: Layer, tool: Tool) -> PolicyVerdict | None:
    if tool.contract.effect != "write-external" or _first_match((*first.policy.allow, *first.policy.confirm), tool):
        return None
    return PolicyVerdict("ask", first.name, "write-external calls ask by default", cause="default")


def matches(rule: str, tool: Tool, *, undeclared_as_write: bool = False) -> bool:
    """Whether a rule, which is a name, a glob or `effect:GLOB`, matches a tool.

    A tool with no declared effect might do anything. So an effect rule that restricts takes it for a writer
    (`undeclared_as_write`), and one that permits never matches it.
    """
    if not rule.startswith("effect:"):
        return any(fnmatchcase(name, rule) for name in tool.names)
    if tool.contract.effect != "undeclared":
        return tool.contract.effect in effects(rule)
    return undeclared_as_write and not effects(rule).isdisjoint(("undeclared", "write-local", "write-external"))


def effects(rule: str) -> set[str]:
    """The effects that an `effect:` rule matches."""
    return {effect for effect in EFFECTS if fnmatchcase(f"effect:{effect}", rule)}


def _first_match(rules: Iterable[str], tool: Tool, *, undeclared_as_write: bool = False) -> str | None:
    for rule in rules:
        if matches(rule, tool, undeclared_as_write=undeclared_as_write):
            return rule
    return None

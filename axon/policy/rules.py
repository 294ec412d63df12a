"""The rules about tools: pure functions from layers of rules to a verdict."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from axon.contracts.tool import EFFECTS, Tool
from axon.core.settings import Policy


class Layer(NamedTuple):
    """One source of rules, such as axon.toml or an agent. Layers are listed outermost first."""

    name: str
    policy: Policy


class PolicyVerdict(NamedTuple):
    """A decision to ask about a call or to deny it, with the layer and the rule that made it."""

    action: Literal["ask", "deny"]
    layer: str
    rule: str
    cause: Literal["rule", "default", "repeat", "rejection"] = "rule"


def decide(layers: Sequence[Layer], tool: Tool) -> PolicyVerdict | None:
    """The strictest verdict of any layer, or None to allow. Only the first layer's `allow` counts."""
    ask = None
    for name, policy in layers:
        if rule := _first_match(policy.deny, tool, undeclared_as_write=True):
            return PolicyVerdict("deny", name, f"deny {rule!r}")
        if policy.only is not None and not _first_match(policy.only, tool):
            return PolicyVerdict("deny", name, f"only {list(policy.only)}")
        if ask is None and (rule := _first_match(policy.ask, tool, undeclared_as_write=True)):
            ask = PolicyVerdict("ask", name, f"ask {rule!r}")
    if ask is None and tool.contract.effect == "write-external" and not _first_match(layers[0].policy.allow, tool):
        return PolicyVerdict("ask", layers[0].name, "write-external calls ask by default", cause="default")
    return ask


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

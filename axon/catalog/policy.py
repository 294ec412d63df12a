"""Loads `src/policy.py`, and checks written rules against the tools that exist."""

from collections.abc import Callable, Iterable
from pathlib import Path

from axon.catalog.config import Where
from axon.catalog.imports import Globals, load_module
from axon.catalog.tools import Tools
from axon.contracts.tool import EFFECTS
from axon.core.errors import ConfigError, suggest
from axon.core.settings import Policy
from axon.gate.judge import Hook
from axon.policy.rules import effects
from axon.toolbox.mcp.server import concerns


def check(policy: Policy, tools: Tools, where: Where, servers: Callable[[], Iterable[str]]) -> None:
    """Raises `ConfigError` for a rule that can match no tool.

    A typo in `deny`, `ask` or `confirm` would let through the very call that the rule was meant to stop. A rule about
    one of the MCP `servers` is checked later, when that has listed its tools.
    """
    for key in ("deny", "ask", "confirm", "allow", "only", "rate"):
        for rule in getattr(policy, key) or ():
            if remedy := _remedy_for_typo(key, rule, tools, servers):
                raise ConfigError(f"{where(('policy', key))}: the {key} rule {rule!r} matches no tool. {remedy}")


def _remedy_for_typo(key: str, rule: str, tools: Tools, servers: Callable[[], Iterable[str]]) -> str | None:
    """What to write in place of a rule, or None if the rule is sound."""
    if rule.startswith("effect:"):
        return None if effects(rule) else suggest(rule, [f"effect:{effect}" for effect in EFFECTS])
    if key in ("allow", "only"):  # A typo in these lets nothing through.
        return None
    if rule == "*" or tools.can_match(rule) or any(concerns(rule, name) for name in servers()):
        return None
    return tools.suggest(rule)


def load_hook(root: Path, injected: Globals) -> Hook | None:
    """The `decide` function of `src/policy.py`, if there is such a file."""
    path = root / "src" / "policy.py"
    if not path.exists() and not path.is_symlink():
        misnamed = next(path.parent.glob("[Pp][Oo][Ll][Ii][Cc][Yy].[Pp][Yy]"), None)
        if misnamed:
            raise ConfigError(f"src/{misnamed.name} would not be read, so its rules would not hold. Name it policy.py.")
        return None
    hook: Hook | None = load_module(path, injected).get("decide")
    if not callable(hook):
        raise ConfigError("src/policy.py has no function `decide`. Define decide(call), or remove the file.")
    return hook

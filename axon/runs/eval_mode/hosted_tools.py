"""Hosted tools in an eval. The provider runs them, so the gate never sees their calls."""

from collections.abc import Iterator
from typing import Any

from axon.runs.eval_mode.case import refuse
from axon.runs.run import Run

# The start of the type of each that only reads, or that is no more than a definition for the client to act on.
_HARMLESS = ("web_search", "web_fetch", "file_search", "google_search", "url_context", "function", "custom")


def check_hosted_tools(run: Run, extra: dict[str, Any]) -> None:
    """Fails the case if a request's `params.extra` offers a hosted tool that may write."""
    for kind in _kinds(extra):
        if not kind.startswith(_HARMLESS):
            reason = (
                f"An eval does not offer the hosted tool {kind!r}: the provider would run it, and it may write. "
                "Take it out of params.extra, or evaluate an agent that does not have it."
            )
            refuse(run, f"hosted tool {kind}", None, reason)


def _kinds(extra: dict[str, Any]) -> Iterator[str]:
    """A tool is known by its `type`, or else by its first key."""
    if extra.get("mcp_servers"):
        yield "mcp_servers"
    tools = extra.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and "input_schema" not in tool:
            yield str(tool.get("type") or next(iter(tool), ""))

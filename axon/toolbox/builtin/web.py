"""Fetching pages and searching the web. aiohttp is imported by a call, and not by a look at the catalog."""

import os
import re
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from axon.contracts.tool import tool
from axon.core.errors import ToolError, clip
from axon.core.to_thread import in_thread
from axon.toolbox.io import disk

LONGEST_TEXT = 40_000
SECONDS = 30


@tool(effect="read-external", timeout=SECONDS, access={"url": "url"})
async def url_fetch(url: str, offset: Annotated[int, Meta(ge=0)] = 0) -> str:
    """Fetch a web page as Markdown, or any other text as it is.

    Args:
        offset: The character to start from, to go on after a cut.
    """
    from axon.toolbox.builtin.http import LARGEST_BODY, exchange

    response, body = await exchange("builtin.url_fetch", "GET", url)
    kind = response.content_type
    if 0 in body[:8192] or kind.startswith(("image/", "audio/", "video/", "application/pdf")):
        raise ToolError(f"{clip(url)} is {kind}, and not text.")
    declared = re.search(rb"(?i)<meta[^>]+charset=[\"']?([\w-]+)", body[:4096]) if "html" in kind else None
    charset = response.charset or (declared[1].decode() if declared else "utf-8-sig")
    try:
        text = body[:LARGEST_BODY].decode(charset, "replace")
    except LookupError:
        raise ToolError(f"{clip(url)} names the unknown character set {charset!r}.") from None
    if "html" in kind:
        text = await in_thread(_readable, text, str(response.url))
    if disk.scope().for_model and len(text) > (end := offset + LONGEST_TEXT):
        return f"{text[offset:end]}\n[... cut: {len(text) - end:,} more characters. Go on with offset={end} ...]"
    return text[offset:] + f"\n[... cut: only the first {LARGEST_BODY >> 20} MiB are read ...]" * (
        len(body) > LARGEST_BODY
    )


def _readable(html: str, url: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    whole = PreprocessingOptions(remove_navigation=False, remove_forms=False)  # Some pages are one large form.
    options = ConversionOptions(skip_images=True, extract_metadata=False, base_url=url, preprocessing=whole)
    return convert(html, options).content or ""


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    content: str


@dataclass(frozen=True)
class _Hits:
    results: list[Hit]


@tool(effect="read-external", timeout=SECONDS)
async def web_search(query: str, max_results: Annotated[int, Meta(ge=1, le=20)] = 5) -> list[Hit]:
    """Search the web."""
    from axon.toolbox.builtin.http import exchange

    key, base = (
        os.environ.get("TAVILY_API_KEY", "").strip(),
        os.environ.get("TAVILY_BASE_URL") or "https://api.tavily.com",
    )
    if not key:
        raise ToolError("web_search needs a Tavily key. Set TAVILY_API_KEY in .env or the environment.")
    sent = {"json": {"query": query, "max_results": max_results}, "headers": {"Authorization": f"Bearer {key}"}}
    _, body = await exchange("builtin.web_search", "POST", f"{base.rstrip('/')}/search", **sent)
    try:
        return msgspec.json.decode(body, type=_Hits).results
    except msgspec.DecodeError as error:
        raise ToolError(f"The search service's answer cannot be read: {error}.") from None

"""Fetching pages and searching the web. The HTTP client is imported by a call, and not by a look at the catalog."""

import os
import re
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from axon.contracts.tool import tool
from axon.core.cuts import before_cut, cut_before
from axon.core.errors import ToolError, clip
from axon.core.to_thread import in_thread
from axon.toolbox.io import disk

LONGEST_TEXT = 40_000
TIMEOUT_SECONDS = 30


@tool(effect="read-external", timeout=TIMEOUT_SECONDS, access={"url": "url"})
async def url_fetch(url: str, offset: Annotated[int, Meta(ge=0)] = 0) -> str:
    """Fetch a web page as Markdown, or any other text as it is.

    Args:
        offset: The character to start from, to go on after a cut.
    """
    from axon.toolbox.builtin.charsets import decode, find_charset
    from axon.toolbox.builtin.http import LARGEST_BODY, fetch

    page = await fetch("builtin.url_fetch", url)
    body = page.body
    kind = page.media_type
    is_media = kind.startswith(("image/", "audio/", "video/", "application/pdf"))
    is_html = "html" in kind
    charset = find_charset(body, page.charset, is_html=is_html)
    try:
        text = "" if is_media else decode(body[:LARGEST_BODY], charset)
    except (LookupError, ValueError):
        raise ToolError(f"{clip(url)} names the unknown character set {charset!r}.") from None
    if is_media or "\0" in text[:8192]:
        raise ToolError(f"{clip(url)} is {kind}, and not text.")
    if is_html:
        text = await in_thread(_to_markdown, text, page.url)
    if disk.scope().for_model and offset < len(text):
        offset = cut_before(text, offset)
        if len(text) > offset + LONGEST_TEXT:
            end = cut_before(text, offset + LONGEST_TEXT)
            return f"{text[offset:end]}\n[... cut: {len(text) - end:,} more characters. Go on with offset={end} ...]"
    if len(body) > LARGEST_BODY:
        return f"{before_cut(text[offset:])}\n[... cut: only the first {LARGEST_BODY >> 20} MiB are read ...]"
    return text[offset:]


def _to_markdown(html: str, url: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    whole = PreprocessingOptions(remove_navigation=False, remove_forms=False)  # Some pages are one large form.
    options = ConversionOptions(skip_images=True, extract_metadata=False, base_url=url, preprocessing=whole)
    return convert(_keep_sup_and_sub(html), options).content or ""


def _keep_sup_and_sub(html: str) -> str:
    """Repeats each such tag as text, lest 10<sup>3</sup> become 103. The converter's own option skips code."""
    html = re.sub(r"(?i)<(su[bp])(\s[^<>]*)?>", r"\g<0>&lt;\1&gt;", html)
    return re.sub(r"(?i)</(su[bp])\s*>", r"&lt;/\1&gt;\g<0>", html)


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    content: str


@dataclass(frozen=True)
class _SearchResponse:
    """The part of Tavily's answer that is used."""

    results: list[Hit]


@tool(effect="read-external", timeout=TIMEOUT_SECONDS)
async def web_search(query: str, max_results: Annotated[int, Meta(ge=1, le=20)] = 5) -> list[Hit]:
    """Search the web."""
    from axon.toolbox.builtin.http import fetch

    key = os.environ.get("TAVILY_API_KEY", "").strip()
    if not key:
        raise ToolError("web_search needs a Tavily key. Set TAVILY_API_KEY in .env or the environment.")
    base_url = os.environ.get("TAVILY_BASE_URL") or "https://api.tavily.com"
    answer = await fetch(
        "builtin.web_search",
        f"{base_url.rstrip('/')}/search",
        json={"query": query, "max_results": max_results},
        headers={"Authorization": f"Bearer {key}"},
    )
    try:
        return msgspec.json.decode(answer.body, type=_SearchResponse).results
    except msgspec.DecodeError as error:
        raise ToolError(f"The search service's answer cannot be read: {error}.") from None

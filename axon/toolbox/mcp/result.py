"""An MCP tool's result, as a script gets it and as a model reads it."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

import msgspec
from mcp import types

from axon.core.entries import Attachment
from axon.core.errors import ToolError
from axon.core.json import as_text, canonical, to_json
from axon.core.media import media_type

LARGEST_RESULT = 16 << 20


def read_result(result: types.CallToolResult, server: str, tool: str, *, for_model: bool) -> Any:
    """The value of a call. Raises `ToolError` if the tool failed, or if its result is too large."""
    size = len(to_json(result))
    if size > LARGEST_RESULT:
        raise ToolError(
            f"{server}.{tool} ran, but its result has {size:,} bytes, "
            f"which is over the limit of {LARGEST_RESULT >> 20} MiB. Ask for less."
        )
    if result.is_error:
        texts = [as_text(part) for part in _all_parts(result, tool) if not isinstance(part, Attachment)]
        raise ToolError(f"{server}.{tool} failed: " + "\n".join(texts))
    if not for_model:
        return _for_script(result, tool)
    parts = _all_parts(result, tool) or [""]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], Attachment) else parts


def _for_script(result: types.CallToolResult, tool: str) -> Any:
    """The files with the text, if there are any. Otherwise the structured content, or else the text."""
    texts, files = _read_blocks(result, tool)
    text = "\n".join(texts)
    if files:
        return [text, *files] if text else files
    return text if result.structured_content is None else result.structured_content


def _all_parts(result: types.CallToolResult, tool: str) -> list[Any]:
    """The text, the structured content and the files, as far as the result has them."""
    texts, files = _read_blocks(result, tool)
    structured = [] if result.structured_content is None else [result.structured_content]
    if structured:
        known = _top_values(result.structured_content)
        texts = [text for text in texts if not _repeats(text, known)]
    text = "\n".join([*texts, *filter(None, map(_caption, result.content))])
    return [text, *structured, *files] if text else [*structured, *files]


def _top_values(structured: Any) -> set[str]:
    """What servers repeat as text: the whole, the value of a field, or each item of a list."""
    values = [structured, *structured.values()] if isinstance(structured, dict) else [structured]
    items = [item for value in values if isinstance(value, list) for item in value]
    return {canonical(value) for value in (*values, *items)}


def _repeats(text: str, known: set[str]) -> bool:
    """Whether a text is one of the known values, as it is or as JSON."""
    with suppress(msgspec.DecodeError, RecursionError):
        if canonical(msgspec.json.decode(text)) in known:
            return True
    return canonical(text) in known


def _caption(block: types.ContentBlock) -> str | None:
    """What a resource says about itself, beside its content."""
    if isinstance(block, types.EmbeddedResource):
        return f"[This result includes the resource {block.resource.uri}]"
    if isinstance(block, types.ResourceLink):
        if details := [detail for detail in (block.title, block.description, block.mime_type) if detail]:
            return f"[About {block.uri}: {'; '.join(details)}]"
    return None


def _read_blocks(result: types.CallToolResult, tool: str) -> tuple[list[str], list[Attachment]]:
    """The result's content, sorted into texts and files."""
    parts = [_read_block(block, f"{tool}-{number}") for number, block in enumerate(result.content, 1)]
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if isinstance(part, Attachment)]
    return texts, files


def _read_block(block: Any, name: str) -> str | Attachment:
    """One block of content. `name` is for the attachment, if it becomes one."""
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri})"
    content = getattr(block, "resource", block)
    text = getattr(content, "text", None)
    if isinstance(text, str):
        return text
    mime_type = getattr(content, "mime_type", None) or "binary"
    with suppress(ValueError):
        data = b64decode(getattr(content, "data", None) or getattr(content, "blob", ""))
        if kind := media_type(data):
            return Attachment(name, kind, data)
        if mime_type.startswith(("text/", "application/json")):
            return data.decode("utf-8-sig")
    return f"[{mime_type} data, which a model cannot be shown]"

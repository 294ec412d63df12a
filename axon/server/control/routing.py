"""How a route of the control API is declared, and how it reads its query."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.requests import Request

from axon.core.errors import InputError, clip
from axon.server.http.route import Access, Endpoint
from axon.store.queries import Page

T = TypeVar("T")
LONGEST_PAGE = 1000
ENDPOINTS: list[Endpoint] = []
PAGING = ("limit", "cursor")


def route(method: str, path: str, access: Access, **facts: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda handler: ENDPOINTS.append(Endpoint(method, f"/_axon{path}", handler, access, **facts))


def choice(request: Request, name: str, choices: tuple[str, ...]) -> str | None:
    text = request.query_params.get(name) or None
    if text not in (None, *choices):
        raise InputError(f"`{name}` cannot be {clip(str(text), 40)!r}. Choose from: {', '.join(choices)}.")
    return text


def number(request: Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) <= 18 and least <= int(text) <= most):
        raise InputError(f"`{name}` cannot be {clip(text, 40)!r}. Give a whole number from {least} to {most}.")
    return int(text)


def page_size(request: Request, usual: int = 50) -> int:
    return number(request, "limit", usual, 1, LONGEST_PAGE)


async def filtered_page(
    request: Request, read: Callable[[int, str | None], Page[T]], keep: Callable[[T], bool]
) -> Page[T]:
    """The page that the request asks for, of the rows that `keep` accepts. `read` takes a limit and a cursor."""
    limit, cursor = page_size(request), request.query_params.get("cursor")
    items: list[T] = []
    while True:
        page = read(limit - len(items), cursor)
        items += filter(keep, page.items)
        cursor = page.next_cursor
        if cursor is None or len(items) == limit:
            return Page(items, cursor)
        await asyncio.sleep(0)

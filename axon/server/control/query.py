"""Reads the query parameters of the control API."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import Request

from axon.core.errors import InputError, clip
from axon.store.queries import Page

T = TypeVar("T")
MAX_PAGE_SIZE = 1000
MAX_DIGITS = 18
PAGING = ("limit", "cursor")


def read_choice(request: Request, name: str, choices: tuple[str, ...]) -> str | None:
    """A parameter that must be one of the choices, or None if it is missing or empty."""
    text = request.query_params.get(name)
    if not text:
        return None
    if text not in choices:
        raise InputError(f"`{name}` cannot be {clip(text, 40)!r}. Choose from: {', '.join(choices)}.")
    return text


def read_number(request: Request, name: str, *, default: int, minimum: int, maximum: int) -> int:
    text = request.query_params.get(name) or str(default)
    is_number = text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS
    if not is_number or not minimum <= int(text) <= maximum:
        raise InputError(f"`{name}` cannot be {clip(text, 40)!r}. Give a whole number from {minimum} to {maximum}.")
    return int(text)


def read_limit(request: Request, default: int = 50) -> int:
    return read_number(request, "limit", default=default, minimum=1, maximum=MAX_PAGE_SIZE)


async def filtered_page(
    request: Request,
    read: Callable[[int, str | None], Page[T]],
    keep: Callable[[T], bool],
    most_read: int | None = None,
) -> Page[T]:
    """The page that the request asks for, of the rows that `keep` accepts. `read` takes a limit and a cursor.

    Once `most_read` rows have been read, the page ends, however short it is.
    """
    limit = read_limit(request)
    cursor = request.query_params.get("cursor")
    items: list[T] = []
    rows_read = 0
    while True:
        page = read(limit - len(items), cursor)
        items += filter(keep, page.items)
        rows_read += len(page.items)
        cursor = page.next_cursor
        if cursor is None or len(items) == limit or (most_read and rows_read >= most_read):
            return Page(items, cursor)
        await asyncio.sleep(0)  # Many hidden rows must not hold up other requests.

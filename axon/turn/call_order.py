"""Keeps a model's calls in order where one may change a file that another uses."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from axon.contracts.tool import Tool
from axon.policy.files import inside


class PathUse(NamedTuple):
    """A call's use of a path, and of everything below it."""

    path: str
    writes: bool

    def conflicts_with(self, other: "PathUse") -> bool:
        overlap = inside(self.path, other.path) or inside(other.path, self.path)
        return overlap and (self.writes or other.writes)


def path_uses(tool: Tool, touched: Iterable[tuple[str, str]], workdir: str) -> list[PathUse]:
    """What a call uses, given the kind of access that it has to each path."""
    contract = tool.contract
    accesses = list(touched)
    declared = set(contract.access.values())
    if declared & {"command", "python"} and "list" not in declared:  # It runs a program, and does not say where.
        accesses.append(("list", workdir))
    uses = []
    for kind, path in accesses:
        # A folder is written by a tool that writes, as a command's `cwd` is.
        writes = contract.writes if kind == "list" else kind != "read"
        uses.append(PathUse(path.casefold(), writes))  # Some file systems ignore case.
    return uses


class CallOrder:
    """The unfinished calls of one turn. Each waits for the earlier ones that it conflicts with.

    Nothing is stored: a resumed turn makes its unfinished calls in the same order, and they queue up again.
    """

    def __init__(self) -> None:
        self._unfinished: dict[asyncio.Event, list[PathUse]] = {}

    @asynccontextmanager
    async def hold(self, uses: list[PathUse]) -> AsyncIterator[None]:
        """Takes the next place in the order, and enters when no earlier call is in the way."""
        earlier = [
            finished
            for finished, held in self._unfinished.items()
            if any(use.conflicts_with(other) for use in uses for other in held)
        ]
        finished = asyncio.Event()
        self._unfinished[finished] = uses
        try:
            for call in earlier:
                await call.wait()
            yield
        finally:
            del self._unfinished[finished]
            finished.set()

"""Keeps a model's calls in order where one may change a file that another uses."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from axon.contracts.tool import Tool
from axon.policy.files import inside


class Claim(NamedTuple):
    """A call's use of a path, and of everything below it."""

    path: str
    writes: bool

    def conflicts_with(self, other: "Claim") -> bool:
        overlap = inside(self.path, other.path) or inside(other.path, self.path)
        return overlap and (self.writes or other.writes)


def claims_of(tool: Tool, touched: Iterable[tuple[str, str]], workdir: str) -> list[Claim]:
    """What a call claims, given the kind of access that it has to each path."""
    contract = tool.contract
    accesses = list(touched)
    declared = set(contract.access.values())
    if declared & {"command", "python"} and "list" not in declared:  # It runs a program, and does not say where.
        accesses.append(("list", workdir))
    claims = []
    for kind, path in accesses:
        # A folder is written by a tool that writes, as a command's `cwd` is.
        writes = contract.writes if kind == "list" else kind != "read"
        claims.append(Claim(path.casefold(), writes))  # Some file systems ignore case.
    return claims


class CallOrder:
    """The unfinished calls of one turn. Each waits for the earlier ones that it conflicts with.

    Nothing is stored: a resumed turn makes its unfinished calls in the same order, and they queue up again.
    """

    def __init__(self) -> None:
        self._unfinished: dict[asyncio.Event, list[Claim]] = {}

    @asynccontextmanager
    async def hold(self, claims: list[Claim]) -> AsyncIterator[None]:
        """Takes the next place in the order, and enters when no earlier call is in the way."""
        earlier = [
            finished
            for finished, held in self._unfinished.items()
            if any(claim.conflicts_with(other) for claim in claims for other in held)
        ]
        finished = asyncio.Event()
        self._unfinished[finished] = claims
        try:
            for call in earlier:
                await call.wait()
            yield
        finally:
            del self._unfinished[finished]
            finished.set()

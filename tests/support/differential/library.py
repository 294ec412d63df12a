"""The files that every generated script relies on."""

# src/lib/world.py
WORLD = '''
    import dataclasses, json, os, signal
    import msgspec, pydantic
    import axon
    from axon.core.ids import now_ms

    ticks = 0

    def tick():
        """Marks a moment at which the process may be stopped. FUSE names the signal and the moment."""
        global ticks
        ticks += 1
        name, _, moment = os.environ["FUSE"].partition(":")
        if moment == str(ticks):
            os.kill(os.getpid(), signal.Signals[name])

    def note(book, label, value=None):
        """Appends a line to a file, in one write, so that a kill cannot tear it."""
        file = os.open(f"{book}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, json.dumps([label, value]).encode() + b"\\n")
        os.close(file)

    async def witness(label, value):
        """Notes something that is down to chance, and that each replay must still see again."""
        await axon.step(f"witness {label}", tick)  # Once this is in the log, so is all that led to the value.
        note("witnessed", label, repr(value))

    def describe(value):
        """A value with the type of each of its parts, in a form that no hash seed changes."""
        if isinstance(value, set | frozenset):
            parts = sorted(map(describe, value))
        elif isinstance(value, list | tuple):
            parts = map(describe, value)
        elif isinstance(value, dict):
            parts = map(describe, value.items())
        elif isinstance(value, pydantic.BaseModel):
            parts = map(describe, value)
        elif isinstance(value, msgspec.Struct):
            parts = map(describe, msgspec.structs.astuple(value))
        elif dataclasses.is_dataclass(value):
            parts = [describe(getattr(value, field.name)) for field in dataclasses.fields(value)]
        else:
            parts = [repr(value)]
        return f"{type(value).__name__}({', '.join(parts)})"
'''

# src/lib/shapes.py
SHAPES = """
    import asyncio, enum, json, subprocess, uuid
    from dataclasses import dataclass, field
    from datetime import UTC, date, datetime, time, timedelta, timezone
    from decimal import Decimal
    from pathlib import Path
    from typing import Any, NamedTuple
    from uuid import UUID
    from zoneinfo import ZoneInfo
    import msgspec, pydantic

    class Colour(enum.Enum):
        RED = "red"
        PAIR = (1, 2)

    class Level(enum.IntEnum):
        HIGH = 3

    class Access(enum.Flag):
        READ = 1
        WRITE = 2

    @dataclass
    class Paid:
        item: Any

    @dataclass(frozen=True, slots=True)
    class Refused:
        item: Any

    @dataclass
    class Taxed:
        net: int
        gross: int = field(init=False)

        def __post_init__(self):
            self.gross = self.net * 2
            self.net += 1

    class Pair(NamedTuple):
        left: Any
        right: int = 0

    class Packet(msgspec.Struct, rename="camel"):
        inner_item: Any

    class Envelope(pydantic.BaseModel):
        item: Any

    class Verdict(pydantic.BaseModel):
        is_fraud: bool = pydantic.Field(False, alias="isFraud")
        cents: int = 0

        @pydantic.field_validator("cents")
        @classmethod
        def from_euros(cls, euros):
            return euros * 100

    class Declined(LookupError):
        def __init__(self, card, *, code):
            super().__init__(f"{card} was declined")
            self.code = code

    def throw(error):
        raise error
"""

# src/tools/kit.py
TOOLS = '''
    import asyncio, uuid
    from src.lib.world import note, tick

    async def _effect(label):
        tick()
        await asyncio.sleep(0.001)
        note("effects", label)
        tick()
        await asyncio.sleep(0.001)

    @axon.tool(effect="write-external")
    async def pay(label: str) -> None:
        """An effect that the policy allows."""
        await _effect(label)

    @axon.tool(effect="write-external")
    async def sign(label: str) -> None:
        """An effect that may need approval."""
        await _effect(label)

    @axon.tool(effect="read-external")
    async def slow(label: str, seconds: float) -> str:
        tick()
        await asyncio.sleep(seconds)
        return label

    @axon.tool(effect="read-external")
    async def check(label: str, good: bool, seconds: float) -> str:
        await asyncio.sleep(seconds)
        tick()
        if not good:
            raise ValueError(label)
        return label

    @axon.tool(effect="read-external")
    def draw() -> str:
        tick()
        return uuid.uuid4().hex
'''

FILES = {"src/lib/world.py": WORLD, "src/lib/shapes.py": SHAPES, "src/tools/kit.py": TOOLS}

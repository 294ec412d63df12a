"""What each peer's program shares. `turn(message)` gives the counts of results and of deltas that it saw."""

import asyncio
import os
import sys
import time

SYSTEM = "You are a helpful assistant."
PROTOCOL = os.environ["BENCH_PROTOCOL"]
MODEL = "claude-sonnet-4-6" if PROTOCOL == "messages" else "gpt-4.1-mini"


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def timed(turn):
    """Does as project/src/scripts/work.py does."""
    calls, chunks, turns, warm = (int(word.partition("=")[2]) for word in sys.argv[1:])
    for _ in range(warm):
        await turn("calls=1 chunks=1")
    began = time.process_time()
    counts = await asyncio.gather(*(turn(f"calls={calls} chunks={chunks}") for _ in range(turns)))
    print(time.process_time() - began)
    assert counts == [(calls, chunks)] * turns, counts[0]

import asyncio
import os
import signal


@axon.tool(effect="write-local")
async def charge(who: str) -> str:
    """Takes effect, and then ends its process or hangs if FAULT says so."""
    with open("ledger", "a", encoding="utf-8") as file:
        print(f"charged {who}", file=file)
    if fault := os.environ.get("FAULT"):
        if fault != "hang":
            os.kill(os.getpid(), signal.Signals[fault])
        await asyncio.sleep(60)
    return f"charged {who}"

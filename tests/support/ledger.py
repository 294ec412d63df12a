"""Tools that write each effect to a ledger, for tests that kill processes."""

TOOLS = """
    import asyncio, os, time

    @axon.tool(effect="write-external")
    def pay(job: str) -> str:
        time.sleep(0.003)
        file = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, f"{job}\\n".encode())
        os.close(file)
        time.sleep(0.003)
        return job

    @axon.tool(effect="read-external")
    async def look(job: str) -> int:
        await asyncio.sleep(0.004)
        return len(job)
"""

import asyncio

DURABLE = True


async def main(count: int):
    await asyncio.gather(*(axon.sleep("1d") for _ in range(count)))

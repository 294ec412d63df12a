import asyncio

DURABLE = True


async def main():
    await axon.sleep("3d")
    await asyncio.sleep(0.1)  # Work that holds its place in the server, as a model's answer would.

DURABLE = True


async def main(count: int):
    for _ in range(count):
        await axon.sleep(0)
    await axon.sleep("1d")

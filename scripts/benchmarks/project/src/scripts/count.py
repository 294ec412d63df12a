import durable_work

DURABLE = True


async def increment(count: int) -> int:
    return durable_work.increment(count)


async def main(steps: int) -> int:
    count = 0
    for _ in range(steps):
        count = await axon.step("increment", increment, count)
    return count

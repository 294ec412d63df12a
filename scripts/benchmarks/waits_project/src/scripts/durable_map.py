DURABLE = True


async def double(number):
    return await axon.step("double", lambda: number * 2)


async def main(count: int):
    await axon.map(double, range(count))
    await axon.sleep("1d")

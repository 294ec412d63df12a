async def double(number):
    return number * 2


async def main(count: int):
    await axon.map(double, range(count))

DURABLE = True


async def main(name: str):
    await axon.receive(name, deadline="3d")

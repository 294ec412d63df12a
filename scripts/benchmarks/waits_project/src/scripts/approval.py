DURABLE = True


async def main():
    await pay()

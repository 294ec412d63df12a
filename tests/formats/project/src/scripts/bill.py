DURABLE = True


async def main(who: str) -> str:
    return await charge(who)

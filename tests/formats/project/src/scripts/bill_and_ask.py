import asyncio

DURABLE = True


async def main(who: str) -> str:
    async with asyncio.TaskGroup() as group:
        charged = group.create_task(charge(who))
        group.create_task(axon.request("Thank them."))
    return charged.result()

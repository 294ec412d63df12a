DURABLE = True


async def main() -> str:
    try:
        await axon.scripts.request("bill", {"who": "child"})
    except axon.Cancelled as cancel:
        return await send(str(cancel))
    return "not cancelled"

DURABLE = True


async def main() -> str:
    try:
        return await send("first")
    except axon.Rejected as rejection:
        return await send(f"second, after {rejection.rule!r}")

DURABLE = True
EXCLUSIVE = True


async def main():
    pass

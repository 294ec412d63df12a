"""Tools that note their effects, and parking a run on one."""

TOOLS = """
    import asyncio, os

    def _note(text):
        with open("effects", "a") as file:
            file.write(text + " ")
        return text

    @axon.tool(effect="write-external")
    def send(to: str) -> str: return _note(to)

    async def slow():
        await asyncio.sleep(0.15)
        return _note("slow")

    async def hold():
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
"""


def effects(project):
    return (project.root / "effects").read_text().split()


def park(project, *words, **options):
    report = project.json(*words or ("call", "send", "--to", "ann"), code=5, **options)
    assert report["status"] == "awaiting_approval"
    return report["approvals"]


SEND = """
    @axon.tool(effect="write-external")
    def send(to: str) -> str:
        return f"sent to {to}"
"""

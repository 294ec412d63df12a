async def main() -> None:
    table = axon.File("sales.csv", b"month,total\nMay,120\n")
    await axon.request("Read this", attachments=[table], thread="edited", from_user=True)
    await axon.request("First wording", thread="edited", from_user=True)
    last = (await axon.threads.messages("edited"))[-2]
    await axon.threads.fork("edited", before=last.id, version=True)
    await axon.request("Second wording", thread="edited", from_user=True)
    await axon.threads.rename("edited", "Sales")

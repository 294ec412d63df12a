@axon.tool(effect="write-external")
def pay() -> None:
    """A tool that needs approval."""

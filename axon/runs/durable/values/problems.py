"""The error for a value that cannot be stored, or cannot be loaded again."""


class Unstorable(Exception):
    """A value cannot be stored, or loaded again. The message is a phrase, for the caller to put in a sentence."""


class BadPart(Exception):
    """One part of a value cannot be stored. Each container that holds it adds to `path` on the way out."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = ""

    def phrase(self) -> str:
        path = self.path.removeprefix(".")
        if len(path) > 120:
            path = f"{path[:60]}...{path[-60:]}"
        subject = f"the field `{path}`" if path else "the value"
        return f"{subject} {self.reason}"

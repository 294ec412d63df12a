"""The tool schemas that Gemini is sent, against the `Schema` of Google's own SDK, which refuses an unknown keyword."""

import pytest

TOOLS = """
    from dataclasses import dataclass
    from datetime import date, datetime
    from decimal import Decimal
    from enum import Enum, IntEnum
    from pathlib import Path
    from typing import Annotated, Any, Literal
    from uuid import UUID

    from msgspec import Meta
    from pydantic import BaseModel, Field

    class Colour(Enum):
        RED = "red"

    class Level(IntEnum):
        LOW = 1

    @dataclass
    class Place:
        name: str
        near: list["Place"]

    class Order(BaseModel):
        kind: Literal["order"]
        count: int = Field(gt=0, multiple_of=2, examples=[4], deprecated=True)

    def use(value: {annotation}) -> None: ...
"""


def in_the_sdks_spelling(node):
    """The SDK writes `$ref` and `$defs` without their sign."""
    if isinstance(node, dict):
        return {key.removeprefix("$"): in_the_sdks_spelling(value) for key, value in node.items()}
    return [in_the_sdks_spelling(item) for item in node] if isinstance(node, list) else node


@pytest.mark.parametrize(
    "annotation",
    [
        "Any",
        "list",
        "set[str]",
        "tuple[int, str]",
        "dict[str, int]",
        "dict[int, str]",
        "int | str | None",
        "bytes",
        "tuple[date, datetime, UUID, Decimal, Path]",
        "Literal['a', 'b']",
        "Literal[1, 2]",
        "Colour",
        "Level",
        "Annotated[float, Meta(gt=0, lt=1, multiple_of=0.25)]",
        "Place",
        "Order",
    ],
)
async def test_a_tools_schema_fits_googles_sdk(project, model, annotation):
    from google.genai.types import Schema

    project.write(".env", f"GEMINI_API_KEY=a-made-up-key\nGEMINI_BASE_URL={model.url}")
    project.tool(TOOLS.format(annotation=annotation))
    model.replies("ok")
    await project.request(model="gemini/m")
    schema = Schema.model_validate(in_the_sdks_spelling(model.offered["use"]["parameters"]))
    assert schema.required == ["value"]

"""Does the model add correctly, and does it use its tool for that?"""

import re

CASES = "sums.csv"


async def run(case: dict) -> str:
    result = await axon.request(await axon.prompt("hello", a=case["a"], b=case["b"]))
    return result.text


def score_correct(case: dict, output: str) -> bool:
    return case["sum"] in re.findall(r"\d+", output.replace(",", ""))


def score_used_tool(result: axon.Result) -> bool:
    return any(entry.type == "capsule:call" for entry in result.entries)

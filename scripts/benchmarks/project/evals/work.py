"""The eval that `evals.py` times. It writes the cases."""

CASES = "work.jsonl"


async def run(case: dict) -> str:
    return (await axon.request(case["input"])).text


def score_correct(case: dict, output: str) -> bool:
    return output == case["output"]

CASES = [{"input": "yes"}, {"input": "no"}]


async def run(case: dict) -> str:
    return (await axon.request(case["input"])).text


def score_agrees(output: str) -> bool:
    return output == "yes"

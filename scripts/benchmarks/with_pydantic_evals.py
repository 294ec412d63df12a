"""project/evals/work.py on pydantic-evals and pydantic-ai. It does not stream, which is its cheaper way."""

import json
import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
from workload import MODEL, SYSTEM, add

agent = Agent(OpenAIChatModel(MODEL), instructions=SYSTEM, tools=[add])


async def run(message):
    return (await agent.run(message)).output


rows = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
cases = [Case(name=row["id"], inputs=row["input"], expected_output=row["output"]) for row in rows]
report = Dataset(name="work", cases=cases, evaluators=[EqualsExpected()]).evaluate_sync(
    run, max_concurrency=20, progress=False
)
assert len(report.cases) == len(cases), report.failures[0]
assert report.averages().assertions == 1

"""The workloads on agno."""

import asyncio

from agno.agent import Agent
from workload import MODEL, PROTOCOL, SYSTEM, add, timed

if PROTOCOL == "messages":
    from agno.models.anthropic import Claude as Model
elif PROTOCOL == "responses":
    from agno.models.openai import OpenAIResponses as Model
else:
    from agno.models.openai import OpenAIChat as Model

agent = Agent(model=Model(id=MODEL), system_message=SYSTEM, tools=[add], telemetry=False)


async def turn(message):
    results = deltas = 0
    async for event in agent.arun(message, stream=True, stream_events=True):
        deltas += event.event == "RunContent" and bool(event.content)
        results += event.event == "ToolCallCompleted"
    return results, deltas


asyncio.run(timed(turn))

"""Usage: with_openai_agents.py TASK API"""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api
from tickets import lookup_ticket


async def main(task, api):
    set_default_openai_api(api)
    run = Runner.run_streamed(Agent(name="helper", tools=[function_tool(lookup_ticket)]), task)
    async for _ in run.stream_events():
        pass
    print(run.final_output)


asyncio.run(main(*sys.argv[1:]))

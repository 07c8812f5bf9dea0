"""Starts each tool as soon as its call ends, while the model is still writing the next."""

import asyncio
import json
from pathlib import Path

import unspool
from unspool import CallEnd, Finish


async def get_weather(city):
    print("started", city)
    await asyncio.sleep(0.1)
    return f"Mild in {city}"


async def main():
    # The task group is outside the pipeline: a generator must not yield from inside one.
    frames = unspool.replay(Path(__file__).with_name("demo.jsonl"), pace=True)
    results = {}
    async with asyncio.TaskGroup() as tools, frames:
        async for frame in frames:
            for event in frame:
                match event:
                    case CallEnd(name="get_weather", arguments=arguments, id=id):
                        results[id] = tools.create_task(get_weather(**json.loads(arguments)))
                    case Finish():
                        print("the model has finished")
    print([task.result() for task in results.values()])


if __name__ == "__main__":
    asyncio.run(main())

"""Usage: with_pydantic_ai.py TASK PROVIDER"""

import sys

from pydantic_ai import Agent
from tickets import lookup_ticket

task, provider = sys.argv[1:]
print(Agent(f"{provider}:kimi-k3", tools=[lookup_ticket]).run_sync(task).output)

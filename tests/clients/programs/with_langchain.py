"""Usage: with_langchain.py TASK"""

import sys

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from tickets import lookup_ticket

lookup = tool(lookup_ticket)
model = ChatOpenAI(model="kimi-k3", streaming=True).bind_tools([lookup])
messages = [("user", sys.argv[1])]
while (reply := model.invoke(messages)).tool_calls:
    messages += [reply, *map(lookup.invoke, reply.tool_calls)]
print(reply.text)

"""Usage: with_langchain_async.py chat|responses. It runs one turn's calls, which write files.

Only LangChain's async streams have a limit on the time between chunks.
"""

import asyncio
import sys
from pathlib import Path

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


@tool("Write")
def write(file_path: str, content: str) -> None:
    """Write a file."""
    Path(file_path).write_text(content)


model = ChatOpenAI(
    model="kimi-k3", streaming=True, max_retries=0, use_responses_api=sys.argv[1] == "responses"
)
reply = asyncio.run(model.bind_tools([write]).ainvoke("Write the note."))
for call in reply.tool_calls:
    write.invoke(call)

"""A streaming chat route in FastAPI, in front of vLLM."""

import os
from contextlib import AsyncExitStack, aclosing
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse

import unspool
from unspool.engines import Vllm
from unspool.wire import ChatEncoder

app, engine = FastAPI(), Vllm(os.environ["ENGINE_URL"])
tokenizer = unspool.load_tokenizer(os.environ["TOKENIZER"])


async def cleanup():
    # StreamingResponse never closes its iterator, so the engine would go on after the client left.
    async with AsyncExitStack() as stack:
        yield stack


@app.post("/v1/chat/completions")
async def chat(body: dict, stack: Annotated[AsyncExitStack, Depends(cleanup)]):
    try:
        turn = unspool.prepare(body, "kimi_k3", tokenizer=tokenizer)
    except unspool.RequestError as error:
        raise HTTPException(400, str(error)) from None
    deltas = engine.complete(turn.prompt.encode(tokenizer), grammar=turn.grammar)
    chunks = await stack.enter_async_context(
        aclosing(ChatEncoder("kimi_k3").stream(turn.pipeline(deltas)))
    )
    return StreamingResponse(chunks, media_type="text/event-stream")

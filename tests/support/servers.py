"""Servers on a loopback socket: any ASGI app, and an engine that plays a script."""

import asyncio
import contextlib
import json
import socket

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse

from support.streams import with_text


class _Server(uvicorn.Server):
    """It stops as soon as it can. uvicorn's own polling would add up to 0.3 s to each use."""

    def __init__(self, config):
        super().__init__(config)
        self.stopping = asyncio.Event()

    def capture_signals(self):
        return contextlib.nullcontext()

    async def main_loop(self):
        await self.on_tick(0)  # sets the default headers
        await self.stopping.wait()

    async def shutdown(self, sockets=None):
        state = self.server_state
        for server in self.servers:
            server.close()
        for connection in list(state.connections):
            connection.shutdown()
        with contextlib.suppress(TimeoutError):
            await eventually(lambda: not state.connections and not state.tasks, seconds=2)
        for task in state.tasks:
            task.cancel()


@contextlib.asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # asyncio leaves this out for such a socket, and each reply would wait 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.stopping.set()
            await task


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def eventually(condition, seconds=5):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class ScriptedEngine:
    """Answers as vLLM, SGLang and llama-server do, with their defaults and their habits.

    `ending` is what follows the output: "stop", "abort", "error", "eof", "die", "stall", "flood".
    With a `window` it refuses what does not fit, and tells its size unless `tells_window` is off.
    """

    def __init__(self, tokenizer, *outputs, spaces=False):
        self.tokenizer, self.outputs, self.spaces = tokenizer, list(outputs), spaces
        self.ending, self.refusal, self.delay = "stop", None, 0
        self.requests, self.open, self.flooded = [], 0, 0
        self.window, self.tells_window, self.lookups = None, True, []
        self.version = None

    def prompt(self, number):
        body = self.requests[number][1]
        prompt = (
            body.get("prompt") or body.get("token_ids") or body.get("input_ids") or body["text"]
        )
        return prompt if isinstance(prompt, str) else self.tokenizer.decode(prompt)

    async def __call__(self, scope, receive, send):
        if scope["method"] == "GET":
            return await self._look_up(scope["path"])(scope, receive, send)
        body = await Request(scope, receive).json()
        self.requests.append((scope["path"], body))
        if refusal := self._overflow(body):
            return await refusal(scope, receive, send)
        headers = [(b"content-type", b"text/event-stream")]
        await send(
            {"type": "http.response.start", "status": self.refusal or 200, "headers": headers}
        )
        if self.refusal:
            await send(
                {"type": "http.response.body", "body": b'{"error": {"message": "too long"}}'}
            )
            return
        self.open += 1
        writing = asyncio.create_task(self._write(scope["path"], body, send))
        leaving = asyncio.create_task(receive())
        await asyncio.wait([writing, leaving], return_when=asyncio.FIRST_COMPLETED)
        self.open -= 1
        leaving.cancel()
        if not writing.cancel():
            writing.result()

    def _look_up(self, path):
        self.lookups.append(path)
        if path == "/version" and self.version:
            return JSONResponse({"version": self.version})
        pages = {
            "/v1/models": {"data": [{"id": "served", "max_model_len": self.window}]},
            "/props": {"default_generation_settings": {"n_ctx": self.window}},
        }
        if self.window and self.tells_window and path in pages:
            return JSONResponse(pages[path])
        return JSONResponse({"detail": "Not Found"}, 404)

    def _overflow(self, body):
        if self.window is None:
            return None
        settings = body.get("sampling_params", body)
        limit = sum(settings.get(name, 0) for name in ("max_tokens", "max_new_tokens", "n_predict"))
        prompt = (
            body.get("prompt") or body.get("token_ids") or body.get("input_ids") or body["text"]
        )
        used = len(self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt)
        if used + limit <= self.window:
            return None
        message = f"The maximum context length is {self.window}; you sent {used} input tokens."
        return JSONResponse({"error": {"message": message, "code": 400}}, 400)

    async def _write(self, path, body, send):
        async def emit(chunk):
            data = f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()
            await send({"type": "http.response.body", "body": data, "more_body": True})

        settings = body.get("sampling_params", body)
        limit = settings.get("max_tokens") or settings.get("max_new_tokens") or 16
        if path == "/completion":
            limit = body.get("n_predict", 10**6)
        whole = self.tokenizer.encode(
            self.outputs.pop(0) if len(self.outputs) > 1 else self.outputs[0]
        )
        ids, said = whole[:limit], ""
        for count, delta in enumerate(with_text(self.tokenizer, [[i] for i in ids]), 1):
            text = self._spoken(delta.text, settings)
            said += text
            await asyncio.sleep(self.delay)
            if path == "/generate":
                await emit(
                    {
                        "text": said,
                        "output_ids": ids[:count],
                        "meta_info": {"completion_tokens": count},
                    }
                )
            elif path == "/completion":
                await emit({"content": text, "tokens": delta.token_ids, "stop": False})
            else:
                choice = {
                    "text": text,
                    "token_ids": delta.token_ids
                    if body.get("return_token_ids", "token_ids" in body)
                    else None,
                }
                if body.get("logprobs") is not None:
                    choice["logprobs"] = {
                        "tokens": [text],
                        "token_logprobs": [-0.5],
                        "top_logprobs": [{"x": -2}],
                    }
                await emit({"choices": [choice]})

        while self.ending == "flood":
            self.flooded += 1
            await emit({"choices": [{"text": "x" * 50_000}]})
            await asyncio.sleep(0)
        if self.ending == "stall":
            await asyncio.Event().wait()
        if self.ending == "die":
            return  # with the body unfinished, the server drops the connection
        if self.ending == "error":
            await emit({"error": {"message": "out of memory"}})
        elif self.ending != "eof":
            for chunk in self._last(
                path, "length" if len(whole) > limit else self.ending, settings, ids, said
            ):
                await emit(chunk)
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    def _spoken(self, text, settings):
        if text not in self.tokenizer.controls:
            return text
        if settings.get("skip_special_tokens", True) and text not in settings.get(
            "preserved_tokens", ()
        ):
            return ""
        return (
            f" {text} "
            if self.spaces and settings.get("spaces_between_special_tokens", True)
            else text
        )

    def _last(self, path, reason, settings, ids, said):
        stop = (settings.get("stop") or [None])[0]
        usage = {"prompt_tokens": 7, "completion_tokens": len(ids)}
        if path == "/generate":
            finish = {"finish_reason": {"type": reason, "matched": stop or 2}}
            return [{"text": said, "output_ids": ids, "meta_info": usage | finish}]
        if path == "/completion":
            counts = {
                "tokens_evaluated": 7,
                "tokens_predicted": len(ids),
                "stopping_word": stop or "",
            }
            return [
                {
                    "content": "",
                    "stop": True,
                    "stop_type": "limit" if reason == "length" else "eos",
                    **counts,
                }
            ]
        finish = {"text": "", "finish_reason": reason, "stop_reason": stop}
        return [{"choices": [finish]}, {"choices": [], "usage": usage}]
